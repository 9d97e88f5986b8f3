"""The formats of graph files, and the networkx graph of a file in any of them."""

import io
import re
import unicodedata
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np
from scipy import sparse

from jaxopts.core.checks import check_limit, plain_name
from jaxopts.domains.grids import MAX_CELLS
from jaxopts.domains.readers.columns import split
from jaxopts.domains.readers.edge_lists import (
    NETWORKX_HEADER,
    Edge,
    Listing,
    read_edges,
    read_neighbours,
)
from jaxopts.domains.readers.map_formats import Line, number_in, numbered_lines
from jaxopts.domains.readers.maps import adjacency_matrix

if TYPE_CHECKING:
    import networkx

HEADERS = {
    "graphml": r"<graphml\b",
    "gexf": r"<gexf\b",
    "gml": r"(?m)^\s*graph\s*\[",
    "pajek": r"(?im)^\s*\*vertices\s+\d",
    "matrix-market": r"(?i)\A\s*%+\s*MatrixMarket",
    "adjlist": NETWORKX_HEADER,
}
"""How the files of some formats begin. A header counts for more than a suffix."""

SUFFIXES = {
    ".edges": "edges",
    ".edgelist": "edges",
    ".adjlist": "adjlist",
    ".graphml": "graphml",
    ".gexf": "gexf",
    ".gml": "gml",
    ".net": "pajek",
    ".mtx": "matrix-market",
}
_EDGE_LISTS = {"edges": None, "directed-edges": True, "undirected-edges": False}
FORMATS = (*_EDGE_LISTS, "directed-adjlist", "adjacency", *HEADERS)


def read_graph(text: str, format: str, is_named: bool, cost: str | None) -> "networkx.DiGraph":
    """The graph of a file's text, with an arc for each way in which an edge leads.

    Args:
        text: the file's content.
        format: one of `FORMATS`.
        is_named: whether the user named it.
        cost: the one attribute of the edges to keep, in any letter case, or None.
    """
    import networkx

    listing = _listing(unicodedata.normalize("NFC", text), format, is_named)
    edges = listing.arcs + listing.edges
    if not edges:
        raise ValueError("the graph has no edge")
    nodes = _in_order([*listing.nodes, *(node for edge in edges for node in edge[:2])])
    graph = networkx.DiGraph() if cost is None else networkx.MultiDiGraph()
    graph.add_nodes_from(nodes.values())
    graph.add_edges_from(
        (nodes[source], nodes[target], {} if cost is None else _with_cost(attributes, cost))
        for source, target, attributes in edges + [(v, u, data) for u, v, data in listing.edges]
    )
    return graph


def _listing(text: str, format: str, is_named: bool) -> Listing:
    if format in _EDGE_LISTS:
        return read_edges(numbered_lines(text), _EDGE_LISTS[format], is_named)
    if format in ("adjlist", "directed-adjlist"):
        return read_neighbours(numbered_lines(text), format == "directed-adjlist")
    if format == "adjacency":
        ones = adjacency_matrix(text)
        return Listing(range(len(ones)), [(u, v, {}) for u, v in np.argwhere(ones).tolist()], [])
    if format == "pajek":
        return _pajek(numbered_lines(text))
    import networkx

    reader = {"graphml": _graphml, "gexf": _gexf, "gml": _gml, "matrix-market": _matrix_market}
    try:
        return reader[format](text.strip())
    except (
        networkx.NetworkXError,
        ElementTree.ParseError,
        # The libraries also let these escape from a damaged file.
        *(AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError),
    ) as error:
        raise ValueError(f'it can\'t be read in the format "{format}": {error}') from None


def _in_order(names: list[Any]) -> dict[Hashable, Hashable]:
    """Each node's label, in the order of their numbers if all have one, or as they first come."""
    nodes = list(dict.fromkeys(names))
    if not all(str(node).isdecimal() for node in nodes):
        return {node: node for node in nodes}
    nodes.sort(key=int)
    is_plain = all(str(int(node)) == str(node) for node in nodes)  # as "007" is not
    return {node: int(node) if is_plain else node for node in nodes}


def _with_cost(attributes: dict[str, Any], cost: str) -> dict[str, Any]:
    """An edge's cost as a number. Without one, all its attributes, for the error to list."""
    for name in sorted(attributes, key=lambda name: name != cost):
        if plain_name(name) == plain_name(cost):
            if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text := str(attributes[name])):
                raise ValueError(f'the comma in the cost "{text}" may mark thousands or decimals')
            number = number_in(text)
            return {cost: attributes[name] if number is None else number}
    return attributes


def _listed(graph: "networkx.Graph", defaults: dict[str, Any]) -> Listing:
    edges = [(source, target, defaults | data) for source, target, data in graph.edges(data=True)]
    return Listing(graph, edges, []) if graph.is_directed() else Listing(graph, [], edges)


