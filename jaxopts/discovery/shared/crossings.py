"""The best ways from each region of the states into each region beside it."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxopts.core.checks import check_limit
from jaxopts.planning.endings import Walks
from jaxopts.planning.host import first_best, has_stopped_rising, value_iteration

_MAX_ACTION_VALUES = 2**27


class Crossings(NamedTuple):
    """O policies, of which those from different regions share one of J columns.

    Attributes:
        regions: [S] each state's region.
        pairs: [O, 2] the region that each policy leaves, in order, and the one that it heads for.
        columns: [O] the column of each.
        picks: [S, J] the choice in each state.
        values: [S, J] the discounted chance that the first state outside is in the right region.
    """

    regions: np.ndarray
    pairs: np.ndarray
    columns: np.ndarray
    picks: np.ndarray
    values: np.ndarray

    def running(self) -> np.ndarray:
        """[O, S] where each policy goes on: in its region, as long as it can still succeed."""
        return (self.regions == self.pairs[:, :1]) & (self.values.T > 0)[self.columns]

    def model(self, choices: sparse.csr_array) -> sparse.csr_array:
        """[S·J, S] the policies' discounted ends, from those [S·C, S] of what they choose among."""
        (states, width), alive = self.picks.shape, self.values.ravel() > 0
        chosen = np.arange(states)[:, None] * (choices.shape[0] // states) + self.picks
        steps = sparse.coo_array(sparse.diags_array(1.0 * alive) @ choices[chosen.ravel()])
        owners = np.repeat(self.regions.astype(np.int64), width)
        ahead = steps.col * width + steps.row % width
        goes_on = (owners[ahead] == owners[steps.row]) & alive[ahead]
        onward = (steps.data[goes_on], (steps.row[goes_on], ahead[goes_on]))
        starts = np.argsort(owners, stable=True)
        inner = sparse.csr_array(onward, (len(owners),) * 2)
        walks = Walks(
            (starts // width, starts % width), starts, owners, inner, _of(steps, ~goes_on)
        )
        return walks.ends()[np.argsort(starts)]


def crossings(choices: sparse.csr_array, regions: np.ndarray) -> Crossings:
    """Value iteration in all regions at once, over choices with the discounted ends [S·C, S]."""
    states, entries = len(regions), choices.tocoo()
    sides = regions[np.column_stack([entries.row // (entries.shape[0] // states), entries.col])]
    leaves = sides[:, 0] != sides[:, 1]
    pairs, which = np.unique(sides[leaves], axis=0, return_inverse=True)
    columns = np.arange(len(pairs)) - np.searchsorted(pairs[:, 0], pairs[:, 0])
    shape = entries.shape[0], int(columns.max(initial=0)) + 1
    size = f"a region with {shape[1]:,} neighbours, among {states:,} states, is"
    check_limit(shape[0] * shape[1], _MAX_ACTION_VALUES, size, "entries")
    exits = entries.data[leaves], (entries.row[leaves], columns[which.ravel()])
    payoffs, inner = sparse.coo_array(exits, shape).toarray(), _of(entries, ~leaves)

    def backup(values: np.ndarray) -> np.ndarray:
        return (payoffs + inner @ values).reshape(states, -1, shape[1])

    last = next(filter(has_stopped_rising, value_iteration(backup, np.zeros((states, shape[1])))))
    return Crossings(regions, pairs, columns, first_best(last.q), last.values)


def _of(entries: sparse.coo_array, kept: np.ndarray) -> sparse.csr_array:
    places = entries.row[kept], entries.col[kept]
    return sparse.csr_array((entries.data[kept], places), entries.shape)
