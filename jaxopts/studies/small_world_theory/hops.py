"""Theorem 1 of *Learning in a Small World*: hops on lattices, and decisions in a noisy MDP.

The lattices are those of Kleinberg (2000), and are never stored.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxopts.core.options.questions import shared_policies
from jaxopts.core.streams import alias_draw, alias_table, key_words, threefry, uniform
from jaxopts.core.types import Key
from jaxopts.discovery.small_world import small_world
from jaxopts.domains.built_in.open_grid import open_grid
from jaxopts.engine.experience import Experience, Setting
from jaxopts.engine.learn import learn
from jaxopts.engine.rows import epsilon_greedy
from jaxopts.planning.solve import solve
from jaxopts.results.statistics import Estimate, mean_of

SIDES = {1: (16, 256, 4096, 16_384), 2: (16, 256, 1024, 4096, 16_384), 3: (4, 16, 64, 256, 1024)}
SUCCESS = 0.8

EXPONENTS = (0, 1, 2, 3)
EPSILON = 0.1
_BATCH = 256
_MDP_SIDES, _MDP_STEPS = (8, 16, 32), 10_000

MAX_SPAN = 2**16
"""The most that the side of a lattice, times its dimension, may be."""

_EDGES, _ENDS, _MOVES = range(3)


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


class _Route(NamedTuple):
    node: jax.Array
    hops: jax.Array
    attempt: jax.Array  # at drawing this node's long edge


@functools.partial(jax.jit, static_argnames="dimensions")
def greedy_hops(
    key: jax.Array,
    side: ArrayLike,
    dimensions: int,
    r: ArrayLike,
    epsilon: ArrayLike = 0.0,
    success: ArrayLike = 1.0,
) -> jax.Array:
    """The hops between two random nodes of a lattice in which each node has one long edge.

    Among edges that end equally near the target, it takes one whose widest gap is the least.

    Args:
        key: a random key, which decides the lattice's edges and the route.
        side: the nodes along each axis. The lattice doesn't wrap around.
        dimensions: the number of axes; static.
        r: a long edge has a probability ∝ distance^−r.
        epsilon: the chance of taking a random edge, in place of the one nearest to the target.
        success: the chance that a short move goes as meant, and not in another direction. A move
            off the lattice stays put. A long edge is sure, as a path option is.
    """
    words, side = key_words(key), jnp.asarray(side, jnp.int32)
    axes = jnp.arange(dimensions, dtype=jnp.int32)
    moves = jnp.concatenate([sign * jnp.eye(dimensions, dtype=jnp.int32) for sign in (1, -1)])
    lengths = length_table(side, dimensions, r)
    source, target = (_below(bits, side) for bits in threefry(_stream(words, _ENDS), axes, 0))

    def inside(nodes: jax.Array) -> jax.Array:
        return ((nodes >= 0) & (nodes < side)).all(axis=-1)

    def hop(route: _Route) -> _Route:
        far, accepted = long_edge(_stream(words, _EDGES), route.node, route.attempt, side, lengths)
        ends = jnp.append(route.node[None] + moves, far[None], axis=0)
        gaps = abs(ends - target[None])
        nearest = gaps.sum(axis=1) == gaps.sum(axis=1).min()
        widest = jnp.where(nearest, gaps.max(axis=1), MAX_SPAN + 1)
        bits = threefry(_stream(words, _MOVES), route.hops, jnp.arange(2))
        (explore, pick), (slip, turn) = map(uniform, bits)
        allowed = jnp.where(explore < epsilon, inside(ends), widest == widest.min())
        ranks = jnp.cumsum(allowed)
        edge = (ranks <= pick * ranks[-1]).sum()
        other = (edge + 1 + (turn * (len(moves) - 1)).astype(edge.dtype)) % len(moves)
        arrival = ends[jnp.where((edge < len(moves)) & (slip >= success), other, edge)]
        # A rejected edge is drawn again in the next turn, so that no route holds up its batch.
        return _Route(
            node=jnp.where(accepted & inside(arrival), arrival, route.node),
            hops=route.hops + accepted,
            attempt=jnp.where(accepted, 0, route.attempt + 1),
        )

    first = _Route(source, jnp.int32(0), jnp.int32(0))
    return jax.lax.while_loop(lambda route: (route.node != target).any(), hop, first).hops


def length_table(side: jax.Array, dimensions: int, r: ArrayLike) -> jax.Array:
    """The alias table of an edge's length d less 1: d^−r, times the ways to cut d into parts."""
    lengths = jnp.arange(1, MAX_SPAN + 1, dtype=jnp.float32)
    weights = (dimensions - 1) * jnp.log(lengths + dimensions - 1) - r * jnp.log(lengths)
    return alias_table(jax.nn.softmax(weights, where=lengths <= dimensions * (side - 1)))


def long_edge(
    words: jax.Array, node: jax.Array, attempt: jax.Array, side: jax.Array, lengths: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """One attempt at a node's long edge: its end, and whether that is accepted.

    It depends only on the key, the node and the attempt, so a route that returns finds the same
    edge. It draws a length, cuts it into one part for each axis, and gives each part a sign.
    """
    dimensions = len(node)
    number = sum(node[axis] * side**axis for axis in range(dimensions))
    bits, more = threefry(words, number, attempt * dimensions + jnp.arange(dimensions))
    length = 1 + alias_draw(lengths, (), bits[0])
    places = length + dimensions - 1
    cuts = _sorted([_below(word, places) for word in bits[1:]])
    parts = jnp.diff(jnp.stack([jnp.int32(-1), *cuts, places])) - 1
    negative = more & 1 == 1
    end = node + jnp.where(negative, -parts, parts)
    # Equal cuts give a part of −1, and a zero must not count once for each sign.
    return end, ((parts >= negative) & (end >= 0) & (end < side)).all()


def _sorted(values: list[jax.Array]) -> list[jax.Array]:
    """A few scalars in order. XLA's own sort is a loop that doesn't fuse."""
    for last in range(1, len(values)):
        for n in range(last, 0, -1):
            pair = values[n - 1 : n + 1]
            values[n - 1 : n + 1] = jnp.minimum(*pair), jnp.maximum(*pair)
    return values


def _stream(words: jax.Array, use: int) -> jax.Array:
    return jnp.stack(threefry(words, 0, use))


def _below(bits: jax.Array, count: jax.Array) -> jax.Array:
    return (bits % count.astype(jnp.uint32)).astype(jnp.int32)
