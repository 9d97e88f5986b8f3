"""Graphs as tables: edge lists as people, spreadsheets, networkx, SNAP and KONECT write them."""

import collections
import csv
import re
import warnings
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from jaxopts.domains.readers.map_formats import Line, number_in

Edge = tuple[Hashable, Hashable, dict[str, Any]]

_SOURCES = ("source", "from", "src", "origin", "tail", "start", "u", "node1")
_TARGETS = ("target", "to", "dst", "dest", "destination", "head", "end", "v", "node2")
_DIRECTIONS = {"directed": True, "undirected": False, "mutual": False}

_DIRECTED = re.compile(r"(?im)^\s*(#\s*directed(\s+(graph|network)|\s*$)|%\s*asym\b)")
_UNDIRECTED = re.compile(r"(?im)^\s*(#\s*undirected\s+(graph|network)|%\s*(sym|bip)\b)")
_BIPARTITE = re.compile(r"(?im)^\s*%\s*bip\b")
# networkx writes a node that is a tuple, and an edge's attributes, as Python prints them.
_TUPLE = re.compile(r"(?<![^\s,;])\((?:[^()]|\([^()]*\))*\)(?![^\s,;])")
_DICTIONARY = re.compile(r"(?<=[\s,;])\{(['\d].*)?\}$")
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


class Record(NamedTuple):
    """A line's number, its fields without any empty ones at the end, and its dictionary."""

    number: int
    fields: list[str]
    dictionary: str = ""


def is_edge_list(lines: list[Line]) -> bool:
    """Whether the lines have an edge list's header, or hold pairs that can't be a map's rows."""
    sample = [Line(number, text[:1000]) for number, text in lines[:10_000]]
    comments, separator = _comments(sample), _separator(sample)
    if _DIRECTED.search(comments) or _UNDIRECTED.search(comments):
        return True
    if any(re.fullmatch(r"#[#.sg\s]+", line.text.strip().lower()) for line in sample):
        return False
    heading, records = _below_heading(split(sample, separator), separator)
    if _node_columns(heading) or any(record.dictionary for record in records):
        return True
    rows = [record.fields for record in records]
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
    return bits < len(names) if len(rows[-1]) == 2 else bits < len(names) / 2 or len(set(names)) > 3


def read_edges(lines: list[Line], directed: bool | None, is_named: bool) -> Listing:
    """The graph of an edge list.

    Args:
        lines: the file's lines.
        directed: whether its edges lead one way, or None to go by its header and its column "type".
        is_named: whether the user named the format, which settles that a doubtful line is an edge.
    """
    separator, comments = _separator(lines), _comments(lines)
    heading, records = _below_heading(split(lines, separator), separator)
    columns = _node_columns(heading) or _first_columns(heading)
    sources, targets = (_nodes(records, column) for column in columns)
    if heading:
        _check_widths(records, len(heading))
    elif records:
        if not (is_named or _DIRECTED.search(comments) or _UNDIRECTED.search(comments)):
            _check_first_line(records, separator)
        _check_columns(records, separator, is_named)
    _check_comments(lines, separator, {*sources, *targets})
    pairs: list[tuple[Hashable, Hashable]] = [*zip(sources, targets, strict=True)]
    nodes = [node for pair in pairs for node in pair]
    if _BIPARTITE.search(comments):
        left, right = _on_side("left", sources), _on_side("right", targets)
        nodes, pairs = [*sorted({*left, *right})], [*zip(left, right, strict=True)]
    if directed is None:
        directions = _directions(heading, records, bool(_DIRECTED.search(comments)))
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
    records = split(lines, separator := _separator(lines))
    for record in records:
        if record.dictionary:
            raise ValueError(f"line {record.number}: save a multiline adjacency list as GraphML")
    nodes = [record.fields[0] for record in records]
    edges: list[Edge] = [(first, end, {}) for _, (first, *ends), _ in records for end in ends]
    _check_comments(lines, separator, {name for record in records for name in record.fields})
    return Listing(nodes, edges, []) if directed else Listing(nodes, [], edges)


