"""How long runs wait for an event, such as their first reward."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxopts.results.statistics import Estimate, estimate
from jaxopts.studies.skills.results import Case, Result


class Waits(NamedTuple):
    """Each run's wait, `times` [runs], which is NaN if it was still waiting at the `limit`."""

    case: Case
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
        return Result(self.case, estimate(self.capped[None]), len(self.times), unfinished)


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
    a, b = first.result.value, second.result.value
    freedom = np.minimum(a.freedom, b.freedom)
    return Estimate(factor * a.mean - b.mean, np.hypot(factor * a.error, b.error), freedom)
