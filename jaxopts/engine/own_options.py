"""Options that an agent keeps in its memory, and may change at any step."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp

from jaxopts.engine.repertoire import drawn
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.pytrees import unchecked_replace
from jaxopts.core.streams import uniform


def room_of(agent: Any) -> int:
    """The number of an agent's own options. A `room` that is no static count is not that."""
    room = getattr(agent, "room", 0)
    if not (isinstance(room, numbers.Integral) and room):
        return 0
    fields = [path[:1] for path, _ in jax.tree.leaves_with_path(agent)]
    return 0 if (jax.tree_util.GetAttrKey("room"),) in fields else int(room)


def with_room(agent: Any, mdp: MDP, options: OptionSet) -> OptionSet:
    """The given options, and then empty slots for the agent's own."""
    if not room_of(agent):
        return options
    room = OptionSet.room(room_of(agent), mdp.num_states, mdp.num_actions)
    # These rows stay empty, so they need not turn the given options' β into chances.
    return options + unchecked_replace(room, _termination=room._termination.astype(bool))


def check_own_options(agent: Any, memory: Any) -> None:
    """Refuses a memory that lacks the options for which its agent has room."""
    if not hasattr(agent, "room"):
        return
    room, own = room_of(agent), _room_in(memory)
    if own and not room:
        raise ValueError("an agent's room sets a shape, so it must be a static whole number")
    if room != (own._room if own else 0):
        raise ValueError(
            f"an agent with room = {room} needs memory.options, which it gets from "
            f"OptionSet.room({room}, states, actions) and changes with put; "
            "if its room means something else, rename that"
        )


def current_options(memory: Any, options: OptionSet) -> OptionSet:
    """A set from `with_room`, with the agent's options as they are now."""
    own = _room_in(memory) if options._room else None
    return options.put(options._room - own._room, own) if own else options


def own_action(
    agent: Any, memory: Any, pair: tuple[jax.Array, jax.Array], available: jax.Array, bits: Any
) -> jax.Array:
    """What an own option does in a state, whose actions are `available` [A]; or EMPTY."""
    return drawn(_steering(agent, memory, pair, available)[0], 0, bits)


def own_ending(
    agent: Any, memory: Any, pair: tuple[jax.Array, jax.Array], available: jax.Array, bits: Any
) -> jax.Array:
    """Whether it ends on arriving there."""
    beta = _steering(agent, memory, pair, available)[1]
    return uniform(bits) < beta.astype(jnp.float32)


def _room_in(memory: Any) -> OptionSet | None:
    """`memory.options` if that is a room, and not something else of the same name."""
    own = getattr(memory, "options", None)
    return own if isinstance(own, OptionSet) and own.num_options == own._room > 0 else None


def _steering(agent: Any, memory: Any, pair: Any, available: jax.Array) -> tuple[jax.Array, ...]:
    """The weights [A] of an option's actions in a state, and its β."""
    if hasattr(agent, "_steering"):  # without the whole tables that `memory.options` would build
        weights, beta = agent._steering(memory, *pair)
        return weights, jnp.where(available.any(), beta, 1)
    policy, beta = (table[pair] for table in memory.options._tables[:2])
    if not policy.ndim:
        policy = (jnp.arange(len(available)) == policy.astype(jnp.int32)).astype(jnp.float32)
    weights = jnp.where(available, policy, 0)
    return weights, jnp.where(weights.sum() > 0, beta.astype(weights.dtype), 1)