def split(lines: Sequence[Line], separator: str) -> list[Record]:
    """The records of the lines that are neither blank nor comments. A space stands for any gap."""
    lines = [line for line in lines if not _is_comment(line)]
    texts = [_as_csv(line.text, separator) for line in lines]
    reader = csv.reader(
        (row + "\n" for row, _ in texts), delimiter=separator, skipinitialspace=True
    )
    records, first = [], 0
    try:
        for cells in reader:
            fields = [cell.strip(" \t\xa0") for cell in cells]
            while fields and not fields[-1]:
                fields.pop()
            if fields:
                records.append(Record(lines[first].number, fields, texts[first][1]))
            first = reader.line_num
    except csv.Error as error:
        raise ValueError(f"line {lines[first].number}: {error}") from None
    return records


def _as_csv(text: str, separator: str) -> tuple[str, str]:
    """A line without a comment at its end and with its tuples in quotes, and its dictionary."""
    if "#" in text:
        text = re.sub(r'\s+#\s[^"]*$' if separator.isspace() else r'(?<=\d)\s+#\s[^"]*$', "", text)
    text, dictionary = text.rstrip(), ""
    if text.endswith("}") and (found := _DICTIONARY.search(text)):
        text, dictionary = text[: found.start()], found[0]
    if "(" in text and '"' not in text:
        inside_a_name = separator != " " and re.search(r"\w \(", text)
        text = text if inside_a_name else _TUPLE.sub(r'"\g<0>"', text)
    return " ".join(text.split()) if separator == " " else text, dictionary


def _separator(lines: list[Line]) -> str:
    """The one that most of the last lines have between their fields, or else a space."""
    texts = [line.text.strip(",; \t") for line in lines[-10_000:] if not _is_comment(line)]
    texts = [text for text in texts if text][-20:]
    texts = [re.sub(r'"[^"]*"|\{.*\}|\s#\s.*', "", _TUPLE.sub("()", text)) for text in texts]
    if any(re.match(r"\d+ +\d+(\s|$)", text) for text in texts):  # some mix spaces with tabs
        return " "
    usual = (each for each in "\t;,|" if 2 * sum(each in text for text in texts) >= len(texts))
    return next(usual, " ")


def _is_comment(line: Line) -> bool:
    return line.text.lstrip().startswith(("#", "%"))


def _comments(lines: list[Line]) -> str:
    return "\n".join(line.text for line in lines[:100] if _is_comment(line))


def _is_fraction(name: str) -> bool:
    return "." in name and number_in(name) is not None


def _below_heading(records: list[Record], separator: str) -> tuple[list[str], list[Record]]:
    """The names of the columns, if a line gives them, and the records below it and any titles."""
    uses = collections.Counter(name for record in records for name in record.fields[:2])
    is_numbered = all(number_in(name) is not None for r in records[-2:] for name in r.fields[:2])
    titles = 0
    for at, (_, fields, dictionary) in enumerate(records[:10]):
        is_new = all(uses[name] == 1 for name in fields[:2] if name)
        if not dictionary and _is_heading(fields, records[at + 1 :], separator, is_new):
            return fields, records[at + 1 :]
        if dictionary or not is_new:
            break
        is_map_row = set("".join(fields).lower()) <= set("sg.")
        is_title = _are_words(fields[:2]) and (len(fields) == 1 or (is_numbered and not is_map_row))
        if titles == at and is_title:
            titles += 1
    return [], records[titles:]


def _is_heading(fields: list[str], below: list[Record], separator: str, is_new: bool) -> bool:
    """Whether a line names columns. It `is_new` if no other line has its first two fields."""
    if not below or not _are_words(fields):
        return False
    last = below[-1].fields
    if _node_columns(fields):
        is_sentence = separator == " " and len(fields) > len(last)
        return (is_new or len(fields) > 2) and not is_sentence
    is_above_weights = len(fields) == len(last) > 2 and not _are_words(last[-1:])
    return is_new and is_above_weights and not _are_words(below[0].fields)


def _are_words(fields: list[str]) -> bool:
    return all(number_in(field) is None for field in fields)


def _node_columns(heading: list[str]) -> tuple[int, int] | None:
    """The columns of the source and the target, if the heading names both."""
    names = [re.sub(r"(?<=node)[_ ](?=\d)", "", name.lower()) for name in heading]

    def column(words: Sequence[str]) -> int | None:
        forms = [word + ending for word in words for ending in ("", r"([_ .][\w ]+|node(id)?|id)")]
        found = (n for form in forms for n, name in enumerate(names) if re.fullmatch(form, name))
        return next(found, None)

    source, target = column(_SOURCES), column(_TARGETS)
    if source is None or target is None:
        return None
    # An arc leads from tail to head, but a knowledge graph's triple from head to tail.
    is_triple = (names[target], names[source]) == ("head", "tail") and target < source
    return (target, source) if is_triple else (source, target)


