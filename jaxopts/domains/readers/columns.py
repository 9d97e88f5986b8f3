"""Cuts the lines of a table into fields, and finds its heading and the columns of its nodes."""

import collections
import csv
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxopts.domains.readers.map_formats import Line, number_in

_SOURCES = ("source", "from", "src", "origin", "tail", "u", "node1")
_TARGETS = ("target", "to", "dst", "dest", "destination", "head", "v", "node2")
# networkx writes a node that is a tuple, and an edge's attributes, as Python prints them.
_TUPLE = re.compile(r"(?<![^\s,;])\((?:[^()]|\([^()]*\))*\)(?![^\s,;])")
_DICTIONARY = re.compile(r"(?<=[\s,;])\{(['\d].*)?\}$")


class Record(NamedTuple):
    """A line's number, its fields without any empty ones at the end, and its dictionary."""

    number: int
    fields: list[str]
    dictionary: str = ""


def is_comment(line: Line) -> bool:
    """Whether a line begins with # or %."""
    return line.text.lstrip().startswith(("#", "%"))


def is_comment_in_table(line: Line) -> bool:
    """Whether a line of a table with a heading is a comment, and doesn't begin with a hashtag."""
    return is_comment(line) and not re.match(r"\s*[#%][^\W\d]\w*[,;|\t]", line.text)


def split(
    lines: Sequence[Line], separator: str, skipped: Callable[[Line], bool] = is_comment
) -> list[Record]:
    """The records of the lines that are neither blank nor comments. A space stands for any gap."""
    lines = [line for line in lines if not skipped(line)]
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


def separator_of(lines: list[Line]) -> str:
    """The one that most of the last lines have between their fields, or else a space."""
    texts = [line.text.strip(",; \t") for line in lines[-10_000:] if not is_comment(line)]
    texts = [text for text in texts if text][-20:]
    texts = [re.sub(r'"[^"]*"|\{.*\}|\s#\s.*', "", _TUPLE.sub("()", text)) for text in texts]
    if any(re.match(r"\d+ +\d+(\s|$)", text) for text in texts):  # some mix spaces with tabs
        return " "
    usual = (each for each in "\t;,|" if 2 * sum(each in text for text in texts) >= len(texts))
    return next(usual, " ")


def below_heading(records: list[Record], separator: str) -> tuple[Record, list[Record]]:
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
        is_title = are_words(fields[:2]) and (len(fields) == 1 or (is_numbered and not is_map_row))
        if titles == at and is_title:
            titles += 1
    return Record(0, []), records[titles:]


def _is_heading(fields: list[str], below: list[Record], separator: str, is_new: bool) -> bool:
    """Whether a line names columns. It `is_new` if no other line has its first two fields."""
    if not are_words(fields):
        return False
    last = below[-1].fields if below else []
    if named_columns(fields):
        is_sentence = separator == " " and len(fields) > len(last)
        return (is_new or len(fields) > 2) and not is_sentence
    fits = len(fields) == len(last) or (separator != " " and len(fields) > 1)
    is_above_numbers = any(_holds_numbers(below, column) for column in range(len(fields)))
    return is_new and fits and is_above_numbers and not set("".join(fields).lower()) <= set("sg.")


def are_words(fields: list[str]) -> bool:
    """Whether no field is a number."""
    return all(number_in(field) is None for field in fields)


def cells_in(records: list[Record], column: int) -> list[str]:
    """A column's cells, of which a short line has an empty one."""
    return ["".join(record.fields[column : column + 1]) for record in records]


def _holds_numbers(records: list[Record], column: int) -> bool:
    cells = [*filter(None, cells_in(records, column))]
    return bool(cells) and all(number_in(cell) is not None for cell in cells)


def holds_names(records: list[Record], column: int) -> bool:
    """Whether all cells of a column begin with a letter."""
    return all(re.match(r"[^\W\d]", cell) for cell in cells_in(records, column))


def named_columns(heading: list[str]) -> tuple[int, int] | None:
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


def first_columns(heading: list[str], records: list[Record]) -> tuple[int, int]:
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
