"""Graphs as tables: edge lists as people, spreadsheets, networkx, SNAP and KONECT write them."""

import collections
import re
from collections.abc import Collection, Hashable, Iterable
from typing import Any, NamedTuple

from jaxopts.domains.readers.columns import (
    Record,
    are_words,
    below_heading,
    cells_in,
    first_columns,
    holds_names,
    is_comment,
    is_comment_in_table,
    named_columns,
    separator_of,
    split,
)
from jaxopts.domains.readers.map_formats import Line, number_in

Edge = tuple[Hashable, Hashable, dict[str, Any]]

_DIRECTIONS = {
    "type": {"directed": True, "undirected": False, "mutual": False},
    "directed": {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False},
}
"""The columns that can say whether an edge leads one way, and what their cells mean."""

NETWORKX_HEADER = r"\A#.*\n# GMT "
"""How networkx begins an adjacency list."""

_NO = r"\W+(no|false|0)\b"
_DIRECTED = re.compile(rf"(?im)^\s*(%\s*asym\b|[#%]+\s*directed(?!{_NO}| by\b))")
_UNDIRECTED = re.compile(rf"(?im)^\s*(%\s*(sym|bip)\b|[#%]+\s*(undirected|directed{_NO}))")
_BIPARTITE = re.compile(r"(?im)^\s*%\s*bip\b")
_ATTRIBUTE = re.compile(r"'([^']*)': (?:np\.\w+\()?([^,})]*)")


class Listing(NamedTuple):
    """A graph as a file lists it.

    Attributes:
        nodes: those that the file declares. Its edges may name more.
        arcs: the edges that lead one way.
        edges: those that lead both ways.
    """

    nodes: Iterable[Hashable]
    arcs: list[Edge]
    edges: list[Edge]


def is_edge_list(lines: list[Line]) -> bool:
    """Whether the lines have an edge list's header, or hold pairs that can't be a map's rows."""
    sample = [Line(number, text[:1000]) for number, text in lines[:10_000]]
    comments, separator = _comments(sample), separator_of(sample)
    if _states_a_direction(comments):
        return True
    if any(re.fullmatch(r"#[#.sg\s]+", line.text.strip().lower()) for line in sample):
        return False
    (_, heading, _), records = below_heading(split(sample, separator), separator)
    if named_columns(heading) or any(record.dictionary for record in records):
        return True
    rows = [record.fields for record in records]
    if any(holds_names(records, column) for column in range(1, len(heading))):
        return True
    if len(rows) < 2 or not all(len(row) > 1 and all(row[:2]) for row in rows):
        return False
    if any(len(row) > 3 and number_in(row[-1]) in (0, 1, None) for row in rows):
        return False
    names = [name.lower() for row in rows[1:] for name in row[:2]]
    names += [name.lower() for name in rows[0][:2] if number_in(name) is None]
    names = [re.sub(r"^(\d+)\.0+$", r"\1", name) for name in names]
    if words := {name for name in names if not name.isdecimal()}:
        is_named = all(re.match(r"\(|#?\w", word) and not _is_fraction(word) for word in words)
        return is_named and not words <= {"s", "g"} and len(rows[-1]) < 5
    bits = sum(name in ("0", "1") for name in names)
    links = {(row[0], row[1]) for row in rows if row[0] != row[1] and number_in(row[-1]) != 0}
    is_short = len(rows[-1]) == 2 or (len(rows[-1]) == 3 and len(links) == len(rows))
    return bits < len(names) and (is_short or bits < len(names) / 2 or len(set(names)) > 3)


def read_edges(lines: list[Line], directed: bool | None, is_named: bool) -> Listing:
    """The graph of an edge list.

    Args:
        lines: the file's lines.
        directed: whether its edges lead one way, or None to go by its header and its column "type".
        is_named: whether the user named the format, which settles that a doubtful line is an edge.
    """
    separator, comments = separator_of(lines), _comments(lines)
    (top, heading, _), records = below_heading(split(lines, separator), separator)
    if heading and separator != " ":  # pandas puts no quotes around a name such as #python
        records = split(lines[top:], separator, is_comment_in_table)
    columns = named_columns(heading) or first_columns(heading, records)
    sources, targets = (_nodes(records, column) for column in columns)
    _check_punctuation(records, separator)
    _check_comments(lines, records, separator, {*sources, *targets})
    if heading:
        _check_widths(records, len(heading))
    elif records:
        if not is_named:
            _check_first_line(records, separator, _states_a_direction(comments))
        _check_columns(records, separator, is_named)
    pairs: list[tuple[Hashable, Hashable]] = [*zip(sources, targets, strict=True)]
    nodes = [node for pair in pairs for node in pair]
    if _BIPARTITE.search(comments):
        left, right = _on_side("left", sources), _on_side("right", targets)
        nodes, pairs = [*sorted({*left, *right})], [*zip(left, right, strict=True)]
    if directed is None:
        directions = _directions(heading, records, _is_directed(comments))
    else:
        directions = [directed] * len(records)
    listing = Listing(nodes, [], [])
    for record, (source, target), one_way in zip(records, pairs, directions, strict=True):
        cells = zip(heading or ("", "", "weight"), record.fields, strict=False)
        attributes = {name: cell for name, cell in cells if name and cell}
        attributes.update(_ATTRIBUTE.findall(record.dictionary))
        (listing.arcs if one_way else listing.edges).append((source, target, attributes))
    return listing


