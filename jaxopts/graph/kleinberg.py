"""Kleinberg's long-range edges: a target at distance d has a probability ∝ d^−r."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxopts.compiler.primitive import compiled
from jaxopts.core.mdp import MDP
from jaxopts.core.streams import open_uniform, threefry
from jaxopts.core.types import Array, Count
from jaxopts.graph.distances import UNREACHABLE, adjacency, hops_from

# The second words of the counters; a distance d uses the counter d itself.
_SOURCE_STREAM, _MEMBER_STREAM = 2**31 - 1, 2**31 - 2

MAX_EXPONENT = 1000

Reach = tuple[int, Count]
"""The fewest and the most hops to a target. The second may be traced."""


class Rings(NamedTuple):
    """The states around each of N sources, grouped by their distance from it.

    Attributes:
        order: [N, S] the states from the nearest to the farthest.
        bounds: [N, D + 1] those at distance d are `order[bounds[d] : bounds[d + 1]]`.
    """

    order: Array
    bounds: Array


def rings_around(mdp: MDP, sources: np.ndarray, depth: int | None = None) -> Rings:
    """Finds the rings on the host. D is `depth`, or by default just enough for all of them."""
    graph = adjacency(mdp)
    order = np.empty((len(sources), mdp.num_states), np.int32)
    sizes = []
    for row, source in enumerate(sources):
        hops = hops_from(graph, source)
        order[row] = np.argsort(hops, stable=True)
        sizes.append(np.bincount(hops[hops != UNREACHABLE]))
    bounds = np.zeros((len(sources), 1 + (depth or max(map(len, sizes)))), np.int32)
    for row, size in enumerate(sizes):
        bounds[row, 1 : 1 + len(size)] = size
    return Rings(order=order, bounds=bounds.cumsum(axis=1, dtype=np.int32))


def draw_sources(words: jax.Array, eligible: jax.Array, count: int) -> jax.Array:
    """[count] distinct states in order: eligible ones drawn uniformly, and others if too few."""
    states = jnp.arange(len(eligible), dtype=jnp.int32)
    if count == len(eligible):
        return states

    def drawn(words: jax.Array, eligible: jax.Array) -> jax.Array:
        lots = (threefry(words, states, _SOURCE_STREAM)[0] >> 1).astype(jnp.int32)
        wins = _largest(jnp.where(eligible, lots, -1), count)
        places = jnp.where(wins, jnp.cumsum(wins, dtype=jnp.int32) - 1, count)
        return jnp.zeros(count, jnp.int32).at[places].set(states, mode="drop")

    return compiled(drawn, words, eligible)


def _largest(lots: jax.Array, count: int) -> jax.Array:
    """Marks the `count` largest of some integers from −1 up; among equals, the first ones.

    It finds the smallest of them bit by bit, which is several times as fast as sorting.
    """
    lots = (lots + 1).astype(jnp.uint32)

    def refine(bar: jax.Array, bit: jax.Array) -> tuple[jax.Array, None]:
        return jnp.where((lots >= bar + bit).sum() >= count, bar + bit, bar), None

    bits = jnp.uint32(2**31) >> jnp.arange(32, dtype=jnp.uint32)
    bar = jax.lax.scan(refine, jnp.uint32(0), bits)[0]
    above, level = lots > bar, lots == bar
    return above | level & (above.sum() + jnp.cumsum(level) <= count)


def farthest(r: ArrayLike, cutoff: ArrayLike) -> jax.Array:
    """The largest distance d with d^r ≤ `cutoff`, which is 1 or more; or one past any graph's."""
    r = jnp.asarray(r, jnp.float32)
    # The margin keeps a whole root, such as 16^(1/2), from being rounded down to the number below.
    root = jnp.asarray(cutoff, jnp.float32) ** (1 / r) * (1 + 2e-6)
    return jnp.where(r > 0, jnp.minimum(root, 2**30), 2**30).astype(jnp.int32)


def draw_target(
    words: jax.Array,
    source: jax.Array,
    rings: Rings,
    row: jax.Array,
    r: ArrayLike,
    reach: Reach,
    by_rank: ArrayLike,
) -> jax.Array:
    """Draws a state ∝ d^−r among those whose distance d from `source` lies in the range `reach`.

    It draws the ring and then a member, so its work grows with the diameter and not with S. The
    ring comes from the Gumbel-max trick, which sums no floats and can't overflow for any r.
    `by_rank` puts the number of nearer states in place of d (Liben-Nowell et al. 2005).
    """
    bounds = jnp.asarray(rings.bounds)[row]
    sizes = jnp.diff(bounds)
    hops = jnp.arange(len(sizes), dtype=jnp.int32)
    gumbel = -jnp.log(-jnp.log(open_uniform(threefry(words, source, hops)[0])))
    remoteness = jnp.where(by_rank, bounds[:-1], hops).astype(jnp.float32)
    nearness = -jnp.asarray(r, jnp.float32) * jnp.log(remoteness / reach[0])
    scores = jnp.log(sizes.astype(jnp.float32)) + nearness + gumbel
    allowed = (sizes > 0) & (hops >= reach[0]) & (hops <= reach[1])
    scores = jnp.where(allowed, scores, -jnp.inf)
    # On a CPU, `argmax` would take the logarithms into its own loop, one number at a time.
    ring = jnp.where(scores == scores.max(), hops, len(hops)).min()
    member = threefry(words, source, _MEMBER_STREAM)[0] % sizes[ring].astype(jnp.uint32)
    return jnp.asarray(rings.order)[row, bounds[ring] + member.astype(jnp.int32)]


def draw_by_steps(key: jax.Array, source: jax.Array, steps: jax.Array, r: ArrayLike) -> jax.Array:
    """Like `draw_target` without a graph: d is the difference in `steps` [S] to some one goal.

    It draws among the states with d ≥ 2, of which one with NaN is none, or else gives `source`.
    """
    gaps = jnp.round(abs(steps - steps[source]))
    weights = jnp.where(gaps >= 2, -jnp.log(gaps) * r, -jnp.inf)
    return jnp.where((gaps >= 2).any(), jax.random.categorical(key, weights), source)
