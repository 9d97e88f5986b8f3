"""Writes the tables, the figures and the page of a result folder."""

import base64
import importlib.resources
import itertools
import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.figure import Figure

from jaxopts.core.files import write_atomically, write_csv
from jaxopts.domains.domain import Domain
from jaxopts.plots import maps
from jaxopts.plots import means as plots
from jaxopts.plots.style import Keywords, save, styled
from jaxopts.reports import latex
from jaxopts.results.curves import own_axis
from jaxopts.results.measures import TOTAL
from jaxopts.results.runs import with_record
from jaxopts.results.selection import Only, baselines, candidates, select
from jaxopts.results.statistics import holm
from jaxopts.results.summary import Row, Summary, paired_test
from jaxopts.results.wording import capital, label, number, parameter_words, why_no_mean
from jaxopts.sweeps.plan.experiment import Experiment
from jaxopts.sweeps.plan.inputs import open_world
from jaxopts.sweeps.spec.calls import DomainFile
from jaxopts.sweeps.spec.names import DOMAINS
from jaxopts.sweeps.store import folder as store
from jaxopts.sweeps.store.dataset import as_dataset

PAGE = "report.html"

_MAX_ALL_PAIRS = 20
_MAX_PAGE_ROWS = 200
_MAX_HEAT_MAPS = 3

_Captioned = tuple[str, str, Figure]
"""A figure after its file's stem and its caption."""


def sweep_folders(folder: Path) -> list[Path]:
    """The folder itself, or else the sweeps directly inside it, as in a study."""
    inside = [path for path in sorted(folder.glob("*")) if store.holds_sweep(path)]
    return inside if inside and not store.holds_sweep(folder) else [folder]


def write_report(
    folder: Path,
    measure: str | None = None,
    only: Only = None,
    baseline: str | None = None,
    best: bool | None = None,
) -> Summary:
    """Reports on the finished runs of a sweep in its own folder, and returns their summary.

    The other arguments are those of the figures.
    """
    contents = store.scan(folder)
    summary = Summary(as_dataset(contents)).of(measure)
    if not summary.runs.any():
        raise ValueError(f"{folder} has no finished runs yet")
    selection = select(summary, only, best)
    bases = baselines(summary, selection.numbers, baseline)
    if baseline is not None and not bases:
        raise ValueError(f'nothing that is shown has the same states and goals as "{baseline}"')
    write_csv(folder / store.TABLE, summary.rows)
    suffix = _suffix(summary)
    tex = latex.table(summary, selection, bases)
    write_atomically(folder / f"table{suffix}.tex", tex.encode())
    tested = sorted(select(summary, only, bool(best)).numbers)
    comparisons = _comparisons(summary, tested, baseline)
    if comparisons:
        write_csv(folder / f"differences{suffix}.csv", comparisons)
    figures, choice = [], {"only": only, "best": best}
    named = candidates(summary, only)
    captioned = itertools.chain(
        _measures(summary, choice),
        _parameters(summary, named, choice),
        _differences(summary, baseline, choice),
        _maps(summary, contents.experiment, named, best),
    )
    with styled():
        for stem, caption, figure in captioned:
            save(figure, folder / f"{stem}.png", folder / f"{stem}.pdf")
            picture = base64.b64encode((folder / f"{stem}.png").read_bytes()).decode()
            figures.append({"caption": caption, "png": picture})
    write_atomically(folder / PAGE, _page(summary, comparisons, figures).encode())
    return summary


def _comparisons(summary: Summary, tested: list[int], baseline: str | None) -> list[Row]:
    """Paired t-tests with a baseline, or of all pairs with the same tasks if they are few."""
    if baseline is None and len(tested) <= _MAX_ALL_PAIRS:
        pairs = [pair for pair in itertools.combinations(tested, 2) if summary.are_paired(*pair)]
    else:
        pairs = [(base, config) for config, base in baselines(summary, tested, baseline).items()]
    rows = [
        {"config": label(summary, config, symbols=False)}
        | {"baseline": label(summary, base, symbols=False), "pairs": summary.pairs(config, base)}
        | paired_test(summary.difference(config, base))
        for base, config in pairs
        if summary.pairs(config, base)
    ]
    adjusted = holm(np.array([row["p"] for row in rows], float))
    return [row | {"p_holm": float(p)} for row, p in zip(rows, adjusted, strict=True)]


