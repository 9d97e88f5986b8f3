"""Graphs as tables: edge lists as people, spreadsheets, networkx, SNAP and KONECT write them."""

import collections
import csv
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from jaxopts.domains.readers.map_formats import Line, number_in

Edge = tuple[Hashable, Hashable, dict[str, Any]]

_SOURCES = ("source", "from", "src", "origin", "tail", "u", "node1")
_TARGETS = ("target", "to", "dst", "dest", "destination", "head", "v", "node2")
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
    if _states_a_direction(comments):
        return True
    if any(re.fullmatch(r"#[#.sg\s]+", line.text.strip().lower()) for line in sample):
        return False
    (_, heading, _), records = _below_heading(split(sample, separator), separator)
    if _named_columns(heading) or any(record.dictionary for record in records):
        return True
    rows = [record.fields for record in records]
    if any(_holds_names(records, column) for column in range(1, len(heading))):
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
    separator, comments = _separator(lines), _comments(lines)
    (top, heading, _), records = _below_heading(split(lines, separator), separator)
    if heading and separator != " ":  # pandas puts no quotes around a name such as #python
        records = split(lines[top:], separator, _is_no_row)
    columns = _named_columns(heading) or _first_columns(heading, records)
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
    records = split(lines, separator := _separator(lines))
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


def _is_comment(line: Line) -> bool:
    return line.text.lstrip().startswith(("#", "%"))


def _is_no_row(line: Line) -> bool:
    """Whether a line of a table with a heading is a comment, and doesn't begin with a hashtag."""
    return _is_comment(line) and not re.match(r"\s*[#%][^\W\d]\w*[,;|\t]", line.text)


def split(
    lines: Sequence[Line], separator: str, is_comment: Callable[[Line], bool] = _is_comment
) -> list[Record]:
    """The records of the lines that are neither blank nor comments. A space stands for any gap."""
    lines = [line for line in lines if not is_comment(line)]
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
    if "#" in text and (separator == " " or re.match(r"[-+.,;|\d\s]+\s#\s", text)):
        text = re.sub(r'\s+#\s[^"]*$', "", text)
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


def _comments(lines: list[Line]) -> str:
    return "\n".join(line.text for line in lines[:100] if _is_comment(line))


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


def _below_heading(records: list[Record], separator: str) -> tuple[Record, list[Record]]:
    """The heading, which has no fields if there is none, and the records below it and titles."""
    uses = collections.Counter(name for record in records for name in record.fields[:2])
    is_numbered = all(number_in(name) is not None for r in records[-2:] for name in r.fields[:2])
    titles = 0
    for at, (_, fields, dictionary) in enumerate(records[:10]):
        is_new = all(uses[name] == 1 for name in fields[:2] if name)
        if not dictionary and _is_heading(fields, records[at + 1 :], separator, is_new):
            return records[at], records[at + 1 :]
        if dictionary or not is_new:
            break
        is_map_row = set("".join(fields).lower()) <= set("sg.")
        is_title = _are_words(fields[:2]) and (len(fields) == 1 or (is_numbered and not is_map_row))
        if titles == at and is_title:
            titles += 1
    return Record(0, []), records[titles:]


def _is_heading(fields: list[str], below: list[Record], separator: str, is_new: bool) -> bool:
    """Whether a line names columns. It `is_new` if no other line has its first two fields."""
    if not _are_words(fields):
        return False
    last = below[-1].fields if below else []
    if _named_columns(fields):
        is_sentence = separator == " " and len(fields) > len(last)
        return (is_new or len(fields) > 2) and not is_sentence
    fits = len(fields) == len(last) or (separator != " " and len(fields) > 1)
    is_above_numbers = any(_holds_numbers(below, column) for column in range(len(fields)))
    return is_new and fits and is_above_numbers and not set("".join(fields).lower()) <= set("sg.")


def _are_words(fields: list[str]) -> bool:
    return all(number_in(field) is None for field in fields)


def _cells(records: list[Record], column: int) -> list[str]:
    """A column's cells, of which a short line has an empty one."""
    return ["".join(record.fields[column : column + 1]) for record in records]


def _holds_numbers(records: list[Record], column: int) -> bool:
    cells = [*filter(None, _cells(records, column))]
    return bool(cells) and all(number_in(cell) is not None for cell in cells)


def _holds_names(records: list[Record], column: int) -> bool:
    return all(re.match(r"[^\W\d]", cell) for cell in _cells(records, column))


def _named_columns(heading: list[str]) -> tuple[int, int] | None:
    """The columns of the source and the target, if the heading leaves no doubt about either."""
    names = [re.sub(r"(?<=node)[_ ](?=\d)", "", name.lower()) for name in heading]
    source, target = _column(names, _SOURCES, "start"), _column(names, _TARGETS, "end")
    if source is None or target is None:
        return None
    # An arc leads from tail to head, but a knowledge graph's triple from head to tail.
    is_triple = (names[target], names[source]) == ("head", "tail") and target < source
    return (target, source) if is_triple else (source, target)


def _column(names: list[str], words: Sequence[str], vague_word: str) -> int | None:
    """The column that one of the words names, or else the only one whose name begins with one.

    Among more than three columns, only a name such as from_node or source_id counts.
    """
    if exact := [names.index(word) for word in words if word in names]:
        return exact[0]
    form = rf"({'|'.join([*words, vague_word])})([_ .].*|node(id)?|id)?"
    found = [number for number, name in enumerate(names) if re.fullmatch(form, name)]
    if len(found) == 1 and (len(names) <= 3 or names[found[0]].endswith(("node", "id"))):
        return found[0]
    return None


def _first_columns(heading: list[str], records: list[Record]) -> tuple[int, int]:
    """The first two columns, unless the heading has others that may just as well hold the nodes."""
    first = 1 if heading and not heading[0] else 0  # pandas and R give the rows' numbers no name
    names = [name.lower() for name in heading[first:]]
    if names[2:] not in ([], ["weight"]):
        numeric = [_holds_numbers(records, column) for column in range(first, len(heading))]
        are_a_pair = names[0][:-1] == names[1][:-1]  # such as city1 and city2
        if not (are_a_pair or (not any(numeric[:2]) and all(numeric[2:]))):
            raise ValueError(
                f"any two of the columns {', '.join(heading[first:])[:200]} may hold the nodes; "
                "name those two source and target"
            )
    return first, first + 1


def _nodes(records: list[Record], column: int) -> list[str]:
    """A column's names. If all are whole numbers written as floats, they are those numbers."""
    names = _cells(records, column)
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
        cells = _cells(records, column) if meanings else []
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
    elif len(rest) > 1 and all(map(str.isdecimal, nodes)) and any(_are_words([n]) for n in new):
        other = "a title"
    elif len(new) == 2 and _are_words(first) and len(first) == len(rest[-1].fields):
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
    for line in filter(_is_comment, lines):
        mark, *others = line.text.strip().split(separator.strip() or None)
        is_edge = others and re.fullmatch(r"[#%]\w[^:]*", mark) and line.number not in read
        if is_edge and not _named_columns([mark[1:], *others]):
            raise ValueError(
                f'line {line.number} may be a comment or an edge of the node "{mark[:40]}"; put a '
                f"node's name in quotes, or a space after a comment's {mark[0]}"
            )
