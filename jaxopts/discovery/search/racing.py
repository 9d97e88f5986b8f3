"""Races learners against each other in simulation, on runs that they share."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.core.options import OptionSet
from jaxopts.core.pytrees import jit_by_class
from jaxopts.core.streams import key_words
from jaxopts.domains.domain import Domain, named_task, task_names
from jaxopts.engine.agent import Agent
from jaxopts.engine.learn import learn

T = TypeVar("T")

HEAT = 16
"""The runs that are simulated at once, one in each vector lane."""

_THINNING = 4


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Track:
    """An endless list of heats, whose runs go round a world's tasks in a random order."""

    key: jax.Array
    world: Domain
    steps: int
    points: int = 1

    def heat(self, number: int, agent: Agent, options: OptionSet | None) -> np.ndarray:
        """[HEAT, points] each run's cumulative reward, or NaN if it was stranded."""
        runs = np.arange(number * HEAT, (number + 1) * HEAT, dtype=np.int32)
        problem = self.world, agent, options, self.steps, self.points
        return np.asarray(_curves(self.key, runs, self.tasks(runs), *problem), np.float64)

    def tasks(self, runs: np.ndarray) -> np.ndarray:
        """The names of the tasks of some runs, which are numbered across the heats."""
        return self._order[runs % len(self._order)]

    @functools.cached_property
    def _order(self) -> np.ndarray:
        return np.array(shuffled(self.key, task_names(self.world).tolist()), np.int32)


def shuffled(key: jax.Array, things: Sequence[T]) -> list[T]:
    """Some things in a random order, on the host."""
    order = np.random.default_rng(np.asarray(key_words(key))).permutation(len(things))
    return [things[number] for number in order]


def race(entrants: Sequence[T], score: Callable[[T, int], float], heats: int) -> list[T]:
    """The entrants, best first, by successive halving.

    `score(entrant, heat)` is called at most `heats` times, or else once for each entrant. Those
    calls are split evenly over some rounds, after each of which only the best quarter go on. All
    who are left have run the same heats, so they are compared run by run. NaN ranks last.
    """
    rounds = max(1, math.ceil(math.log2(len(entrants)) / math.log2(_THINNING)))
    ranking, totals = [*range(len(entrants))], np.zeros(len(entrants))
    left, done = len(entrants), 0
    for still in range(rounds, 0, -1):
        each = max(heats // still // left, int(done == 0))
        for number in ranking[:left]:
            totals[number] += sum(score(entrants[number], done + heat) for heat in range(each))
        totals[np.isnan(totals)] = -np.inf
        ranking[:left] = sorted(ranking[:left], key=lambda number: -totals[number])
        heats, done, left = heats - each * left, done + each, max(2, -(-left // _THINNING))
    return [entrants[number] for number in ranking]


@jit_by_class("steps", "points")
def _curves(
    key: jax.Array,
    runs: jax.Array,
    tasks: jax.Array,
    world: Domain,
    agent: Agent,
    options: OptionSet | None,
    steps: int,
    points: int,
) -> jax.Array:
    def one(run: jax.Array, task: jax.Array) -> jax.Array:
        own_key, mdp = jax.random.fold_in(key, run), named_task(world, task)
        result = learn(own_key, mdp, agent, options, steps=steps, points=points)
        return jnp.where(result.stranded, jnp.nan, result.curve)

    return jax.vmap(one)(runs, tasks)