def _measures(summary: Summary, choice: Keywords) -> Iterator[_Captioned]:
    """A figure of each measure, all with the configurations that the report's measure chose."""
    for name in dict.fromkeys([summary.measure, *summary.reported]):
        stem, draw = (
            ("curves", plots.curves) if own_axis(summary.of(name)) else ("means", plots.scores)
        )
        caption = f"{capital(summary.of(name).meaning.words)}."
        stem = stem if name == TOTAL else f"{stem}-{_safe(name)}"
        yield stem, caption, draw(summary, name, by=summary.measure, **choice)


def _parameters(summary: Summary, named: list[int], choice: Keywords) -> Iterator[_Captioned]:
    """The measure against each parameter that the named configurations vary, and some pairs."""
    measure, words = summary.measure, capital(summary.words)
    owns = [summary.configs[number].parameters for number in named]

    def varied(*names: str) -> bool:
        having = [own for own in owns if own.keys() >= {*names}]
        return all(len({own[name] for own in having}) > 1 for name in names)

    for name in summary.swept:
        if len({own.get(name) for own in owns}) > 1:
            figure = plots.scores(summary, measure, against=name, **choice)
            caption = f"{words} against {parameter_words(name)}."
            yield f"score-{_safe(name)}{_suffix(summary)}", caption, figure
    pairs = [pair for pair in itertools.combinations(summary.swept, 2) if varied(*pair)]
    for x, y in pairs[:_MAX_HEAT_MAPS]:
        figure = plots.heat_map(summary, measure, x=x, y=y, only=choice["only"])
        caption = f"{words} over {parameter_words(x)} and {parameter_words(y)}."
        yield f"heat-{_safe(x)}-{_safe(y)}{_suffix(summary)}", caption, figure


def _differences(summary: Summary, baseline: str | None, choice: Keywords) -> Iterator[_Captioned]:
    if baselines(summary, select(summary, most=plots.MAX_ROWS, **choice).numbers, baseline):
        figure = plots.differences(summary, summary.measure, baseline=baseline, **choice)
        yield f"differences{_suffix(summary)}", "Differences, paired by task and seed.", figure


def _maps(
    summary: Summary, experiment: Experiment, named: list[int], best: bool | None
) -> Iterator[_Captioned]:
    """The recorded visits and values in the first world, if it can be built from the folder."""
    for name in ("visits", "q"):
        having = with_record(summary, name, named)
        if not having or (world := _world(experiment, having[0])) is None:
            continue
        only = [n for n in having if summary.configs[n].world == summary.configs[having[0]].world]
        if name == "visits":
            yield "visits", "Mean visits.", maps.visits(world, summary, only=only, best=best)
            continue
        goals = np.unique(summary.dataset.isel(config=only).goal)
        goals = goals[goals >= 0]
        fixed = len(goals) == 1 and world.goal_sets is None and "transfer" not in summary.spec
        figure = maps.values(world, summary, goal=goals if fixed else None, only=only, best=best)
        yield "values", "Mean values.", figure


def _world(experiment: Experiment, config: int) -> Domain | None:
    """A built-in domain, or that of the sweep's only map. A report runs no code of the user's."""
    call = experiment.configs[config].domain
    if not isinstance(call, DomainFile):
        return open_world(call, Path()) if call.name in DOMAINS else None
    files = sum(isinstance(each, DomainFile) for each in experiment.spec.domain)
    if experiment.map_text is None or files > 1:
        return None
    with tempfile.TemporaryDirectory() as folder:
        name = f"map{Path(call.name).suffix}"
        Path(folder, name).write_text(experiment.map_text, encoding="utf-8")
        return open_world(call.with_(name=name), Path(folder))


def _suffix(summary: Summary) -> str:
    return "" if summary.measure == summary.default else f"-{_safe(summary.measure)}"


def _safe(name: str) -> str:
    return re.sub(r"[^\w.]", "_", name)


def _page(summary: Summary, comparisons: list[Row], figures: list[dict[str, str]]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["number"] = number
    template = importlib.resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return environment.from_string(template).render(
        summary=summary,
        measure=capital(summary.words),
        differences_file=f"differences{_suffix(summary)}.csv",
        done=int(summary.runs.sum()),
        total=summary.wanted,
        scores=summary.rows,
        why_no_mean=why_no_mean(summary, range(len(summary.configs))),
        comparisons=comparisons,
        most_rows=_MAX_PAGE_ROWS,
        figures=figures,
        spec=json.dumps(summary.spec, indent=2, ensure_ascii=False),
        versions=json.loads(summary.dataset.attrs["versions"]),
    )
