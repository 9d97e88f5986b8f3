"""Theorem 1 of *Learning in a Small World*: hops on lattices, and decisions in a noisy MDP."""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.core.options.questions import shared_policies
from jaxopts.core.types import Key
from jaxopts.discovery.small_world import small_world
from jaxopts.domains.built_in.open_grid import open_grid
from jaxopts.engine.experience import Experience, Setting
from jaxopts.engine.learn import learn
from jaxopts.engine.rows import epsilon_greedy
from jaxopts.planning.solve import solve
from jaxopts.results.statistics import Estimate, mean_of
from jaxopts.studies.small_world_theory.routing import greedy_hops

SIDES = {1: (16, 256, 4096, 16_384), 2: (16, 256, 1024, 4096, 16_384), 3: (4, 16, 64, 256, 1024)}
SUCCESS = 0.8

EXPONENTS = (0, 1, 2, 3)
EPSILON = 0.1
_BATCH = 256
_MDP_SIDES, _MDP_STEPS = (8, 16, 32), 10_000


class Lattice(NamedTuple):
    """A lattice and a way to cross it. One that is `simulated` is a real MDP with options."""

    dimensions: int
    side: int
    r: float
    epsilon: float = 0.0
    success: float = 1.0
    simulated: bool = False

    @property
    def log_squared(self) -> float:
        """(ln |V|)²."""
        return (self.dimensions * math.log(self.side)) ** 2


Hops = dict[Lattice, Estimate]


def measure_hops(key: Key, routes: int, simulated_sides: int) -> Hops:
    """The mean hops of each case: on all lattices, with exploration, and with noisy moves."""
    cases = [Lattice(d, side, r) for d, sides in SIDES.items() for side in sides for r in EXPONENTS]
    cases += [Lattice(d, side, d, epsilon=EPSILON) for d, sides in SIDES.items() for side in sides]
    noisy_sides = sorted({*_MDP_SIDES, *SIDES[2]})
    cases += [Lattice(2, side, r, success=SUCCESS) for side in noisy_sides for r in (0, 2)]
    found = {
        case: route(jax.random.fold_in(key, number), case, routes)
        for number, case in enumerate(cases)
    }
    for side in _MDP_SIDES[:simulated_sides]:
        found |= decide(key, side, routes // 16)
    return found


def route(key: Key, case: Lattice, routes: int) -> Estimate:
    """The mean hops of some routes, each on a lattice of its own."""
    numbers = np.array([case.r, case.epsilon, case.success], np.float32)
    batches = jax.random.split(key, (routes // _BATCH, _BATCH))
    hops = [_routes(keys, case.side, case.dimensions, *numbers) for keys in batches]
    return mean_of(np.ravel(hops).astype(float))


@functools.partial(jax.jit, static_argnames="dimensions")
def _routes(keys: jax.Array, side: int, dimensions: int, *numbers: jax.Array) -> jax.Array:
    return jax.vmap(lambda key: greedy_hops(key, side, dimensions, *numbers))(keys)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Greedy:
    """Takes the choice that is meant to end in the most valuable state, and learns nothing."""

    promised: jax.Array  # [S, M]

    def init(self, setting: Setting) -> jax.Array:
        return setting.q + self.promised

    def choose(
        self, q: jax.Array, state: jax.Array, draws: jax.Array, step: jax.Array
    ) -> jax.Array:
        return epsilon_greedy(q[state], jnp.float32(0), draws)

    def update(self, q: jax.Array, experience: Experience) -> jax.Array:
        return q


def decide(key: Key, side: int, runs: int) -> Hops:
    """The decisions in an episode on an open grid, where each state has a path option."""
    world = open_grid(side, side, success=SUCCESS, step_reward=0, goal_reward=1)
    meant = np.asarray(world.dynamics.successors).diagonal(axis1=1, axis2=2)

    def one(key: Key, r: jax.Array) -> jax.Array:
        goal_key, options_key, run_key = jax.random.split(key, 3)
        goal = jax.random.choice(goal_key, world.goals)
        task, options = world.task(goal, 0.99), small_world(options_key, world, r, side**2)
        targets = shared_policies(options)[0]  # every target has a policy, in order
        ends = jnp.append(meant, targets[options.menu], axis=1)
        agent = _Greedy(solve(task, tolerance=1e-6).values.at[goal].set(2)[ends])
        run = learn(run_key, task, agent, options, steps=_MDP_STEPS, points=1)
        return run.decisions / run.episodes

    batch, keys = jax.jit(jax.vmap(one, (0, None))), jax.random.split(key, runs)
    return {
        Lattice(2, side, r, success=SUCCESS, simulated=True): mean_of(np.asarray(batch(keys, r)))
        for r in (0.0, 2.0)
    }
