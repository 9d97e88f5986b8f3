"""How long runs wait for an event, such as their first reward."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from matplotlib.figure import Figure

from jaxopts.plots.style import canvas, colours, figure_of, legend, logarithmic, name_axes
from jaxopts.results.statistics import Estimate, mean_of, unpaired_difference
from jaxopts.studies.skills.results import Quantity, Result


class Waits(NamedTuple):
    """Each run's wait, `times` [runs], which is NaN if it was still waiting at the `limit`."""

    case: Quantity
    times: np.ndarray
    limit: int

    @property
    def capped(self) -> np.ndarray:
        """[runs] a run that was still waiting counts as the limit."""
        return np.nan_to_num(self.times, nan=self.limit)

    @property
    def result(self) -> Result:
        """The mean of those."""
        unfinished = int(np.isnan(self.times).sum())
        return Result(self.case, mean_of(self.capped), len(self.times), unfinished)


def waited(
    run: Callable[[jax.Array, np.ndarray], jax.Array], keys: jax.Array, budgets: Sequence[int]
) -> np.ndarray:
    """The times that `run(keys, budgets)` gives, with NaN where the last budget isn't enough.

    Most waits are far shorter than the longest, so only the runs that need more get a larger
    budget. They start again with the same keys, and side by side, since a batch's neighbours
    wait for each other.
    """
    times = np.full(len(keys), np.nan)
    for budget in budgets:
        order = np.argsort(~np.isnan(times), kind="stable")
        if (waiting := np.isnan(times[order])).any():
            found = run(keys[order], np.where(waiting, budget, 1).astype(np.int32))
            times[order[waiting]] = np.asarray(found)[waiting]
    return times


def longer_by(first: Waits, second: Waits, factor: float = 1) -> Estimate:
    """`factor` times the first mean, less the second. Their runs are independent."""
    return unpaired_difference(first.result.value, second.result.value, factor)


def shares_finished(cases: Mapping[str, Waits], title: str, unit: str) -> Figure:
    """For each case, the share of runs that are done by each time."""
    hues, lines = colours(cases), []
    first = min(np.nanmin(np.append(waits.times, waits.limit)) for waits in cases.values())
    with canvas(None, (6.2, 2.8)) as (axes,):
        for label, (_, times, limit) in cases.items():
            ends = np.concatenate([[first], np.sort(times[~np.isnan(times)]), [limit]])
            shares = 100 * np.minimum(np.arange(len(ends)), len(ends) - 2) / len(times)
            lines += axes.step(ends, shares, where="post", color=hues[label], label=label)
        logarithmic(axes, "x", first, max(waits.limit for waits in cases.values()))
        name_axes(axes, title, unit, "Runs that are done, %")
        legend(axes, lines)
    return figure_of(axes)
