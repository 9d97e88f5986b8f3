"""Lemma 1 of *Learning in a Small World*, on the exact values of an open grid.

It says that k₁d − c₁ ≤ |log V(u) − log V(v)| ≤ k₂d, where u and v lie d moves apart.
"""

import math
from typing import NamedTuple

import jax
import numpy as np

from jaxopts.domains.built_in.open_grid import open_grid
from jaxopts.domains.domain import Domain
from jaxopts.planning.solve import solve
from jaxopts.results.summary import Row

_SIDE, _SUCCESS, _DISCOUNT = 20, 0.8, 0.9
K1, K2, C1 = (-math.log(x) for x in (_DISCOUNT, _SUCCESS * _DISCOUNT, 1 - _DISCOUNT))


class Pairs(NamedTuple):
    """For one goal, [S, S] facts about each state u and each state v."""

    distance: np.ndarray
    gap: np.ndarray
    on_the_way: np.ndarray  # whether v lies on a shortest path from u to the goal

    @property
    def below(self) -> np.ndarray:
        """Where the lower bound fails."""
        return self.gap < K1 * self.distance - C1 - 1e-9

    @property
    def above(self) -> np.ndarray:
        """Where the upper bound fails."""
        return self.gap > K2 * self.distance + 1e-9


class Grid:
    """The grid's values E[γ^τ] for every goal: the only reward is the goal's."""

    def __init__(self) -> None:
        with jax.enable_x64(True):
            self.world: Domain = open_grid(
                _SIDE, _SIDE, success=_SUCCESS, step_reward=0, goal_reward=_DISCOUNT
            )

            def values(goal: jax.Array) -> jax.Array:
                plan = solve(self.world.task(goal, _DISCOUNT), tolerance=1e-14)
                return plan.values.at[goal].set(1)

            self.logarithms = np.log(jax.lax.map(values, self.world.goals))
        cells = np.asarray(self.world.cells)
        self.distance = abs(cells[:, None] - cells).sum(axis=-1)

    def pairs(self, goal: int) -> Pairs:
        """The pairs under one goal."""
        logarithms, left = self.logarithms[goal], self.distance[goal]
        gap = abs(logarithms[:, None] - logarithms)
        return Pairs(self.distance, gap, self.distance + left == left[:, None])


def failures(grid: Grid) -> list[Row]:
    """For each goal, the share of pairs of distinct states for which each bound fails."""
    found, states = [], len(grid.distance)
    for goal in range(states):
        pairs = grid.pairs(goal)
        broken = {"upper": pairs.above, "lower": pairs.below}
        broken["lower_on_the_way"] = pairs.below & pairs.on_the_way
        found.append(
            {"goal": goal} | {n: x.sum() / (states**2 - states) for n, x in broken.items()}
        )
    return found