def _graphml(text: str) -> Listing:
    import networkx

    root = ElementTree.fromstring(text)
    graph = networkx.parse_graphml(text)
    # networkx reads only the first graph, and of those inside its nodes only yEd's groups.
    nodes = [node.get("id") in graph for node in root.iterfind(".//{*}graph/{*}node")]
    edges = [
        graph.has_edge(edge.get("source"), edge.get("target"))
        for edge in root.iterfind(".//{*}graph/{*}edge")
    ]
    if not all(nodes + edges):
        raise ValueError("it has a second graph, or one inside a node; save one flat graph")
    return _listed(graph, graph.graph["edge_default"])


def _gexf(text: str) -> Listing:
    import networkx

    graph = networkx.read_gexf(io.StringIO(text))
    return _listed(graph, {"weight": 1} | graph.graph.get("edge_default", {}))


def _gml(text: str) -> Listing:
    import networkx

    # Many files repeat an edge without saying that they may.
    graph = networkx.parse_gml(re.sub(HEADERS["gml"], r"\g<0> multigraph 1 ", text, count=1), None)
    return _labelled(_listed(graph, {}), dict(graph.nodes(data="label")))


def _labelled(listing: Listing, labels: dict[Any, Any]) -> Listing:
    """A listing with labels in place of its nodes' numbers, if each has its own."""
    if None in labels.values() or len(set(labels.values())) < len(labels):
        return listing
    arcs, edges = ([(labels[u], labels[v], data) for u, v, data in each] for each in listing[1:])
    return Listing(labels.values(), arcs, edges)


def _matrix_market(text: str) -> Listing:
    """An entry is an arc from its row to its column. A matrix that isn't square is bipartite."""
    from scipy.io import mminfo, mmread

    # Network Repository writes the header with one %.
    content = re.sub(HEADERS["matrix-market"], "%%MatrixMarket", text).encode() + b"\n"
    rows, columns, entries, *_ = mminfo(io.BytesIO(content))
    _check_size(max(rows, columns))
    if entries > 2 * len(content):
        raise ValueError(f"its header says {entries:,} entries, but the file is too short")
    matrix = sparse.coo_array(mmread(io.BytesIO(content)))
    cells = zip((matrix.row + 1).tolist(), (matrix.col + 1).tolist(), matrix.data, strict=True)
    edges: list[Edge] = [(row, column, {"weight": value}) for row, column, value in cells]
    if rows == columns:
        return Listing(range(1, rows + 1), edges, [])
    sides = {"left": rows, "right": columns}
    nodes = [(side, number + 1) for side, count in sides.items() for number in range(count)]
    return Listing(nodes, [], [(("left", u), ("right", v), data) for u, v, data in edges])


def _pajek(lines: list[Line]) -> Listing:
    """networkx reads only a file's first list of links, and merges nodes that share a label."""
    labels: dict[str, str | None] = {}
    arcs: list[Edge] = []
    edges: list[Edge] = []
    section, row = "", 0
    for number, (first, *rest), _ in split(lines, " "):
        if first.startswith("*"):
            section, row = first.lower(), 0
            if section == "*vertices" and not labels and rest and rest[0].isdecimal():
                _check_size(int(rest[0]))
                labels = dict.fromkeys(map(str, range(1, int(rest[0]) + 1)))
            elif not re.fullmatch(r"\*(network|matrix|(arcs|edges)(list)?)", section):
                raise ValueError(f"line {number}: only one network's vertices and links are read")
            continue
        if section == "*matrix":
            row += 1
            if len(rest) + 1 != len(labels):
                raise ValueError(f"line {number}: a row must have {len(labels):,} entries")
            cells = zip(labels, [first, *rest], strict=True)
            first, ends = str(row), [(end, cell) for end, cell in cells if number_in(cell) != 0]
        elif section in ("*arcs", "*edges"):
            weight = rest[1] if rest[1:] and number_in(rest[1]) is not None else "1"
            ends = [("".join(rest[:1]), weight)]
        else:
            ends = [(end, "1") for end in rest if section.endswith("list")]
        if section and section != "*network":
            for node in (first, *(end for end, _ in ends)):
                if node not in labels:
                    raise ValueError(f'line {number}: "{node[:40]}" is not a vertex\'s number')
        if section == "*vertices":
            labels[first] = rest[0] if rest else None
        links = edges if section.startswith("*edges") else arcs
        links += [(first, end, {"weight": weight}) for end, weight in ends]
    return _labelled(Listing(labels, arcs, edges), labels)


def _check_size(nodes: int) -> None:
    check_limit(nodes, MAX_CELLS, f"{nodes:,} nodes are")
