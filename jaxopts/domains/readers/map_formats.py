"""The text formats of grid maps: telling them apart, and cutting their lines into cells."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

WALL, FREE, START, GOAL, LAVA, HOLE = range(6)

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_SAMPLE_CHARACTERS = 2**22


class Line(NamedTuple):
    """A line of the file, and its number from 1."""

    number: int
    text: str


class Row(NamedTuple):
    """A line that holds cells, which begin after `indent` characters."""

    line: Line
    cells: Sequence[str]
    indent: int = 0

    def place(self, cell: int) -> str:
        """Where a cell is in the file, or where the row ends."""
        column = end = self.indent
        for text in self.cells[: cell + 1]:
            column = self.line.text.index(text, end)
            end = column + len(text)
        return f"line {self.line.number}, column {(column if cell < len(self.cells) else end) + 1}"


class Body(NamedTuple):
    """A map's rows, cut only when they are asked for, and the size that its header states."""

    height: int
    rows: Iterator[Row]
    header: tuple[Line, int, int] | None = None


class Format(NamedTuple):
    """How to cut a file into cells, what the symbols mean, and what numbers mean."""

    cut: Callable[[list[Line]], Body]
    symbols: Mapping[str, int]
    numbers: str | None = None


def numbered_lines(text: str) -> list[Line]:
    """The lines of a file."""
    return [Line(*numbered) for numbered in enumerate(text.split("\n"), 1)]


def number_in(cell: str) -> float | None:
    """The number that a cell holds, if it does."""
    cell = cell.strip('"').replace(",", ".")
    return float(cell) if re.fullmatch(_NUMBER, cell) else None


def guess_format(lines: list[Line]) -> str:
    """The name of the format that a file with at least one line of text is in."""
    texts = [line.text.strip() for line in _filled(lines)]
    if re.match(r"(type\s+\S+|(height|width)\s+\d+)$", texts[0], re.IGNORECASE):
        return "movingai"
    sample = "\n".join(texts)[:_SAMPLE_CHARACTERS].lower()
    if lettered := lettered_format(sample):
        return lettered
    if re.fullmatch(r"\d+\s*,\s*\d+", texts[0]) and not re.search(r"\d", "".join(texts[1:2])):
        return "machado"
    below = re.split(r"[\s,;]+", sample.partition("\n")[2] or sample)  # past any header
    numbers = [n for cell in below[:10_000] if (n := number_in(cell)) is not None]
    symbols = sum(cell in ("#", ".", "s", "g") for cell in below[:10_000])
    if len(numbers) > symbols + sample.count("##") and (not symbols or set(numbers) <= {0, 1}):
        return "matrix"
    if sample.count("x") > sample.count("#"):
        return "machado"
    if not symbols and sum(map(sample.count, "w-al")) > sum(map(sample.count, "#.s")):
        return "simple-rl"
    gaps = len(re.findall(r"\S[ \t]+(?=\S)", sample))
    if not gaps or "##" in sample or gaps < len(re.findall(r"[#.sg](?=[#.sg])", sample)):
        return "plain"
    if re.search(r"[.\d]", sample):
        return "barl"
    raise ValueError(
        'its spaces may be free cells or separators; name the format, "plain" or "barl"'
    )


def lettered_format(text: str) -> str | None:
    """The format whose cells are letters, as a graph's nodes may be, if a text has only those."""
    sample = text[:_SAMPLE_CHARACTERS].lower()
    cells = set(map(str.strip, re.split(r"[\t\n,;]", sample)))
    if "f" in cells and cells <= _DUNGEON.keys():
        return "donjon"
    if re.search("[fh]", sample) and re.fullmatch(r"[sfhg\s]+", sample):
        return "frozen-lake"
    return None


def _filled(lines: list[Line]) -> list[Line]:
    """Without blank lines, which a spreadsheet saves as separators alone."""
    return [line for line in lines if re.search(r"[^\s,;]", line.text)]


def _characters(lines: list[Line], header: tuple[Line, int, int] | None = None) -> Body:
    lines = _filled(lines)
    return Body(len(lines), (Row(line, line.text.strip()) for line in lines), header)


def _plain(lines: list[Line]) -> Body:
    """Spaces are free cells, except for a margin around a map that has dots or a border."""
    filled = _filled(lines)
    left = min(len(line.text) - len(line.text.lstrip()) for line in filled)
    right = max(len(line.text.rstrip()) for line in filled)
    if not any("." in line.text for line in filled):
        filled = _with_rows_of_spaces(lines, filled, right)
        _check_margins(filled, left, right)
        walled = all(line.text.rstrip().endswith("#") for line in filled)
        if not walled and len({len(line.text) for line in filled}) == 1:
            return Body(len(filled), (Row(line, line.text[left:right], left) for line in filled))
    rows = (Row(line, line.text[left:].rstrip() or line.text[left:right], left) for line in filled)
    return Body(len(filled), rows)


def _with_rows_of_spaces(lines: list[Line], filled: list[Line], width: int) -> list[Line]:
    """A blank line as wide as the map is a row of free cells, unless it lies beyond a wall."""
    first = filled[0].number if _is_wall(filled[0]) else 0
    last = filled[-1].number if _is_wall(filled[-1]) else len(lines)
    blank = [
        line
        for line in lines[first:last]
        if line.text.startswith(" " * width) and line.text.isspace()
    ]
    return sorted(filled + blank)


