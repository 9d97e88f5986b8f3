"""Finds what is worth −inf without discounting, which value iteration would never get to."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxopts.planning.backups import Backup, Estimate

_RUIN = -(2.0**100)
"""Any chance of this outweighs all else."""


class DeadEnds(NamedTuple):
    """Masks of the parts of an `estimate`, and of the `slots` [M, S], that are worth −inf."""

    estimate: Estimate
    slots: jax.Array


def dead_ends(
    backup: Backup, sweep: Callable[[Backup, Estimate], Estimate], undiscounted: jax.Array
) -> DeadEnds:
    """Where no choices are sure to come to an end, or to a step that costs nothing.

    It works outwards from such steps, by choices that risk no known dead end. What it doesn't reach
    is one too, so it starts again, until it finds no more (de Alfaro 1997).
    """
    zero, unflatten = ravel_pytree(backup.zero)
    hope = ((backup.reward >= 0) | backup.leaks()).astype(zero.dtype)
    hoping = backup.paying(jnp.where(backup.reward == -jnp.inf, _RUIN, hope))
    idle = ~backup.available.any(axis=0), jnp.zeros(backup.zero[1].shape, bool)

    def widen(marks: jax.Array) -> jax.Array:
        """A mark is 1 where there is hope, _RUIN in a dead end, and 0 while that is open."""
        ahead = ravel_pytree(sweep(hoping, unflatten(marks)))[0]
        found = ~(ahead <= 0) | ravel_pytree(idle)[0] | (marks > 0)
        return jnp.where((marks < 0) | (ahead < 0), _RUIN, found.astype(zero.dtype))

    def search(dead: jax.Array) -> jax.Array:
        return _settled(widen, jnp.where(dead, _RUIN, zero), undiscounted) <= 0

    dead = _settled(search, zero != 0, undiscounted)
    risks = backup.paying(jnp.zeros_like(hope))(unflatten(dead.astype(zero.dtype)))[0]
    masks = jax.tree.map(lambda part: part > 0, unflatten(dead.astype(zero.dtype)))
    return DeadEnds(masks, jnp.concatenate(risks) > 0)


def _settled(
    change: Callable[[jax.Array], jax.Array], first: jax.Array, wanted: jax.Array
) -> jax.Array:
    """If it is `wanted`, applies a change until that makes no difference."""

    def once(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        after = change(carry[0])
        return after, (after != carry[0]).any()

    return jax.lax.while_loop(lambda carry: carry[1], once, (first, wanted))[0]