def read_neighbours(lines: list[Line], directed: bool) -> Listing:
    """The graph of an adjacency list: each line has a node, and then its neighbours."""
    records = split(lines, separator := separator_of(lines))
    for record in records:
        if record.dictionary:
            raise ValueError(f"line {record.number}: save a multiline adjacency list as GraphML")
    nodes = [record.fields[0] for record in records]
    edges: list[Edge] = [(first, end, {}) for _, (first, *ends), _ in records for end in ends]
    names = {name for record in records for name in record.fields}
    _check_punctuation(records, separator)
    if re.match(NETWORKX_HEADER, _comments(lines)):
        _check_each_node_has_a_line(records)
    else:
        _check_comments(lines, records, separator, names)
    return Listing(nodes, edges, []) if directed else Listing(nodes, [], edges)


def _comments(lines: list[Line]) -> str:
    return "\n".join(line.text for line in lines[:100] if is_comment(line))


def _states_a_direction(comments: str) -> bool:
    return bool(_DIRECTED.search(comments) or _UNDIRECTED.search(comments))


def _is_directed(comments: str) -> bool:
    """Whether the header says that edges lead one way. If it only hints at that, it is refused."""
    says = [bool(sign.search(comments)) for sign in (_DIRECTED, _UNDIRECTED)]
    if all(says) or (not any(says) and re.search(r"(?i)(?<!un)directed|digraph", comments)):
        raise ValueError(
            "its comments leave open whether the edges lead one way; name the format, "
            '"directed-edges" or "undirected-edges"'
        )
    return says[0]


def _is_fraction(name: str) -> bool:
    return "." in name and number_in(name) is not None


def _nodes(records: list[Record], column: int) -> list[str]:
    """A column's names. If all are whole numbers written as floats, they are those numbers."""
    names = cells_in(records, column)
    for record, name in zip(records, names, strict=True):
        if not name or "\n" in name:
            problem = "a quote is not closed" if name else "an edge needs two nodes"
            raise ValueError(f"line {record.number}: {problem}")
    if all(_is_fraction(name) and float(name).is_integer() for name in names):
        return [f"{float(name):.0f}" for name in names]
    return names


def _directions(heading: list[str], records: list[Record], default: bool) -> list[bool]:
    """Whether each edge leads one way, by a column such as Gephi's "Type" if one says so."""
    for column, name in enumerate(heading):
        meanings = _DIRECTIONS.get(name.lower(), {})
        cells = cells_in(records, column) if meanings else []
        if any(cell.lower() in meanings for cell in cells):
            for record, cell in zip(records, cells, strict=True):
                if cell.lower() not in meanings:
                    known = " or ".join(word.title() for word in [*meanings][:2])
                    raise ValueError(f'line {record.number}: "{cell[:40]}" is not {known}')
            return [meanings[cell.lower()] for cell in cells]
    return [default] * len(records)


def _on_side(side: str, names: list[str]) -> list[tuple[str, int]]:
    if not all(map(str.isdecimal, names)):
        raise ValueError('the nodes under "% bip" must be whole numbers')
    return [(side, int(name)) for name in names]


def _check_punctuation(records: list[Record], separator: str) -> None:
    """Refuses the marks that people put between nodes, as in `1 -- 2` and `a: b`."""
    for number, fields, _ in records if separator.isspace() else ():
        for field in fields[:2]:
            if re.fullmatch(r"[-–—<=>→↔:]+|.*:", field):
                raise ValueError(
                    f'line {number}: "{field[:40]}" may be a node\'s name or hold punctuation; '
                    "leave out the punctuation, or separate the names with commas"
                )


