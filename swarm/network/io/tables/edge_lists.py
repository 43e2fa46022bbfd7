"""Reads edge lists. A header, a unit or a dictionary key identifies each value; other rows are rejected."""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import networkx as nx

from swarm.network.io.attributes.quantities import (
    find_unit_kind,
    normalize_attribute_name,
    parse_link_quantity,
)
from swarm.network.io.graphs import LINE_ATTRIBUTE
from swarm.network.io.tables.rows import COMMENT_PREFIXES, CellTable, NumberFormat, is_missing

TABLE_FORMAT_HINT = (
    "A latency matrix is square, with zeros on its diagonal. An edge list needs units (5ms, 1Gbit/s) "
    "or a header such as source,target,latency_ms"
)
_ENDPOINT_COLUMN_NAMES = [
    ("source", "target"), ("source", "destination"), ("src", "dst"), ("src", "dest"), ("from", "to"),
    ("node1", "node2"), ("node_1", "node_2"), ("node_a", "node_b"), ("start", "end"),
    ("origin", "destination"),
]  # fmt: skip
_ID_COLUMN_NAMES = ("", "id", "index", "unnamed_0", "link", "link_id", "edge", "edge_id")
_MAX_HEADER_ROW = 10
_LINE_WITH_DICT = re.compile(r"([^{]*)[\s,;|](\{(?:['\"].*)?\})\s*")
_NUMPY_SCALAR = re.compile(r"\bnp\.\w+\(([^()]*)\)")


class EdgeListHeader(NamedTuple):
    row_index: int
    endpoint_columns: tuple[int, int]


def normalize_node_name(name: str) -> str:
    """Return the form in which spellings of one node are equal: Bern and BERN, or 1 and 1.0."""
    normalized_name = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return re.sub(r"^(\d+)[.,]0+$", r"\1", normalized_name)


def extract_attribute_dicts(text: str) -> tuple[str, dict[int, dict[Any, Any]]]:
    """Return `text` without the dictionaries that `networkx.write_edgelist` appends, and those by line.

    Unless every data line ends with a dictionary, return `text` unchanged and no dictionaries.
    """
    lines, literals_by_line = text.splitlines(), {}
    for index, line in enumerate(lines):
        if line.strip() and not line.lstrip().startswith(COMMENT_PREFIXES):
            if not (match := _LINE_WITH_DICT.fullmatch(line)):
                return text, {}
            lines[index], literals_by_line[index + 1] = match.groups()
    return "\n".join(lines), {line: _parse_dict(literal, line) for line, literal in literals_by_line.items()}


def find_header(table: CellTable, mapped_names: Collection[str]) -> EdgeListHeader | None:
    """Return an edge list's header: the first row with two endpoint columns, or else with a quantity."""
    top_rows = [row.cells for row in table.rows[:_MAX_HEADER_ROW]]
    for row_index, cells in enumerate(top_rows):
        names = [normalize_attribute_name(cell) for cell in cells]
        for source_name, target_name in _ENDPOINT_COLUMN_NAMES:
            if source_name in names and target_name in names:
                return EdgeListHeader(row_index, (names.index(source_name), names.index(target_name)))
    mapped_names = set(map(normalize_attribute_name, mapped_names))
    for row_index, cells in enumerate(top_rows):
        names = [normalize_attribute_name(cell) for cell in cells]
        quantity_columns = {
            column
            for column, cell in enumerate(cells)
            if parse_link_quantity(cell) or names[column] in mapped_names
        }
        if quantity_columns - {0} or (row_index == 0 and names[:2] == ["u", "v"]):
            endpoint_columns = [
                column
                for column, name in enumerate(names)
                if column not in quantity_columns and name not in _ID_COLUMN_NAMES
            ]
            if len(endpoint_columns) < 2:
                message = "the header needs a column for each endpoint of a link; name them source and target"
                raise ValueError(f"line {table.rows[row_index].line}: {message}")
            return EdgeListHeader(row_index, (endpoint_columns[0], endpoint_columns[1]))
    return None


