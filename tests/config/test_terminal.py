import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarm.config.errors import ScenarioError
from swarm.config.terminal import escape_control_characters, print_line


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\x1b]0;title\x07", r"\x1b]0;title\x07"),
        ("a\r\nb", r"a\r\nb"),
        ("\x9b2J", r"\x9b2J"),
        ("\u202egpj.exe", r"\u202egpj.exe"),
        ("caf\udce9", r"caf\udce9"),
        ("Zürich 東京 C:\\data", "Zürich 東京 C:\\data"),
    ],
)
def test_print_line_escapes_only_control_characters(capsys, text, expected):
    print_line(text)
    assert capsys.readouterr().out == expected + "\n"


@given(st.text(st.characters(max_codepoint=0x2100)))
def test_escape_control_characters_any_text_gives_one_printable_line(text):
    escaped = escape_control_characters(text)
    assert len(escaped.splitlines()) <= 1
    assert "Cc" not in map(unicodedata.category, escaped)


def test_scenario_error_with_control_characters_escapes_source_key_and_message():
    error = ScenarioError("net\x1b[2Jwork", "first\nsecond\x07", "a\rb.toml")
    assert str(error) == r"a\rb.toml: net\x1b[2Jwork: first second\x07"
