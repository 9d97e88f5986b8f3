"""A measure over two swept parameters, as a heat map."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from jaxopts.plots import style
from jaxopts.plots.style import PLAIN, canvas, colour_bar, figure_of, footnote, name_axes
from jaxopts.results import selection
from jaxopts.results.runs import Data, summarised
from jaxopts.results.selection import Only
from jaxopts.results.summary import Summary
from jaxopts.results.wording import (
    capital,
    label,
    parameter_words,
    value_words,
    why_no_mean,
    wrapped,
)

_MAX_PANELS, _MAX_WRITTEN = 12, 7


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
            image = _panel(axes, summary, cells[key], (x, y), scale)
            heading = label(summary, min(cells[key].values()), [name for name, _ in key[1]])
            across, up = (capital(parameter_words(name)) for name in (x, y))
            leftmost = bool(axes.get_position().x0 == panels[0].get_position().x0)
            name_axes(axes, wrapped(heading, 30), across, up if leftmost else "")
        colour_bar(image, panels, capital(summary.words))
        tuned = sum(map(len, cells.values())) < len(named)
        how = f": in each cell, the one with the {selection.superlative(summary)}" if tuned else ""
        footnote(panels, selection.showing(summary, len(shown), how), why_no_mean(summary, shown))
    return figure_of(panels[0])


def _panel(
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