def read_edge_list(
    table: CellTable, header: EdgeListHeader | None, attributes_by_line: Mapping[int, dict[Any, Any]]
) -> nx.Graph[Any]:
    """Return a MultiDiGraph whose edge attributes are the normalized cells and `attributes_by_line`."""
    endpoint_columns = header.endpoint_columns if header else (0, 1)
    headings = table.rows[header.row_index].cells if header else []
    for name, use_count in Counter(filter(None, map(normalize_attribute_name, headings))).items():
        if use_count > 1:
            raise ValueError(f"{use_count} columns are named {name!r}; rename or delete one")
    # pandas and R write the row index first, without a heading.
    column_names = [
        heading or (f"column {column + 1}" if column else "index") for column, heading in enumerate(headings)
    ]
    rows = [row for row in table.rows[header.row_index + 1 if header else 0 :] if row.cells != headings]
    if not rows:
        raise ValueError("the file has no links under its header")
    value_cells = (
        cell for row in rows for column, cell in enumerate(row.cells) if column not in endpoint_columns
    )
    number_format = NumberFormat(value_cells, table.delimiter)
    graph: nx.Graph[Any] = nx.MultiDiGraph()
    for line, cells in rows:
        try:
            if len(cells) <= max(endpoint_columns) or not all(cells[column] for column in endpoint_columns):
                raise ValueError("a link needs two nodes; start a line that is not a link with #")
            if header and any(cells[len(headings) :]):
                raise ValueError("the row has more cells than the header; write values as 7.5 or 5ms")
            values_by_column = {
                column: "" if is_missing(cell) else number_format.normalize_cell(cell)
                for column, cell in enumerate(cells)
                if column not in endpoint_columns
            }
            attributes: dict[str, Any]
            if header:
                attributes = {
                    column_names[column]: value
                    for column, value in values_by_column.items()
                    if column < len(headings)
                }
            else:
                attributes = _index_by_unit_kind(values_by_column.values())
            attributes |= attributes_by_line.get(line, {}) | {LINE_ATTRIBUTE: line}
            source_name, target_name = (cells[column] for column in endpoint_columns)
            source, target = _add_node(graph, source_name), _add_node(graph, target_name)
            if source == target and source_name != target_name:
                raise ValueError(f"{source_name!r} and {target_name!r} are one node; rename one")
            graph.add_edges_from([(source, target, None, attributes)])  # type: ignore[list-item]
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
    return graph


def _parse_dict(literal: str, line: int) -> dict[Any, Any]:
    try:
        attributes = ast.literal_eval(_NUMPY_SCALAR.sub(r"\1", literal))
    except ValueError, TypeError, SyntaxError, RecursionError, MemoryError:  # all that literal_eval documents
        attributes = None
    if not isinstance(attributes, dict):
        hint = "write only finite numbers and quoted strings, as in {'latency_ms': 5}"
        raise ValueError(f"line {line}: {literal:.80} is not a dictionary of literals; {hint}")
    return attributes


def _add_node(graph: nx.Graph[Any], name: str) -> str:
    """Add the node `name` to `graph` unless it exists, and return its ID."""
    node = normalize_node_name(name)
    if node not in graph:
        graph.add_node(node, name=node if node.isdecimal() else name)
    return node


def _index_by_unit_kind(cells: Collection[str]) -> dict[str, Any]:
    """Return the non-empty `cells` of a row without a header, keyed by the quantity of their unit."""
    attributes: dict[str, Any] = {}
    for cell in filter(None, cells):
        kind = find_unit_kind(cell)
        if not kind or kind in attributes:
            raise ValueError(f"the quantity of {cell!r} is unknown. {TABLE_FORMAT_HINT}")
        attributes[kind] = cell
    return attributes
