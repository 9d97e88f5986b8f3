"""Betweenness centrality (Brandes 2001), as a compiled search from each state."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from scipy import sparse

from jaxopts.compiler.primitive import compiled
from jaxopts.core.resources import cores

MAX_VISITS = 5 * 10**10
"""The most sources × edges unless more are asked for, which allows for a grid of 330 × 330."""

_BLOCKS, _TIE, _MOST_PATHS = 32, 1e-9, 1e300


def centrality(graph: sparse.csr_array, sources: int | None = None) -> np.ndarray:
    """[S] each state's share of the shortest paths between all ordered pairs of other states.

    It is exact, unless it is to be estimated from a fixed sample of fewer than S `sources`.
    """
    states = graph.shape[0]
    if sources is None and states * graph.nnz > MAX_VISITS:
        raise ValueError(
            f"{states:,} states × {graph.nnz:,} edges are past the limit of {MAX_VISITS:,} for "
            "betweenness; to wait for it, give betweenness exact=True, or betweenness_centrality "
            "a number of sources"
        )
    sources = min(states, sources or states)
    # One source from each of equal stretches of the states covers a map evenly.
    bounds = np.arange(sources + 1) * states // sources
    chosen = np.random.default_rng(0).integers(bounds[:-1], bounds[1:])
    edges = _Edges(_padded(graph.indptr), _padded(graph.indices))

    def block_total(block: np.ndarray) -> np.ndarray:
        problem = edges, _padded(block), np.int32(len(block))
        with jax.enable_x64(True), jax.default_device("cpu"):
            total = np.asarray(_total(_PLAIN, *problem))
            return total if np.isfinite(total).all() else np.asarray(_total(_LOGS, *problem))

    with ThreadPoolExecutor(cores()) as threads:
        totals = threads.map(block_total, np.array_split(chosen, _BLOCKS))
        return sum(total[:states] for total in totals) * (states / sources)


def local_maxima(graph: sparse.csr_array, scores: np.ndarray) -> np.ndarray:
    """The states that have successors, and score at least as much as each of them."""
    tails, heads = graph.nonzero()
    beaten = tails[scores[heads] > scores[tails] + _TIE * max(1, scores.max())]
    return np.setdiff1d(tails, beaten)


class _Edges(NamedTuple):
    """The state that each edge leads to, and the first edge from each state."""

    first: jax.Array | np.ndarray
    heads: jax.Array | np.ndarray

    def span(self, state: jax.Array) -> tuple[ArrayLike, ArrayLike]:
        return self.first[state], self.first[state + 1]


class _Counts(NamedTuple):
    """A way to hold counts of paths: its 0 and 1, a + b, 1 / a, and a × b as a plain number."""

    zero: float
    one: float
    plus: Callable[..., jax.Array]
    inverse: Callable[..., jax.Array]
    product: Callable[..., jax.Array]


# Plain floats are faster, but the counts pass their range in a grid of 500 × 500.
_PLAIN = _Counts(0, 1, jnp.add, lambda a: jnp.where(a < _MOST_PATHS, 1 / a, jnp.nan), jnp.multiply)
_LOGS = _Counts(-np.inf, 0, jnp.logaddexp, jnp.negative, lambda a, b: jnp.exp(a + b))


class _Search(NamedTuple):
    """A breadth-first search.

    Attributes:
        found: the number of states found so far.
        queue: those states, the nearest first.
        hops: each state's distance, or −1 until it is found.
        paths: σ, the count of shortest paths to it.
    """

    found: jax.Array
    queue: jax.Array
    hops: jax.Array
    paths: jax.Array


def _padded(numbers: np.ndarray) -> np.ndarray:
    """Of one of a few lengths, so that few compilations serve many graphs."""
    length = max(4096, 1 << len(numbers).bit_length())
    return np.pad(numbers.astype(np.int32), (0, length - len(numbers)))


@functools.partial(jax.jit, static_argnames="counts")
def _total(counts: _Counts, edges: _Edges, sources: jax.Array, used: jax.Array) -> jax.Array:
    """The paths from the first `used` sources that pass through each state."""

    def loop(edges: _Edges, sources: jax.Array, used: jax.Array) -> jax.Array:
        def add(number: jax.Array, total: jax.Array) -> jax.Array:
            search = _search_from(counts, edges, sources[number])
            return _add_dependencies(counts, edges, search, total)

        return jax.lax.fori_loop(0, used, add, jnp.zeros(len(edges.first)))

    return compiled(loop, edges, sources, used)


def _search_from(counts: _Counts, edges: _Edges, source: jax.Array) -> _Search:
    def visit(carry: tuple[jax.Array, _Search]) -> tuple[jax.Array, _Search]:
        place, search = carry
        tail = search.queue[place]
        hops, paths = search.hops[tail] + 1, search.paths[tail]

        def follow(edge: jax.Array, search: _Search) -> _Search:
            head = edges.heads[edge]
            is_new = search.hops[head] < 0
            distance = jnp.where(is_new, hops, search.hops[head])
            more = jnp.where(distance == hops, paths, counts.zero)
            return _Search(
                found=search.found + is_new.astype(jnp.int32),
                queue=search.queue.at[search.found].set(head),
                hops=search.hops.at[head].set(distance),
                paths=search.paths.at[head].set(counts.plus(search.paths[head], more)),
            )

        return place + 1, jax.lax.fori_loop(*edges.span(tail), follow, search)

    first = _Search(
        found=jnp.int32(1),
        queue=jnp.full(len(edges.first), source, jnp.int32),
        hops=jnp.full(len(edges.first), -1, jnp.int32).at[source].set(0),
        paths=jnp.full(len(edges.first), counts.zero, float).at[source].set(counts.one),
    )
    return jax.lax.while_loop(lambda c: c[0] < c[1].found, visit, (jnp.int32(0), first))[1]


def _add_dependencies(
    counts: _Counts, edges: _Edges, search: _Search, total: jax.Array
) -> jax.Array:
    """Adds δ(s) = σ(s) Σ (1 + δ(t)) / σ(t), over the t one hop farther, from the farthest s in."""

    def visit(number: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        shares, total = carry  # a state's σ gives way to its (1 + δ) / σ
        tail = search.queue[search.found - number]
        hops, paths = search.hops[tail] + 1, shares[tail]

        def follow(edge: jax.Array, onward: jax.Array) -> jax.Array:
            head = edges.heads[edge]
            share = jnp.where(search.hops[head] == hops, shares[head], counts.zero)
            return counts.plus(onward, share)

        onward = jax.lax.fori_loop(*edges.span(tail), follow, jnp.float64(counts.zero))
        share = counts.plus(counts.inverse(paths), onward)
        return shares.at[tail].set(share), total.at[tail].add(counts.product(paths, onward))

    return jax.lax.fori_loop(1, search.found, visit, (search.paths, total))[1]
