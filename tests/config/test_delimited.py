import pytest

from swarm.config.delimited import WHITESPACE, detect_delimiter, read_rows

COMMENT_PREFIXES = ("#", "%")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b\n1,2\n", ","),
        ("a;b\n1,5;2,5\n", ";"),
        ("a\tb;c\n1\t2;3\n", "\t"),
        ("# a, b\n% c, d\n\n1 2\n", WHITESPACE),
        ("a b\n1,5 2\n", WHITESPACE),
    ],
)
def test_detect_delimiter_selects_first_candidate_on_most_data_lines(text, expected):
    assert detect_delimiter(text, COMMENT_PREFIXES) == expected


def test_read_rows_with_multiline_cell_numbers_rows_by_first_line():
    rows = list(read_rows('a, b\r\n\r\n"x\r\ny",2\r\n,\r\n#3,4', ","))
    assert rows == [(1, ["a", "b"]), (3, ["x\ny", "2"]), (6, ["#3", "4"])]


def test_read_rows_with_whitespace_delimiter_drops_comments_and_empty_attributes():
    text = '% header\n0 \t 1 {}\n"New York" 2 # note\n'
    rows = read_rows(text, WHITESPACE, comment_prefixes=COMMENT_PREFIXES, allow_multiline=False)
    assert list(rows) == [(2, ["0", "1"]), (3, ["New York", "2"])]


@pytest.mark.parametrize(
    ("text", "allow_multiline", "message"),
    [
        ('a,b\n1,"2\n3,4\n5,6\n', True, "line 2: a quoted cell runs on into the rows below"),
        ('a,b\n1,"2\n3,4\n', False, "line 2: a quoted cell does not end on this line"),
        ('a,b\n1,"2', False, "line 2: a quoted cell does not end on this line"),
    ],
)
def test_read_rows_unclosed_quote_is_rejected_only_if_strict(text, allow_multiline, message):
    with pytest.raises(ValueError, match=message):
        list(read_rows(text, ",", allow_multiline=allow_multiline))
    assert len(list(read_rows(text, ",", allow_multiline=allow_multiline, is_strict=False))) == 2