def _check_margins(rows: list[Line], left: int, right: int) -> None:
    """Refuses columns of spaces beside a map that has spaces for cells and is open on that side."""
    if not any(" " in row.text[left:right] for row in rows) or (
        _is_wall(rows[0]) and _is_wall(rows[-1])
    ):
        return
    sides = ((left > 0, left, 0), (min(len(row.text) for row in rows) > right, right - 1, right))
    for has_margin, edge, column in sides:
        if has_margin and any(row.text[edge : edge + 1] != "#" for row in rows):
            raise ValueError(
                f"line {rows[0].number}, column {column + 1}: the spaces here in every row may or "
                'may not be free cells; remove them, or write free cells as "."'
            )


def _is_wall(line: Line) -> bool:
    return set(line.text.strip()) == {"#"}


def _barl(lines: list[Line]) -> Body:
    lines = _filled(lines)
    return Body(len(lines), (Row(line, line.text.split()) for line in lines))


def _letters(lines: list[Line]) -> Body:
    lines = _filled(lines)
    return Body(len(lines), (Row(line, "".join(line.text.split())) for line in lines))


def _donjon(lines: list[Line]) -> Body:
    """A line of tabs is a row of walls, and so is the end of a row that an editor has trimmed."""
    lines = [line for line in lines if line.text.strip(" ")]
    separator = next((each for each in ",;" if any(each in line.text for line in lines)), "\t")
    width = 1 + max(line.text.count(separator) for line in lines)
    cut = ([cell.strip() for cell in line.text.split(separator)] for line in lines)
    rows = (Row(line, c + [""] * (width - len(c))) for line, c in zip(lines, cut, strict=True))
    return Body(len(lines), rows)


def _machado(lines: list[Line]) -> Body:
    first, *rest = _filled(lines)
    if match := re.fullmatch(r"\s*(\d+)\s*[,; \t]\s*(\d+)\s*", first.text):
        return _characters(rest, (first, int(match[1]), int(match[2])))
    return _characters(lines)


def _movingai(lines: list[Line]) -> Body:
    lines = _filled(lines)
    sizes: dict[str, int] = {}
    for index, line in enumerate(lines):
        key, *values = line.text.lower().split()
        if key == "map" and len(sizes) == 2:
            return _characters(lines[index + 1 :], (lines[0], sizes["height"], sizes["width"]))
        if key in ("height", "width") and len(values) == 1 and values[0].isdecimal():
            sizes[key] = int(values[0])
        elif key != "type":
            break
        elif values != ["octile"]:
            raise ValueError(
                f'line {line.number}: only MovingAI maps of the type "octile" are read'
            )
    raise ValueError(
        f'line {line.number}, column 1: a MovingAI map begins with "type", "height N", "width N" '
        'and "map" lines'
    )


def _matrix(lines: list[Line]) -> Body:
    lines = _filled(lines)
    indexed = False
    while len(lines) > 1 and _is_heading(cells := _fields(lines[0].text)):
        # As pandas and R write it, the column of the rows' labels has no name.
        unnamed = lines[0].text.startswith("\t") or not cells[0].strip('"')
        indexed = unnamed and len(_fields(lines[1].text)) == 1 + sum(
            bool(c.strip('"')) for c in cells
        )
        del lines[0]
    if indexed:
        return Body(len(lines), (Row(line, _fields(line.text)[1:]) for line in lines))
    header, first = None, _fields(lines[0].text.removeprefix("# "))  # as numpy.savetxt marks it
    sizes = [number_in(cell) for cell in first]
    if len(lines) > 1 and len(sizes) == 2 and all(size and size % 1 == 0 for size in sizes):
        height, width = (int(size or 0) for size in sizes)
        if max(height, width) > 1 or len(_fields(lines[1].text)) != 2:
            header = (lines.pop(0), height, width)
    return Body(len(lines), (Row(line, _fields(line.text)) for line in lines), header)


def _is_heading(cells: Sequence[str]) -> bool:
    """Whether a line above a matrix is a title or names its columns, and is no mistyped row."""
    names = [name for cell in cells if (name := cell.strip('"').lower())]
    words = [name for name in names if number_in(name) is None]
    if len(cells) > 2 and names == [*map(str, range(len(names)))] and len(names) > 1:
        return len(names) > 2 or not cells[0].strip('"')
    if len(words) == len(names) > 1 and not set(words) <= set("sgo.#"):
        return True
    return 2 * len(words) >= len(names) and bool(re.search(r"[^\W\d]{3}", " ".join(words)))


def _fields(text: str) -> Sequence[str]:
    """A matrix row's cells. Beside a semicolon or a tab, a comma is a decimal mark."""
    text = text.strip().rstrip(",; \t")
    for separator in ";\t,":
        if separator in text:
            return [cell.strip() for cell in text.split(separator)]
    return text if text.isdecimal() else text.split()


_MARKS = {".": FREE, "s": START, "g": GOAL}
_DOORS = [f"d{kind}{side}" for kind in ("", "p", "s") for side in "tblr"]
_DUNGEON = {"": WALL, "s": START, "g": GOAL, "h": HOLE} | dict.fromkeys(
    ["f", *_DOORS, "su", "suu", "sd", "sdd"], FREE
)

FORMATS = {
    "plain": Format(_plain, {"#": WALL, " ": FREE} | _MARKS),
    "barl": Format(_barl, {"#": WALL} | _MARKS, numbers="rewards"),
    "simple-rl": Format(_characters, {"w": WALL, "-": FREE, "a": START, "g": GOAL, "l": LAVA}),
    "machado": Format(_machado, {"x": WALL} | _MARKS),
    "movingai": Format(_movingai, dict.fromkeys("@otw", WALL) | dict.fromkeys(".gs", FREE)),
    "matrix": Format(_matrix, {"1": WALL, "0": FREE}, numbers="symbols"),
    "frozen-lake": Format(_letters, {"f": FREE, "h": HOLE, "s": START, "g": GOAL}),
    "donjon": Format(_donjon, _DUNGEON),
}
