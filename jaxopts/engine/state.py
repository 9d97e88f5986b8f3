"""Where a run stands, and what others can read from that."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxopts.core.options import EMPTY, OptionSet
from jaxopts.core.options.questions import form_of
from jaxopts.core.types import PyTree
from jaxopts.engine.agent import Learner, own_options, table_of
from jaxopts.engine.origin import Origin, note_origin
from jaxopts.planning.ties import best_chances


class Choice(NamedTuple):
    """A choice or a callee: its pick (EMPTY unless it is under way), and its record so far."""

    pick: jax.Array
    state: jax.Array
    slot: jax.Array
    row: jax.Array
    duration: jax.Array
    reward: jax.Array
    discount: jax.Array

    def begun(self, pick: jax.Array, state: jax.Array, slot: jax.Array, row: jax.Array) -> "Choice":
        """A new one in its place."""
        zero = jnp.zeros_like(self.reward)
        return Choice(pick, state, slot, row, jnp.int32(0), zero, zero + 1)

    def dropped(self) -> "Choice":
        """The same, no longer under way."""
        return self._replace(pick=jnp.int32(EMPTY))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class RunState:
    """All that a run needs to go on.

    Attributes:
        memory: what the agent has learnt.
        position: [] the state that it is in.
        step: [] the number of primitive steps it has taken.
    """

    memory: PyTree
    position: jax.Array
    step: jax.Array
    _episode_step: jax.Array
    _stack: tuple[Choice, ...]  # the agent's choice, its callee, that one's callee, and so on
    _room: int = dataclasses.field(metadata={"static": True})  # the agent's
    # The loop has no use for these, so a state gets them only on leaving it.
    _origin: Origin | None = None
    _ranking: jax.Array | None = None  # if the agent has a `greedy_ranking` of its own
    _slots: jax.Array | None = None  # likewise, of `greedy_slots`

    def __post_init__(self) -> None:
        if isinstance(self._origin, Origin):
            note_origin(self.memory, self._origin)

    @property
    def q(self) -> jax.Array:
        """[S, M] the learnt values, with −inf in unavailable slots."""
        return table_of(self.memory)


def with_greedy_choices(state: RunState, learner: Learner[PyTree]) -> RunState:
    """The state as recorders and users get it, which knows what its agent would choose."""
    return dataclasses.replace(
        state,
        _ranking=learner.greedy_ranking(state.memory) if "greedy_ranking" in learner.own else None,
        _slots=learner.greedy_slots(state.memory) if "greedy_slots" in learner.own else None,
    )


def greedy_ranking(state: RunState) -> jax.Array:
    """[S, M] what the agent's greedy choices go by."""
    return state.q if state._ranking is None else state._ranking


def greedy_slots(state: RunState) -> jax.Array:
    """[S] what the agent chooses unless it explores at random."""
    return greedy_ranking(state).argmax(axis=-1) if state._slots is None else state._slots


def greedy_chances(state: RunState) -> jax.Array:
    """[S, M] the greedy policy, which shares each state's chance among its best slots."""
    return best_chances(jax.lax.stop_gradient(greedy_ranking(state)))


def found_options(state: RunState) -> OptionSet | None:
    """The options that the agent has found by itself, if it has room for any."""
    return own_options(state.memory, state._room) if state._room else None


def current_options(state: RunState, options: OptionSet) -> OptionSet:
    """A set from `with_room`, with the agent's options as they are now."""
    own = found_options(state)
    return options if own is None else options.put(form_of(options).room - state._room, own)
