"""One column of a data table, as text cells with their line numbers."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from swarm.config.errors import ScenarioError
from swarm.config.tabular.categories import (
    find_case_variants,
    find_missing_marker,
    find_similar_pair,
    group_values,
    normalize_value,
)


@dataclass(frozen=True)
class Column:
    name: str
    cells: tuple[str, ...]
    lines: tuple[int, ...]
    line_term: str = "line"
    """What the file's format calls the numbers in `lines`."""

    def create_error(self, row_index: int, message: str) -> ScenarioError:
        location = f"{self.line_term} {self.lines[row_index]}, column {self.name!r}"
        return ScenarioError("data.dataset", f"{location}: {message}")

    def clear_values(self, values: Sequence[float | str]) -> Self:
        """Return a copy in which the cells equal to one of `values` are empty."""
        if not values:
            return self
        keys = {_get_comparison_key(str(value)) for value in values}
        cleared_cells = {cell for cell in set(self.cells) if _get_comparison_key(cell) in keys}
        return replace(self, cells=tuple("" if cell in cleared_cells else cell for cell in self.cells))

    def group_cells(self, is_literal: bool) -> tuple[list[str], list[int]]:
        """Return `group_values` of the cells. Frequent case variants are ambiguous, unless `is_literal`."""
        if not is_literal and (variants := find_case_variants(self.cells)):
            message = f"{', '.join(map(repr, variants))} differ only in letter case, and each is frequent"
            hint = f"use one spelling or, if they differ, add {self.name!r} to data.categories"
            raise self.create_error(max(map(self.cells.index, variants)), f"{message}; {hint}")
        return group_values(self.cells, is_literal)

    def read_categories(self, role: str, is_literal: bool) -> tuple[list[str], list[int]]:
        """Return the sorted labels or sites, as `role` says, and each row's index among them.

        Probable missing-value markers and misspellings are refused, unless `is_literal`.
        """
        if "" in self.cells:
            message = "the cell is empty, or is in data.missing_values; fill it in, or delete the row"
            raise self.create_error(self.cells.index(""), message)
        names, indices = self.group_cells(is_literal)
        if not is_literal:
            self._validate_names(names, indices, role)
        for index, row_count in Counter(indices).items():
            if row_count == 1:
                message = f"no other row has the {role} {names[index]!r}; correct it, or delete the row"
                raise self.create_error(indices.index(index), message)
        return names, indices

    def _validate_names(self, names: list[str], indices: list[int], role: str) -> None:
        literal_hint = f"add {self.name!r} to data.categories"
        if (index := find_missing_marker(names, allow_none=role == "label")) is not None:
            hint = f"fill it in or delete the row; if it is a real {role}, {literal_hint}"
            message = f"{names[index]!r} is no {role}: it looks like a missing value"
            raise self.create_error(indices.index(index), f"{message}; {hint}")
        if pair := find_similar_pair(names):
            first, second = sorted(pair, key=indices.index)
            message = f"{names[second]!r} and {names[first]!r} look like two spellings of one {role}"
            raise self.create_error(
                indices.index(second), f"{message}; use one spelling or, if they differ, {literal_hint}"
            )


def _get_comparison_key(text: str) -> float | str:
    """Numbers compare by value, with either decimal mark."""
    key = normalize_value(text)
    if key[-1:].isdigit():
        with suppress(ValueError):
            return float(key.replace(",", "."))
    return key
