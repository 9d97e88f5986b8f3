"""Writes the tables, the figures and the page of a result folder."""

import base64
import importlib.resources
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.figure import Figure

from jaxopts.analysis.statistics import holm
from jaxopts.analysis.summary import Row, Summary, paired_test
from jaxopts.core.files import write_atomically, write_csv
from jaxopts.reports import plots
from jaxopts.reports.style import number, save, styled
from jaxopts.sweeps import store
from jaxopts.sweeps.dataset import as_dataset

PAGE = "report.html"

_MAX_ALL_PAIRS = 20
_MAX_PAGE_ROWS = 200


def sweep_folders(folder: Path) -> list[Path]:
    """The folder itself, or else the sweeps directly inside it, as in a study."""
    inside = [path for path in sorted(folder.glob("*")) if store.holds_sweep(path)]
    return inside if inside and not store.holds_sweep(folder) else [folder]


def write_report(folder: Path) -> Summary:
    """Reports on the finished runs of a sweep, in its own folder."""
    summary = Summary(as_dataset(store.scan(folder)))
    if not summary.runs.any():
        raise ValueError(f"{folder} has no finished runs yet")
    write_csv(folder / store.TABLE, summary.rows)
    comparisons = _comparisons(summary)
    if comparisons:
        write_csv(folder / "differences.csv", comparisons)
    figures = []
    with styled():
        for stem, caption, figure in _figures(summary):
            save(figure, folder / f"{stem}.png", folder / f"{stem}.pdf")
            picture = base64.b64encode((folder / f"{stem}.png").read_bytes()).decode()
            figures.append({"caption": caption, "png": picture})
    write_atomically(folder / PAGE, _page(summary, comparisons, figures).encode())
    return summary


def _comparisons(summary: Summary) -> list[Row]:
    """Paired t-tests of configurations with the same tasks; if there are many, with the first."""
    started, firsts = np.flatnonzero(summary.runs).tolist(), list[int]()
    if len(started) <= _MAX_ALL_PAIRS:
        pairs = [pair for pair in itertools.combinations(started, 2) if summary.are_paired(*pair)]
    else:
        pairs = []
        for config in started:
            paired = [(first, config) for first in firsts if summary.are_paired(first, config)]
            pairs += paired[:1]
            firsts += [config] * (not paired)
    rows = [
        {"config": plots.label(summary, config), "baseline": plots.label(summary, baseline)}
        | {"pairs": summary.pairs(config, baseline)}
        | paired_test(summary.difference(config, baseline))
        for baseline, config in pairs
        if summary.pairs(config, baseline)
    ]
    adjusted = holm(np.array([row["p"] for row in rows], float))
    return [row | {"p_holm": float(p)} for row, p in zip(rows, adjusted, strict=True)]


def _figures(summary: Summary) -> Iterator[tuple[str, str, Figure]]:
    """Each figure with its file's stem and its caption."""
    started = np.flatnonzero(summary.runs)
    many = len(started) > plots.MAX_LINES
    which = " The best configurations are shown, each kind's best first." if many else ""
    yield "curves", f"Learning curves.{which}", plots.learning_curves(summary)
    for name in summary.swept:
        held = " Where lines are many, other parameters are held at their best." if many else ""
        stem = "score-" + re.sub(r"[^\w.]", "_", name)
        yield stem, f"Total reward against {name}.{held}", plots.score_against(summary, name)
    if any(summary.are_paired(started[0], other) for other in started[1:]):
        caption = "Differences from the first configuration, paired by task and seed."
        yield "differences", caption, plots.differences(summary, int(started[0]))


def _page(summary: Summary, comparisons: list[Row], figures: list[dict[str, str]]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["number"] = number
    template = importlib.resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return environment.from_string(template).render(
        summary=summary,
        done=int(summary.runs.sum()),
        total=summary.wanted,
        scores=summary.rows,
        comparisons=comparisons,
        most_rows=_MAX_PAGE_ROWS,
        figures=figures,
        spec=json.dumps(summary.spec, indent=2, ensure_ascii=False),
        versions=json.loads(summary.dataset.attrs["versions"]),
    )
