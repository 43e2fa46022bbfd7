"""Reads latency matrices, with row names, column names, both or neither."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from difflib import get_close_matches
from statistics import fmean
from typing import Any

import networkx as nx

from swarm.config.delimited import Row
from swarm.network.io.attributes.quantities import Quantity, find_unit_kind, parse_link_quantity
from swarm.network.io.graph_spec import NodePair, format_list, sort_pair
from swarm.network.io.tables.edge_lists import TABLE_FORMAT_HINT, normalize_node_name
from swarm.network.io.tables.rows import CellTable, NumberFormat, is_missing, is_number

_MAX_EDGE_LIST_COLUMNS = 4
_NON_SITE_NAMES = (
    "average", "avg", "mean", "median", "min", "max", "sum", "total", "lat", "latitude", "longitude",
)  # fmt: skip
_LATENCY_MS = Quantity("latency", 1_000)


@dataclass(frozen=True)
class LatencyMatrix:
    names: list[str]
    measurements_us: dict[NodePair, list[float]]
    """One or both directions of each measured pair."""
    notes: tuple[str, ...]

    def build_graph(self, *, is_round_trip: bool) -> nx.Graph[Any]:
        """Link each measured pair with the mean of its measurements, halved if `is_round_trip`."""
        graph: nx.Graph[Any] = nx.Graph()
        graph.add_nodes_from((node, {"name": name}) for node, name in enumerate(self.names))
        for endpoints, measurements_us in self.measurements_us.items():
            graph.add_edge(*endpoints, latency_us=fmean(measurements_us) / (2 if is_round_trip else 1))
        return graph


def is_matrix(table: CellTable) -> bool:
    """Return whether `table`, which has no edge list header, is a matrix rather than an edge list."""
    rows = [row.cells for row in table.rows]
    if len(rows) == 2 and all(len(cells) == 2 for cells in rows):
        (top_left, top_right), (bottom_left, bottom_right) = rows
        return (
            _is_near_zero(top_left)
            and _is_near_zero(bottom_right)
            and not {top_right, bottom_left} <= {"1", "2"}
        )
    return any(
        any(map(is_number, cells[2:])) or [find_unit_kind(cell) for cell in cells[1:]].count("latency") > 1
        for cells in rows
    )


def read_matrix(table: CellTable) -> LatencyMatrix:
    """Return the measurements in `table`. Row and column names may differ; the nodes are their union."""
    row_names, column_names, value_rows, corner_cell = _split_labels(_reorder_columns(table.rows))
    quantity = parse_link_quantity(corner_cell) or _LATENCY_MS
    if quantity.kind not in ("latency", "rtt"):
        raise ValueError(
            f"the matrix is labeled {corner_cell!r}, but only latencies can be a matrix; use an edge list"
        )
    quantity = quantity if quantity.factor else _LATENCY_MS
    first_spellings: dict[str, str] = {}
    for name in row_names + column_names:
        first_spellings.setdefault(normalize_node_name(name), name)
    nodes_by_name = {name: node for node, name in enumerate(first_spellings)}
    row_nodes = [nodes_by_name[normalize_node_name(name)] for name in row_names]
    column_nodes = [nodes_by_name[normalize_node_name(name)] for name in column_names]
    names = list(first_spellings.values())
    notes = _validate_labels(names, row_nodes, column_nodes)
    _reject_misspelled_sites(names, dict(zip(row_nodes, value_rows, strict=True)), column_nodes)
    number_format = NumberFormat((cell for row in value_rows for cell in row.cells), table.delimiter)
    measurements_us: dict[NodePair, list[float]] = defaultdict(list)
    zero_count = 0
    # A short edge list without a header can be square by coincidence.
    may_be_edge_list = len(value_rows) == len(table.rows) <= _MAX_EDGE_LIST_COLUMNS
    for source, (line, cells) in zip(row_nodes, value_rows, strict=True):
        for target, cell in zip(column_nodes, cells, strict=True):
            if source == target:
                if may_be_edge_list and not (
                    _is_near_zero(cell) or is_missing(cell) or cell in ("-1", "inf")
                ):
                    raise ValueError(f"line {line}: {cell!r} is on the diagonal. {TABLE_FORMAT_HINT}")
                continue
            try:
                latency_us = _parse_entry_us(number_format.normalize_cell(cell), quantity)
            except ValueError as error:
                raise ValueError(f"line {line}: {error}") from None
            if latency_us:
                measurements_us[sort_pair(source, target)].append(latency_us)
            zero_count += latency_us == 0
    if zero_count:
        if all(values == [1_000] * len(values) for values in measurements_us.values()):
            raise ValueError("the matrix has only zeros and ones, like an adjacency matrix; use an edge list")
        notes.append(f"Zeros off the matrix's diagonal are read as missing measurements: {zero_count}.")
    return LatencyMatrix(names, dict(measurements_us), tuple(notes))


def _reorder_columns(rows: list[Row]) -> list[Row]:
    """Return `rows` with the column of row names first, and without other columns of text."""
    first_row, *other_rows = ([normalize_node_name(cell) for cell in row.cells] for row in rows)
    if not other_rows or any(len(cells) != len(first_row) for cells in other_rows):
        return rows
    text_columns = {
        column: set(cells)
        for column, cells in enumerate(zip(*other_rows, strict=True))
        if all(is_missing(cell) or not _is_entry(cell) for cell in cells) and not all(map(is_missing, cells))
    }
    site_names = set(filter(None, first_row))
    name_column = max(text_columns, key=lambda column: len(text_columns[column] & site_names), default=None)
    if name_column is None or not text_columns[name_column] & site_names:
        return rows
    value_columns = (
        column
        for column, name in enumerate(first_row)
        if column not in text_columns or name in text_columns[name_column]
    )
    column_order = list(dict.fromkeys([name_column, *value_columns]))
    return [Row(line, [cells[column] for column in column_order]) for line, cells in rows]


def _split_labels(rows: list[Row]) -> tuple[list[str], list[str], list[Row], str]:
    """Return the row names, the column names, the rows of values, and the top left cell."""
    first_row, first_column = rows[0].cells, [row.cells[0] for row in rows]
    # Integer names are distinguished from latencies by an empty corner, or by being consecutive from 0 or 1.
    is_consecutive = first_row[1:] in (
        [str(start + offset) for offset in range(len(first_row) - 1)] for start in (0, 1)
    )
    has_integer_names = (
        first_row[1:] == first_column[1:]
        and "".join(first_row[1:]).isdigit()
        and (
            is_number(rows[-1].cells[-1])
            if not first_row[0]
            else is_consecutive and not _is_entry(first_row[0])
        )
    )
    has_row_names = has_integer_names or _are_mostly_names(first_column[1:])
    has_column_names = (
        has_integer_names
        or _are_mostly_names(first_row[1:])
        or first_row == [str(node) for node in range(len(rows) - 1)]
    )
    value_rows = [Row(line, cells[has_row_names:]) for line, cells in rows[has_column_names:]]
    if not value_rows:
        raise ValueError(f"the file has no rows under line {rows[0].line}. {TABLE_FORMAT_HINT}")
    row_names = first_column[has_column_names:] if has_row_names else []
    column_names, corner_cell = first_row if has_column_names else [], ""
    if row_names and column_names:
        # R omits the corner cell.
        if len(first_row) != len(value_rows[0].cells) or not first_row[0] or first_row[1:] == row_names:
            corner_cell, *column_names = first_row
    elif not row_names:
        row_names = column_names or [str(node) for node in range(len(value_rows))]
    column_names = column_names or row_names
    for line, cells in value_rows:
        if len(cells) != len(column_names) or len(value_rows) != len(row_names):
            shape = f"{len(value_rows)} rows and {len(column_names)} columns"
            raise ValueError(
                f"line {line} has {len(cells)} values in a table of {shape}. {TABLE_FORMAT_HINT}"
            )
    return row_names, column_names, value_rows, corner_cell


def _validate_labels(names: list[str], row_nodes: list[int], column_nodes: list[int]) -> list[str]:
    """Reject empty, duplicate and disjoint names, and return a note on those that only one axis has."""
    if "" in names:
        raise ValueError("a row or column of the matrix has no name")
    if non_site_name := next((name for name in names if name.lower() in _NON_SITE_NAMES), None):
        raise ValueError(
            f"the row or column {non_site_name!r} would be a node; delete it, or rename it if it is one"
        )
    for axis, nodes in ("rows", row_nodes), ("columns", column_nodes):
        node, use_count = Counter(nodes).most_common(1)[0]
        if use_count > 1:
            raise ValueError(
                f"{use_count} {axis} of the matrix are named {names[node]!r}; rename or delete one"
            )
    unmatched_names = [names[node] for node in sorted(set(row_nodes) ^ set(column_nodes))]
    if len(unmatched_names) == len(names):
        rows, columns = (format_list([names[node] for node in nodes]) for nodes in (row_nodes, column_nodes))
        raise ValueError(
            f"the rows ({rows}) and columns ({columns}) have no name in common. {TABLE_FORMAT_HINT}"
        )
    if not unmatched_names:
        return []
    name_list = format_list(unmatched_names)
    return [f"Sites with only a row or only a column in the matrix are nodes too: {name_list}."]


def _reject_misspelled_sites(names: list[str], rows_by_node: dict[int, Row], column_nodes: list[int]) -> None:
    """Reject an unmatched row and column whose common cell is zero, or is missing with similar names."""
    unmatched_columns = {
        column: names[node] for column, node in enumerate(column_nodes) if node not in rows_by_node
    }
    for node in sorted(rows_by_node.keys() - set(column_nodes)):
        line, cells = rows_by_node[node]
        for column, name in unmatched_columns.items():
            if _is_near_zero(cells[column]) or (
                is_missing(cells[column])
                and get_close_matches(name.lower(), [names[node].lower()], cutoff=0.8)
            ):
                message = f"row {names[node]!r} and column {name!r} appear to be one site"
                raise ValueError(
                    f"line {line}: {message}; use one spelling, or write -1 in their common cell"
                )


def _is_near_zero(cell: str) -> bool:
    """Return whether `cell` is below 1, since a site's measured latency to itself is under a millisecond."""
    return re.fullmatch(r"0([.,]\d*)?(e\+0+)?|[\d.,]+e-\d+", cell.lower()) is not None


def _are_mostly_names(cells: list[str]) -> bool:
    return 2 * sum(not _is_entry(cell) for cell in cells) > len(cells)


def _is_entry(cell: str) -> bool:
    """Return whether `cell` can be a matrix entry: a number, a duration or a missing value."""
    is_duration = find_unit_kind(cell.replace(",", ".")) == "latency"
    return is_number(cell) or is_missing(cell) or is_duration or cell.lower() == "inf"


def _parse_entry_us(cell: str, quantity: Quantity) -> float | None:
    """Return the latency in `cell`, or None if it is missing, infinite or negative."""
    if is_missing(cell) or cell.lower() == "inf" or (is_number(cell) and cell.startswith("-")):
        return None
    try:
        return quantity.parse_value(cell)
    except ValueError:
        raise ValueError(f"{cell!r} is not a latency; write milliseconds, as in 12.5") from None