def _first_columns(heading: list[str]) -> tuple[int, int]:
    """The first two columns, apart from the rows' numbers, to which pandas and R give no name."""
    if heading and heading[0].lower() in ("id", "index"):
        raise ValueError(
            f'the column "{heading[0]}" may hold nodes or number the edges; name the columns of '
            "the nodes source and target"
        )
    return (1, 2) if heading and not heading[0] else (0, 1)


def _nodes(records: list[Record], column: int) -> list[str]:
    """A column's names. If all are whole numbers written as floats, they are those numbers."""
    names = ["".join(record.fields[column : column + 1]) for record in records]
    for record, name in zip(records, names, strict=True):
        if not name or "\n" in name:
            problem = "a quote is not closed" if name else "an edge needs two nodes"
            raise ValueError(f"line {record.number}: {problem}")
    if all(_is_fraction(name) and float(name).is_integer() for name in names):
        return [f"{float(name):.0f}" for name in names]
    return names


def _directions(heading: list[str], records: list[Record], default: bool) -> list[bool]:
    """Whether each edge leads one way, by Gephi's column "Type" if it says so of any."""
    column = next((n for n, name in enumerate(heading) if name.lower() == "type"), None)
    kinds = [] if column is None else ["".join(r.fields[column : column + 1]) for r in records]
    if not any(kind.lower() in _DIRECTIONS for kind in kinds):
        return [default] * len(records)
    for record, kind in zip(records, kinds, strict=True):
        if kind.lower() not in _DIRECTIONS:
            raise ValueError(f'line {record.number}: "{kind[:40]}" is not Directed or Undirected')
    return [_DIRECTIONS[kind.lower()] for kind in kinds]


def _on_side(side: str, names: list[str]) -> list[tuple[str, int]]:
    if not all(map(str.isdecimal, names)):
        raise ValueError('the nodes under "% bip" must be whole numbers')
    return [(side, int(name)) for name in names]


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
        if len(fields) != len(records[0].fields) and not is_named:
            raise ValueError(
                f"line {number} has {len(fields)} fields but line {records[0].number} has "
                f'{len(records[0].fields)}; name the format: "edges" if a line is one edge, or '
                '"adjlist" if it is a node and its neighbours'
            )


def _check_first_line(records: list[Record], separator: str) -> None:
    """Refuses a first line that may just as well be a header."""
    (number, first, dictionary), *rest = records
    if dictionary or not rest:
        return
    uses = collections.Counter(name for record in rest for name in record.fields[:2])
    new = [name for name in first[:2] if name not in uses]
    is_numbered = all(map(str.isdecimal, uses))
    sizes = [int(field) for field in first if field.isdecimal()]
    others_meet = all(uses[fields[0]] + uses[fields[1]] > 2 for _, fields, _ in rest)
    if len(sizes) == len(first) and sizes[-1] == len(rest) and _counts_nodes(sizes[:-1], uses):
        other = "the numbers of nodes and edges"
    elif is_numbered and len(rest) > 1 and any(number_in(name) is None for name in new):
        other = "a title"
    elif len(new) == 2 and others_meet and not (is_numbered and first[0].isdecimal()):
        other = "a heading"
    else:
        if first == ["0", "1"] and separator == "," and "0" in new:
            problem = "is read as an edge; remove it if it is the header that pandas writes"
            warnings.warn(f"line {number} {problem}", stacklevel=2)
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


def _check_comments(lines: list[Line], separator: str, nodes: set[str]) -> None:
    """Refuses a comment that may be the edge of a node whose name begins with # or %."""
    is_numbered = all(map(str.isdecimal, nodes))
    for line in filter(_is_comment, lines):
        mark, *others = (
            field.strip() for field in line.text.strip().split(separator.strip() or None)
        )
        if not others or not re.fullmatch(r"[#%]\w[^:]*", mark) or mark[1:] in nodes:
            continue
        is_error = re.fullmatch(r"#[A-Z/0]+[!?]|#N/A", mark)  # a spreadsheet's, such as #REF!
        meets_node = others[0] in nodes or others[0].startswith(mark[0])
        if is_error or mark in nodes or (meets_node and not is_numbered):
            raise ValueError(
                f'line {line.number} may be a comment or an edge of the node "{mark[:40]}"; put a '
                f"node's name in quotes, or a space after a comment's {mark[0]}"
            )