def _check_each_node_has_a_line(records: list[Record]) -> None:
    """Refuses a name that was cut at a space, since networkx gives each node one line."""
    lines = collections.Counter(record.fields[0] for record in records)
    for number, fields, _ in records:
        if doubtful := [name for name in fields if lines[name] != 1]:
            raise ValueError(
                f'line {number}: "{doubtful[0][:40]}" doesn\'t have one line of its own, so it may '
                'be part of a name; write the list with delimiter=",", or save GraphML'
            )


def _check_widths(records: list[Record], width: int) -> None:
    """Below a heading, only a weight may have no name. Anything else may have moved the nodes."""
    has_row_names = all(record.fields[0] == str(n) for n, record in enumerate(records, 1))
    for number, fields, _ in records:
        if any(has_row_names or number_in(field) is None for field in fields[width:]):
            raise ValueError(
                f"line {number} has {len(fields)} fields but the heading has {width}; name every "
                "column, and put quotes around a name that holds the separator"
            )


def _check_columns(records: list[Record], separator: str, is_named: bool) -> None:
    """Refuses lines, with no heading, whose first two fields may not be their nodes."""
    for number, fields, dictionary in records:
        has_words = any(field and number_in(field) is None for field in fields[2:])
        is_numbered = fields[0].isdecimal() and fields[1].isdecimal()
        if (has_words and not is_numbered and (separator == " " or not is_named)) or (
            dictionary and len(fields) > 2
        ):
            raise ValueError(
                f'line {number}: "{fields[2][:40]}" may be part of a node\'s name, an attribute or '
                "another neighbour; put names in quotes, add a heading such as source,target,kind, "
                'or name the format "adjlist"'
            )
        if " # " in fields[-1] and not is_named:
            raise ValueError(
                f'line {number}: the # may begin a comment or be part of "{fields[-1][:40]}"; '
                'remove the comment, or name the format "edges"'
            )
        if len(fields) != len(records[0].fields) and not is_named:
            raise ValueError(
                f"line {number} has {len(fields)} fields but line {records[0].number} has "
                f'{len(records[0].fields)}; name the format: "edges" if a line is one edge, or '
                '"adjlist" if it is a node and its neighbours'
            )


def _check_first_line(records: list[Record], separator: str, has_header: bool) -> None:
    """Refuses a first line that may just as well be no edge."""
    (number, first, dictionary), *rest = records
    if dictionary or not rest:
        return
    nodes = {name for record in rest for name in record.fields[:2]}
    new = [name for name in first[:2] if name not in nodes]
    sizes = [int(field) for field in first if field.isdecimal() and not has_header]
    if len(sizes) == len(first) and sizes[-1] == len(rest) and _counts_nodes(sizes[:-1], nodes):
        other = "the numbers of nodes and edges"
    elif len(rest) > 1 and all(map(str.isdecimal, nodes)) and any(are_words([n]) for n in new):
        other = "a title"
    elif len(new) == 2 and are_words(first) and len(first) == len(rest[-1].fields):
        other = "a heading"
    elif first == ["0", "1"] and separator == "," and "0" in new:
        other = "the heading that pandas gives unnamed columns"
    else:
        return
    raise ValueError(
        f"line {number} may be an edge or {other}; if it is an edge, name the format "
        '"edges", and otherwise remove it'
    )


def _counts_nodes(sizes: list[int], nodes: Collection[str]) -> bool:
    """Whether a number of nodes, or a matrix's height and width, would fit these nodes."""
    largest = max(int(node) if node.isdecimal() else 0 for node in nodes)
    if len(sizes) == 1:
        return sizes[0] > max(largest, len(nodes) - 1) or sizes[0] == largest == len(nodes)
    return len(sizes) == 2 and max(sizes) >= largest and (sizes[0] == sizes[1] or len(nodes) > 9)


def _check_comments(
    lines: list[Line], records: list[Record], separator: str, nodes: set[str]
) -> None:
    """Refuses a comment that may be the edge of a node whose name begins with # or %."""
    if separator.isspace() and all(map(str.isdecimal, nodes)):
        return
    read = {record.number for record in records}
    for line in filter(is_comment, lines):
        mark, *others = line.text.strip().split(separator.strip() or None)
        is_edge = others and re.fullmatch(r"[#%]\w[^:]*", mark) and line.number not in read
        if is_edge and not named_columns([mark[1:], *others]):
            raise ValueError(
                f'line {line.number} may be a comment or an edge of the node "{mark[:40]}"; put a '
                f"node's name in quotes, or a space after a comment's {mark[0]}"
            )
