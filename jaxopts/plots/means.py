"""The figures of a measure. Bands and bars are 95% intervals."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxopts.plots import style
from jaxopts.plots.comparison import Series, draw_bars, draw_series, name_rows
from jaxopts.plots.style import (
    BAND,
    NUMBERS,
    PLAIN,
    Labelled,
    canvas,
    colour_bar,
    figure_of,
    footnote,
    name_axes,
)
from jaxopts.results import selection, wording
from jaxopts.results.curves import mean_curve, own_axis
from jaxopts.results.measures import TOTAL
from jaxopts.results.runs import Data, summarised
from jaxopts.results.selection import Only, select
from jaxopts.results.statistics import Estimate
from jaxopts.results.summary import Summary
from jaxopts.results.wording import (
    baseline_words,
    capital,
    label,
    parameter_words,
    title,
    value_words,
    why_no_mean,
    wrapped,
)

MAX_ROWS = 40

_MAX_LINES, _MAX_TICKS = 12, 10
_FEW_LINES = 4
_SIZE = (5.7, 2.7)
_CUT = "A curve stops at the last episode that all of its runs finished."
_STOPPED = "A run stays level once it has used up its episodes."

_MAX_PANELS, _MAX_WRITTEN = 12, 7


def curves(
    data: Data,
    measure: str = TOTAL,
    *,
    against: str | None = None,
    only: Only = None,
    best: bool | None = None,
    by: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draws mean learning curves with their 95% intervals.

    Args:
        data: a sweep's Dataset, a run or a batch of runs, or a dict from labels to batches.
        measure: "total_reward", or anything that was recorded at each point or episode.
        against: "steps" or "episodes". By default, whichever the measure was recorded against.
        only: the configurations to show, such as "small-world, r=2", or a list of such names.
        best: whether to show only the best of each method. By default, if there are more than 6.
        by: the measure that says which is best, if it is not `measure`.
        ax: the axes to draw in. By default, those of a new figure.
    """
    summary = summarised(data, measure)
    against = against or own_axis(summary) or "steps"
    ranking = summary.of(by if measure == TOTAL else by or measure)
    shown, note = select(ranking, only, best, _MAX_LINES)
    found = [mean_curve(summary, number, against) for number in shown]
    stopped = False
    if against == own_axis(summary) == "steps" and "steps" in summary.dataset:
        taken = summary.dataset.steps.values[shown][summary.done[shown]]
        stopped = bool(taken.min() < found[0].x[-1])
        count = int(np.searchsorted(found[0].x, taken.max())) + 1  # no run changes after this
        found = [curve.first(count) for curve in found]
    with canvas(ax, _SIZE) as (axes,):
        lines, looks = [], style.line_styles(_colours_of(summary, shown))
        for number, (x, y, _), look in zip(shown, found, looks, strict=True):
            axes.fill_between(x, y.mean - y.margin, y.mean + y.margin, color=look["color"], **BAND)
            look["marker"] = look["marker"] if np.isfinite(y.mean).sum() == 1 else ""
            lines += axes.plot(x, y.mean, label=label(summary, number), **look)
        words = "cumulative reward" if measure == TOTAL else summary.meaning.words
        axes.set_xmargin(0)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=True))
        axes.xaxis.set_major_formatter(NUMBERS)
        _finish(axes, lines, title(summary, shown), against, words)
        y = Estimate(*map(np.concatenate, zip(*(curve.y for curve in found), strict=True)))
        if measure == "episode_length":
            _spread(axes, y)
        cut = _CUT if any(curve.cut for curve in found) else ""
        footnote([axes], note, cut, _why_gaps(summary, shown, y), _STOPPED if stopped else "")
    return figure_of(axes)


