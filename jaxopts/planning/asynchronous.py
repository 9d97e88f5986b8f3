"""Value iteration on one random state at a time, which counts its work (Sutton et al. 2023)."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxopts.compiler.devices import as_on_one_device
from jaxopts.core.checks import check_count
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.streams import key_words, threefry
from jaxopts.planning.option_model import OptionModel, option_model

MAX_UPDATES = 2**24


class Updates(NamedTuple):
    """How asynchronous planning went.

    Attributes:
        values: [S] V after the last update.
        start_value: [updates] its mean at the start distribution, after each update.
        look_aheads: [updates] the work until then: one for each choice on offer in each update.
    """

    values: jax.Array
    start_value: jax.Array
    look_aheads: jax.Array


def solve_asynchronously(
    key: jax.Array, mdp: MDP, options: OptionSet | None = None, *, updates: int
) -> Updates:
    """From V = 0, sets the value of one uniformly drawn state after another to its best backup.

    It never draws a state, such as a goal, in which nothing more happens. For an ensemble,
    `jax.vmap` it over keys, which then share one exact `option_model`.

    Args:
        key: a random key.
        mdp: the task.
        options: the options on offer, or None for the primitive actions alone.
        updates: the number of states to draw; static.
    """
    words = key_words(key)
    check_count("updates", updates, 1, MAX_UPDATES)
    model = option_model(mdp, options)
    if updates * (choices := model.available.shape[1]) >= 2**31:
        raise ValueError(f"{updates:,} updates of {choices} choices are past 2³¹ look-aheads")
    return _planned(words, model, mdp.start, int(updates))


@functools.partial(jax.jit, static_argnames="updates")
@as_on_one_device
def _planned(words: jax.Array, model: OptionModel, start: jax.Array, updates: int) -> Updates:
    live = (model.reward != 0).any(axis=1) | (model.transition != 0).any(axis=(1, 2))
    bits, _ = threefry(words, jnp.arange(updates, dtype=jnp.uint32), 0)
    draws = bits % live.sum(dtype=jnp.uint32).clip(1)
    states = jnp.flatnonzero(live, size=len(live))[draws]

    def update(values: jax.Array, state: jax.Array) -> tuple[jax.Array, jax.Array]:
        q = model.reward[state] + (model.transition[state] * values[None]).sum(axis=1)
        best = jnp.where(model.available[state], q, -jnp.inf).max()
        values = values.at[state].set(jnp.where(live[state], best, 0))
        return values, (start * values).sum()

    values, start_value = jax.lax.scan(update, jnp.zeros_like(model.reward[:, 0]), states)
    costs = model.available.sum(axis=1, dtype=jnp.int32)
    return Updates(values, start_value, jnp.cumsum(costs[states]))
