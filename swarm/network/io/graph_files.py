"""Reads a topology file: a graph format through networkx, or any other file as a table."""

import io
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import networkx as nx

from swarm.config.tabular.workbook import WORKBOOK_SUFFIXES
from swarm.config.text import decode_text
from swarm.network.io.tables.edge_lists import extract_attribute_dicts, find_header, read_edge_list
from swarm.network.io.tables.matrices import LatencyMatrix, is_matrix, read_matrix
from swarm.network.io.tables.rows import read_text_table, read_workbook_table

MAX_FILE_BYTES = 50_000_000


def read_topology_file(path: Path, mapped_names: Collection[str]) -> nx.Graph[Any] | LatencyMatrix:
    """Return the content of `path`, or raise ValueError. A row with one of `mapped_names` is a header."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"the file is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
    content, suffix = path.read_bytes(), path.suffix.lower()
    if suffix not in _GRAPH_FORMATS:
        return _read_table_file(content, suffix, mapped_names)
    format_name, parse_graph = _GRAPH_FORMATS[suffix]
    try:
        return parse_graph(content)
    except Exception as error:  # networkx raises arbitrary exception types for a malformed file
        message = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"cannot be read as {format_name}: {message}") from None


def _read_table_file(
    content: bytes, suffix: str, mapped_names: Collection[str]
) -> nx.Graph[Any] | LatencyMatrix:
    if suffix in WORKBOOK_SUFFIXES:
        table = read_workbook_table(content)
    else:
        text, attributes_by_line = extract_attribute_dicts(decode_text(content))
        table = read_text_table(text)
        if attributes_by_line:
            return read_edge_list(table, None, attributes_by_line)
    header = find_header(table, mapped_names)
    return read_matrix(table) if not header and is_matrix(table) else read_edge_list(table, header, {})


def _parse_gml(content: bytes) -> nx.Graph[Any]:
    # The Topology Zoo's files have parallel links without declaring a multigraph, which networkx rejects.
    text = re.sub(r"(?m)^\s*graph\s*\[", "graph [ multigraph 1 ", decode_text(content), count=1)
    graph: nx.Graph[Any] = nx.parse_gml(text.splitlines(), label="id")
    return graph


def _parse_graphml(content: bytes) -> nx.Graph[Any]:
    content = content.lstrip()
    _, root = next(ElementTree.iterparse(io.BytesIO(content), events=["start"]))
    if (tag := root.tag.rpartition("}")[2]) != "graphml":
        hint = 'convert it, or for an SNDlib network write topology = "topohub:sndlib/NAME"'
        raise ValueError(f"this XML is not GraphML, since its root element is <{tag}>; {hint}")
    graph: nx.Graph[Any] = nx.parse_graphml(content)  # type: ignore[call-overload]
    for _, attributes in graph.nodes(data=True):
        attributes.update(graph.graph.get("node_default", {}) | attributes)
    for _, _, attributes in graph.edges(data=True):
        attributes.update(graph.graph.get("edge_default", {}) | attributes)
    return graph


def parse_node_link_data(document: Any) -> nx.Graph[Any]:
    """Return the graph in decoded node-link JSON, whose edges are under "links" or "edges"."""
    edges_key = "links" if "links" in document else "edges"
    graph: nx.Graph[Any] = nx.node_link_graph({**document, "multigraph": True}, edges=edges_key)
    if len(graph) != len(document["nodes"]):
        raise ValueError("each node needs a unique `id`, and each link must connect two of those IDs")
    return graph


_GRAPH_FORMATS = {
    ".gml": ("GML", _parse_gml),
    ".graphml": ("GraphML", _parse_graphml),
    ".xml": ("GraphML", _parse_graphml),
    ".json": ("node-link JSON", lambda content: parse_node_link_data(json.loads(decode_text(content)))),
}
