"""Path options from random starts to targets that are drawn by their distance."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxopts.compiler.devices import as_on_one_device
from jaxopts.core.checks import check_count, check_scalar
from jaxopts.core.mdp import MDP
from jaxopts.core.options import EMPTY, OptionSet
from jaxopts.core.options.building import no_options
from jaxopts.core.options.option_set import from_tables
from jaxopts.core.pytrees import is_traced, on_host, remembering
from jaxopts.core.streams import key_words
from jaxopts.core.types import PyTree
from jaxopts.discovery.shared.path_options import check_rule, check_table_size, path_tables
from jaxopts.graph import kleinberg
from jaxopts.graph.distances import UNREACHABLE, adjacency, has_state_at

_FAR = (2, UNREACHABLE)
_remembered_rings = remembering(kleinberg.rings_around)


def check_exponent(r: ArrayLike) -> None:
    """Refuses a concrete r that is not one moderate number."""
    check_scalar("r", r, -kleinberg.MAX_EXPONENT, kleinberg.MAX_EXPONENT)


def target_drawer(
    mdp: MDP, count: int, reach: kleinberg.Reach = _FAR, by_rank: bool = False
) -> Callable[[jax.Array, jax.Array, ArrayLike], jax.Array]:
    """The function of a key's words, `count` sources and r that draws each source's target.

    A source that has no target gets itself.
    """
    shared = _rings(mdp, np.arange(mdp.num_states)) if _shares_tables(mdp, count) else None

    def draw(words: jax.Array, sources: jax.Array, r: ArrayLike) -> jax.Array:
        rows = sources if shared else jnp.arange(count, dtype=jnp.int32)
        rings = shared or _rings(mdp, sources)
        return _draw_targets(words, sources, rings, rows, r, reach, by_rank)

    return draw


def _shares_tables(mdp: MDP, count: int) -> bool:
    """Whether to search from and to every state once, for all sets, and not for each set anew."""
    return mdp.num_states <= np.clip(4 * count, 1024, 4096)


def random_paths(
    key: jax.Array,
    mdp: MDP,
    r: ArrayLike,
    reach: kleinberg.Reach,
    count: int,
    rule: str,
    by_rank: bool = False,
) -> OptionSet:
    """Up to `count` path options, each to a target within `reach` of its start."""
    check_count("count", count, 0)
    count, states, words = min(count, mdp.num_states), np.arange(mdp.num_states), key_words(key)
    check_rule(rule)
    if not count:
        return no_options(mdp)
    eligible = on_host(
        lambda mdp: has_state_at(adjacency(mdp), reach[0]),
        jax.ShapeDtypeStruct(states.shape, bool),
        mdp,
    )
    sources, menu = _draw_sources(words, eligible & (reach[0] <= reach[1]), count)
    targets = target_drawer(mdp, count, reach, by_rank)(words, sources, r)
    rows, ends = (targets, states) if _shares_tables(mdp, count) else (np.arange(count), targets)
    policy, stops = path_tables(mdp, ends, rule)
    return from_tables(menu, rows, policy, stops, actions=mdp.num_actions)


def _rings(mdp: MDP, sources: jax.Array | np.ndarray) -> kleinberg.Rings:
    check_table_size(len(sources), mdp)
    # A traced result needs its shape in advance, and no distance reaches S.
    depth = mdp.num_states if is_traced(mdp, sources) else None
    shapes: PyTree = [
        jax.ShapeDtypeStruct((len(sources), mdp.num_states + n), np.int32) for n in (0, 1)
    ]
    search = functools.partial(_remembered_rings, depth=depth)
    return on_host(search, kleinberg.Rings(*shapes), mdp, sources)


@functools.partial(jax.jit, static_argnames="count")
@as_on_one_device
def _draw_sources(words: jax.Array, eligible: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """The options' start states [count], and their menu [S, 1]."""
    sources = kleinberg.draw_sources(words, eligible, count)
    numbers = jnp.where(eligible[sources], jnp.arange(count, dtype=jnp.int32), EMPTY)
    return sources, jnp.full((len(eligible), 1), EMPTY, jnp.int32).at[sources, 0].set(numbers)


_draw_targets = jax.jit(
    as_on_one_device(jax.vmap(kleinberg.draw_target, (None, 0, None, 0, None, None, None)))
)
