"""Reads the cells of a grid map, and checks them."""

import dataclasses
import math
import re

import numpy as np

from jaxopts.core.checks import check_limit
from jaxopts.domains.grids import MAX_CELLS
from jaxopts.domains.readers import map_formats as formats


@dataclasses.dataclass(frozen=True, kw_only=True)
class ParsedMap:
    """A map's cells, and where in its file they are.

    Attributes:
        text: the file's content.
        format: the name of its format.
        rows: the lines that hold cells.
        kinds: [rows, columns] what each cell is.
        rewards: [rows, columns] the number in a cell, or NaN.
    """

    text: str
    format: str
    rows: list[formats.Row]
    kinds: np.ndarray
    rewards: np.ndarray


def read_grid(text: str, format: str, is_named: bool) -> ParsedMap:
    """The map of a file's text. Unless the user named its format, it must have no other meaning."""
    lines = formats.numbered_lines(text)
    grid = _grid(text, lines, format)
    if (grid.kinds == formats.WALL).all():
        first, last = grid.rows[0].place(0), grid.rows[-1].place(grid.kinds.shape[1] - 1)
        raise ValueError(f"{first} to {last}: all is wall, so the map has no free cell")
    if format == "matrix" and not is_named:
        _check_one_meaning(grid, lines)
    return grid


def adjacency_matrix(text: str) -> np.ndarray:
    """[S, S] where a square matrix of 0s and 1s has its 1s."""
    ones = _grid(text, formats.numbered_lines(text), "matrix").kinds == formats.WALL
    if len(ones) != ones.shape[1]:
        raise ValueError(f"an adjacency matrix is square, not {len(ones)} × {ones.shape[1]}")
    return ones


def _check_one_meaning(grid: ParsedMap, lines: list[formats.Line]) -> None:
    """Refuses a matrix of 0s and 1s that may just as well be something other than this maze."""
    ones, first = grid.kinds == formats.WALL, grid.rows[0].line
    on_top = not any(line.text.strip() for line in lines[: first.number - 1])
    if on_top and len(ones) > 1 and re.fullmatch(r'"?0"?[,;\t]"?1"?', first.text.strip()):
        raise ValueError(
            f"line {first.number}: this may be a row of the map, or the header that pandas writes; "
            'remove it if it is a header, and otherwise name the format "matrix"'
        )
    sized = not on_top and len(lines[first.number - 2].text.split()) == 2 != len(ones)
    if sized or len(ones) != ones.shape[1] or not ones.any():
        return
    loops, symmetric = ones.diagonal(), (ones == ones.T).all()
    if not (ones | ones.T).any(axis=1).all():
        return
    if (not loops.any() and (symmetric or len(ones) > 2)) or (
        loops.all() and symmetric and len(ones) > 2
    ):
        raise ValueError(
            "it may be a maze or a graph's adjacency matrix; name the format: "
            '"matrix" for a maze, or "adjacency" for a graph'
        )


def _grid(text: str, lines: list[formats.Line], name: str) -> ParsedMap:
    rows = _rectangle(formats.FORMATS[name].cut(lines), name)
    kinds = np.empty((len(rows), len(rows[0].cells)), np.int8)
    rewards = np.full(kinds.shape, np.nan)
    meanings: dict[str, tuple[int, float]] = {}
    for index, row in enumerate(rows):
        for cell in dict.fromkeys(row.cells):
            meanings[cell] = meanings.get(cell) or _meaning(cell, row, name)
        kinds[index], rewards[index] = zip(*map(meanings.__getitem__, row.cells), strict=True)
    return ParsedMap(text=text, format=name, rows=rows, kinds=kinds, rewards=rewards)


def _rectangle(body: formats.Body, name: str) -> list[formats.Row]:
    """The rows, once they are known to be within the limit and of one length."""
    if body.header:
        _check_size(*body.header)
    rows: list[formats.Row] = []
    for row in body.rows:
        if not rows:
            _check_size(row.line, body.height, len(row.cells))
            _check_no_title(row, name)
        width = body.header[2] if body.header else len((rows or [row])[0].cells)
        if len(row.cells) != width:
            others = "the header says" if body.header else "the rows above have"
            place = row.place(min(width, len(row.cells)))
            raise ValueError(f"{place}: row has {len(row.cells)} cells but {others} {width}")
        rows.append(row)
    if body.header and (not rows or body.header[1] != len(rows)):
        line, height, _ = body.header
        raise ValueError(
            f"line {line.number}, column 1: the header says {height} rows but {len(rows)} follow"
        )
    return rows


def _check_no_title(row: formats.Row, name: str) -> None:
    """Looks at the first row's cells, before the others are blamed for not being as long."""
    try:
        for cell in dict.fromkeys(row.cells):
            _meaning(cell, row, name)
    except ValueError as error:
        raise ValueError(f"{error}; if this line is a title, remove it") from None


def _check_size(line: formats.Line, height: int, width: int) -> None:
    size = f"line {line.number}: a map of {height:,} × {width:,} cells is"
    check_limit(height * width, MAX_CELLS, size)


def _meaning(cell: str, row: formats.Row, name: str) -> tuple[int, float]:
    """A cell's kind, and its reward or NaN."""
    _, symbols, numbers = formats.FORMATS[name]
    number = formats.number_in(cell) if numbers else None
    if number is not None and math.isfinite(number) and numbers == "rewards":
        return formats.FREE, number
    symbol = cell.lower() if number not in (0, 1) else str(int(number or 0))
    if symbol in symbols:
        return symbols[symbol], math.nan
    known = " ".join(map(repr, symbols)) + (" and numbers" if numbers == "rewards" else "")
    kind = "character" if len(cell) == 1 else "cell"
    raise ValueError(
        f"{row.place(row.cells.index(cell))}: unknown {kind} {cell[:20]!r}; "
        f'the format "{name}" has {known} (if it is another, name the format)'
    )
