"""Reads a grid map, or a graph, from a text file."""

import contextlib
import dataclasses
import math
import os
import re
import warnings
from pathlib import Path

import numpy as np
from jax.typing import ArrayLike
from scipy import sparse

from jaxopts.core.checks import check_scalar, naming, plain_name, unknown
from jaxopts.core.files import read_text
from jaxopts.domains import graphs
from jaxopts.domains import map_formats as formats
from jaxopts.domains.domain import Domain
from jaxopts.domains.foreign import refuse_foreign
from jaxopts.domains.grids import GOAL_REWARD, MAX_CELLS, STEP_REWARD, Layout, grid_domain

MAX_BYTES = 2**26


def read_map(
    path: str | os.PathLike[str],
    format: str = "auto",
    *,
    success: ArrayLike = 0.8,
    moves: int = 4,
    slip: str = "others",
    step_reward: ArrayLike = STEP_REWARD,
    goal_reward: ArrayLike = GOAL_REWARD,
    lava_reward: float = -10.0,
) -> Domain:
    """The world of a map or a graph. Without marked goals or starts, every state is one.

    Args:
        path: a text file with at most 2048 × 2048 cells and 64 MiB.
        format: "plain", "barl", "simple-rl", "machado", "movingai", "matrix", "frozen-lake" or
            "donjon"; or for a graph "edges", "directed-edges", "adjacency" or "graphml". By
            default it is told from the content.
        lava_reward: what the step into a lava cell pays. The other arguments are `open_grid`'s.
    """
    check_scalar("lava_reward", lava_reward)
    parsed = parse_map(Path(path), format)
    if isinstance(parsed, graphs.ParsedGraph):
        with naming(path):
            if (moves, slip) != (4, "others"):
                raise ValueError("moves and slip don't apply to a graph")
            return graphs.graph_domain(parsed.edges, success, step_reward, goal_reward)
    layout = Layout(
        free=parsed.kinds != formats.WALL,
        starts=parsed.kinds == formats.START,
        goals=parsed.kinds == formats.GOAL,
        entry_rewards=np.where(parsed.kinds == formats.LAVA, lava_reward, np.nan),
        bonuses=np.nan_to_num(parsed.rewards),
        holes=parsed.kinds == formats.HOLE,
        cuts_corners=parsed.format != "movingai",
    )
    return grid_domain(layout, success, moves, slip, step_reward, goal_reward)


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


def parse_map(path: Path, format: str = "auto") -> ParsedMap | graphs.ParsedGraph:
    """Reads and checks a map. An error names the file, the line and the column."""
    name, known = plain_name(format or "auto"), [*formats.FORMATS, *graphs.FORMATS]
    if name != "auto" and name not in known:
        raise unknown("format", format, known)
    if name == "auto" and path.suffix.lower() not in graphs.SUFFIXES:
        refuse_foreign(path, expected="GraphML")
    text = read_text(path, MAX_BYTES)
    with naming(path):
        return _parse(text, name, path.suffix.lower())


def _parse(text: str, given: str, suffix: str) -> ParsedMap | graphs.ParsedGraph:
    if not re.search(r"[^\s,;]", text):
        raise ValueError("line 1, column 1: the file is empty, so the map has no free cell")
    if text.count("\n") > 2 * MAX_CELLS:
        raise ValueError(f"it has more lines than the limit of {MAX_CELLS:,} cells allows")
    lines = [formats.Line(*numbered) for numbered in enumerate(text.split("\n"), 1)]
    name = graphs.SUFFIXES.get(suffix) or _guess(text, lines) if given == "auto" else given
    if name in formats.FORMATS:
        grid = _grid(text, lines, name)
        if (grid.kinds == formats.WALL).all():
            first, last = grid.rows[0].place(0), grid.rows[-1].place(grid.kinds.shape[1] - 1)
            raise ValueError(f"{first} to {last}: all is wall, so the map has no free cell")
        if (given, name) == ("auto", "matrix"):
            _check_one_meaning(grid, lines)
        return grid
    if name == "adjacency":
        ones = _grid(text, lines, "matrix").kinds == formats.WALL
        if len(ones) != ones.shape[1]:
            raise ValueError(f"an adjacency matrix is square, not {len(ones)} × {ones.shape[1]}")
        edges = sparse.csr_array(ones)
    elif name == "graphml":
        edges = graphs.graphml_edges(text)
    else:
        edges = graphs.listed_edges(lines, name == "directed-edges", named=given != "auto")
    return graphs.ParsedGraph(text=text, format=name, edges=edges)


def _guess(text: str, lines: list[formats.Line]) -> str:
    if "<graphml" in text[:10_000]:
        return "graphml"
    if graphs.is_edge_list(lines):
        with contextlib.suppress(ValueError):
            if (name := formats.guess_format(lines)) in ("frozen-lake", "donjon"):
                return name
        return "edges"
    return formats.guess_format(lines)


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
    choices = 'name the format: "matrix" for a maze, or "adjacency" for a graph'
    loops, symmetric = ones.diagonal(), (ones == ones.T).all()
    if not (ones | ones.T).any(axis=1).all():
        return
    if symmetric and not loops.any():
        raise ValueError(f"it may be a maze or a graph's adjacency matrix; {choices}")
    if len(ones) > 2 and (not loops.any() or (symmetric and loops.all())):
        problem = "the file is read as a maze, but may be a graph's adjacency matrix"
        warnings.warn(f"{problem}; {choices}", stacklevel=5)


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
    if height * width > MAX_CELLS:
        raise ValueError(
            f"line {line.number}: a map of {height:,} × {width:,} cells is past the limit of "
            f"{MAX_CELLS:,}"
        )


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
