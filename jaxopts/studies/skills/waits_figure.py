"""The figure of how long runs wait for an event."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from jaxopts.plots.style import canvas, colours, figure_of, legend, logarithmic, name_axes


def shares_finished(cases: Mapping[str, tuple[np.ndarray, int]], title: str, unit: str) -> Figure:
    """For each case's times [runs] and their limit, the share of runs that are done by each time.

    A run that never was has the time NaN.
    """
    hues, lines = colours(cases), []
    first = min(np.nanmin(np.append(times, limit)) for times, limit in cases.values())
    with canvas(None, (6.2, 2.8)) as (axes,):
        for label, (times, limit) in cases.items():
            ends = np.concatenate([[first], np.sort(times[~np.isnan(times)]), [limit]])
            shares = 100 * np.minimum(np.arange(len(ends)), len(ends) - 2) / len(times)
            lines += axes.step(ends, shares, where="post", color=hues[label], label=label)
        logarithmic(axes, "x", first, max(limit for _, limit in cases.values()))
        name_axes(axes, title, unit, "Runs that are done, %")
        legend(axes, lines)
    return figure_of(axes)
