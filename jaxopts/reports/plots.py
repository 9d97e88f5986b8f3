"""The figures of a sweep. Bands and bars are 95% intervals."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxopts.analysis.summary import Summary
from jaxopts.reports.style import BAND, BARS, NUMBERS, line_style, logarithmic, number, wrapped

MAX_LINES = 10
_MAX_BARS = 20
_MAX_TICKS = 10
_SCHEDULE, _TERM = re.compile(r"\w+\(\w+=.*\)"), re.compile(r"^\w+|\w+=(?:\{.*?\}|[^,)]*)")


def label(summary: Summary, number: int, names: Sequence[str] | None = None) -> str:
    """What tells a configuration from the others, by the named or else all swept parameters."""
    swept, config = summary.swept, summary.configs[number]
    words = [
        getattr(config, kind)
        for kind in ("domain", *["agent"] * (not config.method))
        if len(summary.labels[kind]) > 1
    ]
    short = [name.rpartition(".")[2] for name in swept]
    values = [
        f"{brief if short.count(brief) == 1 else name}="
        + _plain(config.parameters[name], summary, name)
        for name, brief in zip(swept, short, strict=True)
        if name in config.parameters and (names is None or name in names)
    ]
    return ", ".join([*words, config.method or config.options, *values])


def leaders(summary: Summary) -> list[int]:
    """The configurations with runs: the best of each family, and then the rest."""
    return [*dict.fromkeys([*summary.bests(), *summary.ranked()])]


def learning_curves(summary: Summary) -> Figure:
    """Cumulative reward against steps."""
    figure, axes = _axes(summary, "Steps", "Cumulative reward")
    steps = np.append(0, summary.dataset.step)
    lines = []
    for index, config in enumerate(sorted(leaders(summary)[:MAX_LINES])):
        curve, style = summary.curve(config), line_style(index)
        mean, margin = np.append(0, curve.mean), np.append(0, curve.margin)
        axes.fill_between(steps, mean - margin, mean + margin, color=style["color"], **BAND)
        lines += axes.plot(steps, mean, label=label(summary, config), **style)
    axes.set_xlim(0, steps[-1])
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(NUMBERS)
    _legend(axes, lines)
    return figure


def score_against(summary: Summary, name: str) -> Figure:
    """Total reward against one parameter. Configurations without it are level lines."""
    figure, axes = _axes(summary, name, "Total reward")
    configs, scores = summary.configs, summary.scores
    others = [other for other in summary.swept if other != name]
    values = [*dict.fromkeys(c.parameters[name] for c in configs if name in c.parameters)]
    place = _scale(axes, values, [_plain(value, summary, name) for value in values])
    lines: list[Any] = []
    for index, members in enumerate(_series(summary, others)):
        first, style = configs[members[0]], line_style(index)
        text = label(summary, members[0], others)
        if name not in first.parameters and name.startswith("domain."):
            continue  # another domain is no baseline
        if name not in first.parameters:
            mean, margin = scores[members[0]].mean, np.nan_to_num(scores[members[0]].margin)
            axes.axhspan(float(mean - margin), float(mean + margin), color=style["color"], **BAND)
            lines.append(axes.axhline(float(mean), label=text, color=style["color"], dashes=(6, 3)))
            continue
        points = sorted(
            (place[configs[n].parameters[name]], scores[n].mean, scores[n].margin) for n in members
        )
        x, mean, margin = np.array(points, float).T
        if len(x) > 3 * _MAX_TICKS:
            axes.fill_between(x, mean - margin, mean + margin, color=style["color"], **BAND)
            lines += axes.plot(x, mean, label=text, **style)
        else:
            lines.append(axes.errorbar(x, mean, margin, label=text, **BARS, **style))
    _legend(axes, lines)
    return figure


def differences(summary: Summary, baseline: int) -> Figure:
    """Each configuration's total reward less the baseline's, paired run by run."""
    others = [n for n in leaders(summary) if n != baseline]
    shown = sorted([n for n in others if summary.are_paired(n, baseline)][: _MAX_BARS - 1])
    gaps = [summary.difference(config, baseline) for config in shown]
    figure = Figure(figsize=(6.5, 1.2 + 0.3 * len(shown)))
    axes = figure.subplots()
    axes.axvline(0, color="0.6", linewidth=0.8)
    means, margins = [float(gap.mean) for gap in gaps], [float(gap.margin) for gap in gaps]
    axes.errorbar(means, range(len(shown)), xerr=margins, fmt="o", markersize=4, capsize=2, c="k")
    axes.set_yticks(range(len(shown)), [wrapped(label(summary, n), 48) for n in shown])
    axes.set_ylim(len(shown) - 0.5, -0.5)
    figure.supxlabel(wrapped(f"Gain in total reward over {label(summary, baseline)}", 90), size=9)
    axes.set_title(_title(summary, summary.configs[baseline].domain))
    axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.xaxis.set_major_formatter(NUMBERS)
    return figure


def _plain(value: Any, summary: Summary, name: str) -> str:
    """A parameter's value. Of a schedule it keeps only what tells it from the sweep's others."""
    if not (isinstance(value, str) and _SCHEDULE.fullmatch(value)):
        return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    texts = filter(_SCHEDULE.fullmatch, np.unique(summary.dataset[name].values).tolist())
    shared = set.intersection(*(set(_TERM.findall(text)) for text in texts))
    function, *arguments = _TERM.findall(value)
    differing = ", ".join(argument for argument in arguments if argument not in shared)
    return f"{function.removesuffix('_schedule')} ({differing})".removesuffix(" ()")


def _series(summary: Summary, others: Sequence[str]) -> list[list[int]]:
    """The configurations that agree on `others`: all such lines if few, else the best ones."""
    lines: dict[tuple[Any, ...], list[int]] = {}
    for number_ in np.flatnonzero(summary.runs).tolist():
        config = summary.configs[number_]
        lines.setdefault((config.family, *map(config.parameters.get, others)), []).append(number_)
    if len(lines) <= MAX_LINES:
        return list(lines.values())
    bests = set(summary.bests()[:MAX_LINES])
    return [members for members in lines.values() if bests.intersection(members)]


def _scale(axes: Axes, values: list[Any], texts: list[str]) -> dict[Any, float]:
    """Sets up the x axis for a parameter's values, and returns the position of each."""
    if any(isinstance(value, str | bool) for value in values):
        axes.set_xticks(range(len(values)), [wrapped(text, 20) for text in texts])
        axes.set_xlim(-0.5, len(values) - 0.5)
        return {value: place for place, value in enumerate(values)}
    ordered = np.sort(values)
    spans_decades = ordered[0] > 0 and ordered[-1] >= 30 * ordered[0]
    if spans_decades and np.median(ordered) < 0.25 * ordered[-1]:
        logarithmic(axes, "x", ordered[0], ordered[-1])
        ordered = np.log(ordered)
    if len(values) <= _MAX_TICKS and (np.diff(ordered) >= np.ptp(ordered) / 12).all():
        axes.set_xticks(values, [number(value) for value in values])
    return {value: value for value in values}


def _title(summary: Summary, domain: str = "") -> str:
    done = f" (unfinished: {summary.runs.sum():,} of {summary.wanted:,} runs)"
    return wrapped(domain or summary.title, 60) + ("" if summary.complete else done)


def _axes(summary: Summary, x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(6.5, 3.3))
    axes = figure.subplots()
    axes.set(xlabel=x, ylabel=y, title=_title(summary))
    axes.yaxis.set_major_formatter(NUMBERS)
    axes.grid(axis="y", color="0.92", linewidth=0.6)
    axes.set_axisbelow(True)
    return figure, axes


def _legend(axes: Axes, lines: Sequence[Any]) -> None:
    legend = axes.legend(lines, ["?"] * len(lines), loc="center left", bbox_to_anchor=(1.04, 0.5))
    # Set afterwards, since a legend skips labels that begin with an underscore.
    for text, line in zip(legend.get_texts(), lines, strict=True):
        text.set_text(wrapped(line.get_label()))
