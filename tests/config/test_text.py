import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swarm.config.text import decode_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ["", "€5", "site;n\n" + "ÅÄÖ;;;1\n" * 50, "0.5,1\n" * 3000 + "Nîmes,2\n"], ids=len
)
def test_decode_text_supported_encodings_give_same_text(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@settings(max_examples=60)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_decode_text_valid_utf8_is_never_read_as_windows_1252(text):
    assert decode_text(text.encode()) == text


@pytest.mark.parametrize("content", [b"PK\x03\x04\x00\x00", b"a,\x81\x8d\n", "a,b".encode("utf-16-le")])
def test_decode_text_binary_content_is_rejected(content):
    with pytest.raises(ValueError, match="save it as UTF-8"):
        decode_text(content)
