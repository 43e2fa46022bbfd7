"""Groups the text values of a label, site or categorical column, and detects invalid categories."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

MISSING_MARKERS = frozenset({"", "na", "n/a", "n.a", "#n/a", "#na", "<na>", "nan", "null", "\\n", "?"})
"""Normalized values that mean a missing value in any column."""
PLACEHOLDERS = frozenset({".", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "none", "missing", "unknown"})
"""Normalized values that mean a missing value among numbers, and may be categories among text."""

_INTEGER = re.compile(r"([-+]?\d{1,30})(\.0*|,00?)?")
_MISSING_DESCRIPTION = re.compile(
    r"missing|unknown|unk|undefined|unlabell?ed|not (available|applicable|known|recorded|reported)|#.+[!?]"
)
_MISSING_CODE = re.compile(r"-9+|99+")
_MAX_SMALL_CODE = 20
_MIN_VARIANT_ROWS = 5
_MIN_VARIANT_FRACTION = 0.1
_BOOLEANS = dict.fromkeys(("yes", "y", "true", "t", "1"), "1") | dict.fromkeys(
    ("no", "n", "false", "f", "0"), "0"
)
# Accents and separators. Signs and separators between digits distinguish values: A- and A, 1.1 and 11.
_SEPARATOR = r"""[\s_.,;:!'"\u2019\u200b\ufeff]"""
_IGNORED_MARKS = re.compile(rf"[\u0300-\u036f]|(?<!\d){_SEPARATOR}|{_SEPARATOR}(?!\d)|(?<=[^\W\d])-(?=\w)")


def normalize_name(text: str) -> str:
    """Return the key under which names are compared, ignoring letter case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def normalize_value(text: str) -> str:
    """Return the key shared by a value's spellings: `High` and `high.`, or `1`, `01` and `1.0`."""
    key = normalize_name(text).replace("\N{MINUS SIGN}", "-")
    if integer := _INTEGER.fullmatch(key):
        return str(int(integer[1]))
    return key.rstrip(".") or key


def is_integer(text: str) -> bool:
    return _INTEGER.fullmatch(normalize_value(text)) is not None


def group_values(values: Sequence[str], is_literal: bool = False) -> tuple[list[str], list[int]]:
    """Return the sorted categories, each in its most frequent spelling, and each value's category index.

    With `is_literal`, every spelling is a category of its own.
    """
    counts = Counter(values)
    keys = {value: (normalize_value(value), value if is_literal else "") for value in counts}
    ranked_values = sorted(counts, key=lambda value: (not value.endswith("."), counts[value], value))
    spellings = {keys[value]: value for value in ranked_values}
    sorted_keys = sorted(spellings, key=lambda key: (key[0].zfill(20) if key[0].isdigit() else key[0], key))
    variant_counts = Counter(normalized_value for normalized_value, _ in sorted_keys)
    indices = {key: index for index, key in enumerate(sorted_keys)}
    names = [
        integer[1]
        if variant_counts[key[0]] == 1 and (integer := _INTEGER.fullmatch(spellings[key]))
        else spellings[key]
        for key in sorted_keys
    ]
    return names, [indices[keys[value]] for value in values]


def find_case_variants(values: Sequence[str]) -> list[str]:
    """Return frequent values that differ only in letter case, such as AA, Aa and aa, or an empty list."""
    counts_by_key: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for value, row_count in Counter(values).items():
        counts_by_key[value.casefold()][value] = row_count
    for key, counts in counts_by_key.items():
        min_row_count = max(_MIN_VARIANT_ROWS, _MIN_VARIANT_FRACTION * counts.total())
        variants = sorted(value for value, row_count in counts.items() if row_count >= min_row_count)
        if len(variants) > 1 and normalize_value(key) not in MISSING_MARKERS:
            return variants
    return []


def find_missing_marker(names: Sequence[str], allow_none: bool) -> int | None:
    """Return the index of a category in `names` that probably stands for a missing value.

    With `allow_none`, `none` is a category beside other words, as in none, mild and severe.
    """
    keys = [normalize_value(name) for name in names]
    integers = [int(key) for key in keys if _INTEGER.fullmatch(key)]
    is_numeric = 2 * len(integers) > len(keys)
    is_boolean = sum(key in _BOOLEANS for key in keys) == len(keys) - 1 > 1
    uses_signs = "+" in keys or not any(character.isalnum() for character in "".join(keys))
    has_one_outlier = len(keys) > 2 and sum(not 0 <= code <= _MAX_SMALL_CODE for code in integers) == 1
    for index, key in enumerate(keys):
        if (
            key in MISSING_MARKERS
            or _MISSING_DESCRIPTION.fullmatch(key)
            or (key == "none" and (is_boolean or not allow_none))
            or (is_numeric and not any(map(str.isdigit, key)))
            or (not uses_signs and not any(map(str.isalnum, key)))
            or (has_one_outlier and _MISSING_CODE.fullmatch(key))
        ):
            return index
    return None


def find_similar_pair(names: Sequence[str]) -> tuple[int, int] | None:
    """Return the indices of two categories that differ only in accents or separators, or as yes and true."""
    keys = [_IGNORED_MARKS.sub("", unicodedata.normalize("NFKD", normalize_value(name))) for name in names]
    if all(key in _BOOLEANS for key in keys):
        keys = [_BOOLEANS[key] for key in keys]
    first_indices: dict[str, int] = {}
    for index, key in enumerate(keys):
        if (first_index := first_indices.setdefault(key, index)) != index:
            return first_index, index
    return None
