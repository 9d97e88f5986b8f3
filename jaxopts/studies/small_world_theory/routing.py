"""Greedy routing on Kleinberg's lattices (Kleinberg 2000), which are never stored."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxopts.core.alias import alias_draw, alias_table
from jaxopts.core.streams import key_words, threefry, uniform

MAX_SPAN = 2**16
"""The most that the side of a lattice, times its dimension, may be."""

_EDGES, _ENDS, _MOVES = range(3)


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