def scores(
    data: Data,
    measure: str | None = None,
    *,
    against: str | None = None,
    only: Only = None,
    best: bool | None = None,
    by: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draws a measure's means with their 95% intervals.

    With a parameter as `against`, such as "alpha", they form lines, and configurations that lack
    the parameter are level lines. Without one, each has a row. The default measure is the total
    reward, or the episodes finished if every step pays the same. The other arguments are those of
    `curves`.
    """
    summary = summarised(data, measure)
    ranking, words = summary.of(by or measure), summary.words
    if against is None:
        shown, note = select(ranking, only, best, MAX_ROWS)
        means = {number: summary.scores[number] for number in shown}
        return figure_of(_rows(summary, means, words, [note, why_no_mean(summary, shown)], ax))
    name = selection.parameter(summary, against)
    others = [other for other in summary.swept if other != name]
    groups, note = _lines(ranking, name, only, best)
    shown, configs = [number for group in groups for number in group], summary.configs
    with canvas(ax, _SIZE) as (axes,):
        values = [configs[n].parameters[name] for n in shown if name in configs[n].parameters]
        place = _scale(axes, {value: value_words(summary, name, value) for value in values})
        series = []
        for group in groups:
            points = sorted((place.get(configs[n].parameters.get(name), 0), n) for n in group)
            x = [at for at, _ in points] if name in configs[group[0]].parameters else None
            y = [summary.scores[number] for _, number in points]
            series.append(Series(label(summary, group[0], others), x, y))
        looks = style.line_styles(_colours_of(summary, [group[0] for group in groups]))
        lines = draw_series(axes, series, looks, "x" if axes.get_xscale() == "log" else "")
        _finish(axes, lines, title(summary, shown), parameter_words(name), words)
        footnote([axes], note, why_no_mean(summary, shown))
    return figure_of(axes)


def differences(
    data: Data,
    measure: str | None = None,
    *,
    baseline: str | int | None = None,
    only: Only = None,
    best: bool | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draws each configuration's measure less a baseline's, paired by task and seed.

    `baseline` is named as in `only`; if it names several configurations, the best of them serves.
    By default it is the first shown that has a mean. The other arguments are those of `scores`.
    """
    summary = summarised(data, measure)
    shown, note = select(summary, only, best, MAX_ROWS)
    pairs = selection.baselines(summary, shown, baseline)
    if not pairs:
        raise ValueError("no other configuration has the same states and goals as the baseline")
    if alone := len(set(shown) - {*pairs, *pairs.values()}):
        note += f" {alone} with no baseline on the same tasks are left out."
    gaps = {number: summary.difference(number, base) for number, base in pairs.items()}
    words = f"difference in {summary.words} from {baseline_words(summary, pairs)}"
    notes = [note.strip(), why_no_mean(summary, [*pairs, *pairs.values()])]
    axes = _rows(summary, gaps, words, notes, ax)
    axes.axvline(0, color="0.6", linewidth=0.8, zorder=0)
    return figure_of(axes)


def _colours_of(summary: Summary, shown: Sequence[int]) -> list[str]:
    """Each configuration's colour, which is its method's.

    Methods are counted in the spec, so that a Dataset that was cut down keeps its colours.
    """
    agents, options, pairs = (
        [each.get("label") for each in summary.spec.get(key, ())]
        for key in ("agent", "options", "method")
    )
    own = [config.method or (config.agent, config.options) for config in summary.configs]
    methods = pairs or [(agent, each) for agent in agents for each in options]
    plain = (agents[0], "none") if agents else "none"
    hues = style.colours([*methods, *own], plain)
    return [hues[own[number]] for number in shown]


def _why_gaps(summary: Summary, shown: Sequence[int], y: Estimate) -> str:
    if summary.stranded[[*shown]].any():
        return why_no_mean(summary, shown)
    return "A curve has a gap where some run has no finite value." if np.isnan(y.mean).any() else ""


def _rows(
    summary: Summary, values: Mapping[int, Estimate], words: str, notes: list[str], ax: Axes | None
) -> Axes:
    """A named row for each configuration's estimate."""
    shown = [*values]
    with canvas(ax, (_SIZE[0], 0.6 + 0.28 * len(shown))) as (axes,):
        for row, (number, colour) in enumerate(
            zip(shown, _colours_of(summary, shown), strict=True)
        ):
            draw_bars(axes, [row], [values[number]], colour)
            if np.isnan(values[number].mean):
                where = axes.get_yaxis_transform()
                axes.text(0.02, row, "no mean", transform=where, va="center", color="0.4", size=8)
        name_rows(axes, [label(summary, number) for number in shown])
        name_axes(axes, title(summary, shown), wrapped(capital(words), 48))
        if all(np.isnan(each.mean) for each in values.values()):
            axes.set_xticks([])
        footnote([axes], *notes)
    return axes


def _lines(
    summary: Summary, name: str, only: Only, best: bool | None
) -> tuple[list[list[int]], str]:
    """The configurations that differ only in one parameter, line by line, and which they are."""
    configs, named = summary.configs, selection.candidates(summary, only)
    if not any(name in configs[n].parameters for n in named):
        raise ValueError(f"none of the chosen configurations has the parameter {name}")
    if name.startswith("domain."):  # another domain is no baseline
        named = [n for n in named if name in configs[n].parameters]
    others = [other for other in summary.swept if other != name]
    lines: dict[Hashable, list[int]] = {}
    for number in selection.leaders(summary, named):
        key = configs[number].family, *map(configs[number].parameters.get, others)
        lines.setdefault(key, []).append(number)
    kept, how = [*lines.values()], ""
    crowded = len(named) > selection.FEW and len(kept) > _FEW_LINES
    if crowded if best is None else best:
        firsts: dict[Hashable, list[int]] = {}
        for line in kept:
            config = configs[line[0]]
            setting = [item for item in config.setting[1:] if item[0] != name]
            firsts.setdefault((config.family, *setting), line)
        kept = [*firsts.values()]
    if len(kept := kept[:_MAX_LINES]) < len(lines):
        how = f": other parameters are held where they give the {selection.superlative(summary)}"
    by_first = {min(line): line for line in kept}
    kept = [by_first[first] for first in selection.in_order(summary, by_first)]
    return kept, selection.showing(summary, sum(map(len, kept)), how)


def _scale(axes: Axes, texts: Mapping[Any, str]) -> dict[Any, float]:
    """Sets up the x axis for a parameter's values, and returns the position of each."""
    values = [*texts]
    if len(values) > 1 and not any(isinstance(value, str | bool) for value in values):
        values = sorted(values)
        places = np.array(values, float)
        spans_decades = places[0] > 0 and places[-1] >= 30 * places[0]
        log = spans_decades and np.median(places) < 0.25 * places[-1]
        places = np.log(places) if log else places
        well_spaced = (np.diff(places) >= np.ptp(places) / 12).all()
        if well_spaced or len(values) > _MAX_TICKS:
            if log:
                style.logarithmic(axes, "x", values[0], values[-1])
            if len(values) <= _MAX_TICKS:
                axes.set_xticks(values, [wording.number(value) for value in values])
            return {value: value for value in values}
    axes.set_xticks(range(len(values)), [wrapped(texts[v], 20) for v in values], **PLAIN)
    axes.set_xlim(-0.5, len(values) - 0.5)
    return {value: place for place, value in enumerate(values)}


def _spread(axes: Axes, y: Estimate) -> None:
    """Gives values that span a decade a logarithmic axis, unless their bands often reach 0."""
    low, high = np.fmin.reduce(y.mean, initial=np.inf), np.fmax.reduce(y.mean, initial=0)
    if high > 10 * low and np.mean(y.margin >= y.mean) < 0.02:
        style.logarithmic(axes, "y", low, high)
        axes.set_ylim(0.7 * low, 1.5 * high)


def _finish(axes: Axes, lines: Sequence[Labelled], heading: str, x: str, y: str) -> None:
    name_axes(axes, heading, capital(x), capital(y))
    axes.yaxis.set_major_formatter(NUMBERS)
    axes.grid(axis="y", color="0.92", linewidth=0.6)
    axes.set_axisbelow(True)
    if not any(np.isfinite(np.asarray(line.get_ydata(), float)).any() for line in axes.lines):
        axes.text(0.5, 0.5, "no mean", transform=axes.transAxes, ha="center", color="0.4")
        axes.set(xticks=[], yticks=[])
    if len(lines) > 1 or not str(lines[0].get_label()).startswith("_child"):
        style.legend(axes, lines)


def heat_map(
    data: Data,
    measure: str | None = None,
    *,
    x: str,
    y: str,
    only: Only = None,
    ax: Axes | None = None,
) -> Figure:
    """Draws a measure's mean over the parameters `x` and `y`, with a panel for each method.

    Where a method has further parameters, each cell shows its best configuration. The other
    arguments are those of `curves`.
    """
    summary = summarised(data, measure)
    x, y = (selection.parameter(summary, name) for name in (x, y))
    if x == y:
        raise ValueError(f"a heat map needs two different parameters, not {x} twice")
    configs, cells = summary.configs, dict[tuple, dict[tuple, int]]()
    named = [n for n in selection.candidates(summary, only) if {x, y} <= {*configs[n].parameters}]
    if not named:
        raise ValueError(f"none of the chosen configurations has both {x} and {y}")
    for number in summary.ranked(named):
        own = configs[number].parameters
        setting = tuple(item for item in configs[number].setting[1:] if item[0] not in (x, y))
        cells.setdefault((configs[number].family, setting), {}).setdefault((own[x], own[y]), number)
    keys = sorted([*cells][:_MAX_PANELS], key=lambda key: min(cells[key].values()))
    shown = [number for key in keys for number in cells[key].values()]
    means = np.array([summary.scores[number].mean for number in shown])
    finite = means[np.isfinite(means)]
    scale = Normalize(finite.min(), finite.max()) if len(finite) else Normalize(0, 1)
    with canvas(ax, (3.6, 2.6) if len(keys) == 1 else (2.4, 2.1), len(keys)) as panels:
        for axes, key in zip(panels, keys, strict=True):
            image = _heat_panel(axes, summary, cells[key], (x, y), scale)
            heading = label(summary, min(cells[key].values()), [name for name, _ in key[1]])
            across, up = (capital(parameter_words(name)) for name in (x, y))
            leftmost = bool(axes.get_position().x0 == panels[0].get_position().x0)
            name_axes(axes, wrapped(heading, 30), across, up if leftmost else "")
        colour_bar(image, panels, capital(summary.words))
        tuned = sum(map(len, cells.values())) < len(named)
        how = f": in each cell, the one with the {selection.superlative(summary)}" if tuned else ""
        footnote(panels, selection.showing(summary, len(shown), how), why_no_mean(summary, shown))
    return figure_of(panels[0])


def _heat_panel(
    axes: Axes, summary: Summary, cells: dict[tuple, int], names: tuple[str, str], scale: Normalize
) -> ScalarMappable:
    xs, ys = (sorted(set(values)) for values in zip(*cells, strict=True))
    means = np.full((len(ys), len(xs)), np.nan)
    for (x, y), number in cells.items():
        means[ys.index(y), xs.index(x)] = summary.scores[number].mean
    for axis, name, values in zip((axes.xaxis, axes.yaxis), names, (xs, ys), strict=True):
        places = range(0, len(values), -(-len(values) // _MAX_WRITTEN))
        texts = [wrapped(value_words(summary, name, values[at]), 14) for at in places]
        axis.set_ticks(places, texts, **PLAIN)
    lower_is_better = summary.meaning.better == "lower"  # the best is always the brightest
    if max(means.shape) <= _MAX_WRITTEN:
        for row, column in np.argwhere(np.isfinite(means)):
            mean = means[row, column]
            ink = "black" if (scale(mean) > 0.5) != lower_is_better else "white"
            text = style.NUMBERS(mean if abs(mean) >= 1000 else float(f"{mean:.3g}"))
            size = min(7.5, 22 / len(xs) * axes.bbox.width / axes.figure.dpi / 1.8)
            axes.text(column, row, text, ha="center", va="center", color=ink, size=size)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    shades = "viridis_r" if lower_is_better else "viridis"
    return axes.imshow(means, shades, scale, aspect="auto", origin="lower")
