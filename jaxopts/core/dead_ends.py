"""Keeps a state without actions from being a free way out of an episode's costs."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.core.pytrees import as_array, is_traced

if TYPE_CHECKING:
    from jaxopts.core.mdp import MDP

_TABLES = ("successors", "probabilities", "rewards", "terminates", "available")


def with_costly_dead_ends(mdp: "MDP") -> dict[str, jax.Array]:
    """The tables that change when each dead end gets an action that stays and pays the least."""
    tables = [getattr(mdp, name) for name in _TABLES]
    successors, chances, rewards, terminates, available = (
        table if is_traced(table) else np.asarray(table) for table in tables
    )
    states = np.arange(mdp.num_states)
    stuck: Any = ~available.any(axis=1)
    if not is_traced(stuck, successors, terminates):
        offered = available[..., None] & ~terminates
        if not stuck[successors[offered]].any():
            return {}  # and so the tables that are not traced stay so
    xp: Any = jnp if is_traced(tables) else np
    possible = available[..., None] & (chances > 0)
    goes_on = xp.where(possible & ~terminates, successors, mdp.num_states).ravel()
    entries = jnp.bincount(goes_on, length=len(states)) if xp is jnp else np.isin(states, goes_on)
    lowest = xp.where(possible, rewards, 0).min()
    dead_ends = (entries > 0) & stuck & (lowest < 0)
    stays = dead_ends[:, None, None] & (np.arange(mdp.num_actions) == 0)[None, :, None]
    first = (np.arange(successors.shape[2]) == 0)[None, None]
    changed = (
        xp.where(stays, states[:, None, None], successors),
        xp.where(stays, first, chances),
        xp.where(stays, lowest, rewards),
        terminates & ~stays,
        available | stays[..., 0],
    )
    return {
        name: as_array(new, old.dtype)
        for name, old, new in zip(_TABLES, tables, changed, strict=True)
    }
