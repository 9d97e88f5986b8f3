"""Sets of options ⟨I, π, β⟩ (Sutton, Precup and Singh 1999, §2)."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxopts.core.checks import as_flags, check_count, check_number, check_shape, refuse_where
from jaxopts.core.mdp import MDP
from jaxopts.core.option_file import read_options, write_options
from jaxopts.core.pytrees import (
    as_array,
    as_given,
    at_once,
    checked_pytree,
    is_traced,
    unchecked_replace,
)

EMPTY = -1
"""The value of a menu entry or a slot that holds nothing. It is never used as an index."""

_PLACE = ("option", "state")


@checked_pytree
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class OptionSet:
    """O options over S states, and the primitive actions that stay on offer beside them.

    An agent chooses among M = A + W slots in each state: slot a < A is action a, and slot A + w
    is the option `menu[state, w]`. Build a set with `from_arrays` or a discovery method.

    Attributes:
        menu: [S, W] the options that can start in each state, in order, then -1.
    """

    menu: jax.Array
    # Options share the T rows of the policy and termination tables. Path options have a row for
    # each target, which doesn't depend on the key, so a batch of random sets holds it once.
    _rows: jax.Array  # [O]
    _policy: jax.Array  # [T, S]
    _termination: jax.Array  # [T, S], boolean if it is never left to chance
    _primitives: jax.Array  # broadcasts to [S, A]
    _actions: int | None = dataclasses.field(metadata={"static": True})

    @classmethod
    def from_arrays(
        cls,
        *,
        initiation: Any,
        policy: Any,
        termination: Any,
        primitives: Any = True,
        width: int | None = None,
    ) -> "OptionSet":
        """Builds a set from one row for each option.

        Args:
            initiation: [O, S] whether the option can start in the state.
            policy: [O, S] the action it takes there.
            termination: [O, S] the probability that it ends on arriving there.
            primitives: the actions that stay on offer: True, False, or a mask [A] or [S, A].
            width: W. By default the most options that start in one state, or O if `initiation`
                is traced. A traced state with more than `width` options keeps the first ones.
        """
        policy, termination = as_given(policy), as_given(termination)
        initiation = as_flags("initiation", initiation, _PLACE)
        primitives = as_flags("primitives", primitives, ("state", "action")[-np.ndim(primitives) :])
        _check_arrays(initiation, policy, termination, primitives)
        termination = as_array(termination)
        if termination.dtype != bool:
            termination = as_array(termination, jnp.result_type(termination, float))
        return cls(
            menu=build_menu(initiation, width),
            _rows=as_array(np.arange(len(policy)), np.int32),
            _policy=_actions(policy) if is_traced(policy) else as_array(policy, np.int32),
            _termination=termination,
            _primitives=primitives,
            _actions=primitives.shape[-1] if primitives.ndim else None,
        )

    @classmethod
    def stack(cls, sets: Sequence["OptionSet"]) -> "OptionSet":
        """Pads sets to one shape and stacks them along a new first axis, for `jax.vmap`."""
        actions = _common_actions(sets)
        masks = jnp.broadcast_arrays(*(options._primitives for options in sets))
        return cls(
            menu=_stack_padded([options.menu for options in sets], EMPTY),
            _rows=_stack_padded([options._rows for options in sets], 0),
            _policy=_stack_padded([options._policy for options in sets], 0),
            _termination=_stack_padded([options._termination for options in sets], 1),
            _primitives=jnp.stack(masks),
            _actions=actions,
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "OptionSet":
        """Reads a set that `save` wrote."""
        arrays, actions = read_options(Path(path))
        return cls(**jax.tree.map(as_array, arrays), _actions=actions)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the set as an .npz archive with a format version."""
        write_options(Path(path), vars(self))

    @property
    def num_options(self) -> int:
        """O, which includes any padding: options that start nowhere."""
        return self._rows.shape[-1]

    @property
    def num_states(self) -> int:
        """S."""
        return self.menu.shape[-2]

    @property
    def width(self) -> int:
        """W."""
        return self.menu.shape[-1]

    @property
    def initiation(self) -> jax.Array:
        """[O, S] whether each option can start in each state."""
        numbers = jnp.arange(self.num_options, dtype=jnp.int32)
        return jax.vmap(lambda option: (self.menu == option).any(axis=-1), out_axes=-2)(numbers)

    @property
    def policy(self) -> jax.Array:
        """[O, S] the action that each option takes in each state."""
        return self._by_option(self._policy).astype(jnp.int32)

    @property
    def termination(self) -> jax.Array:
        """[O, S] the probability that each option ends on arriving in each state."""
        return self._by_option(self._termination).astype(jnp.result_type(self._termination, float))

    @property
    def primitives(self) -> jax.Array:
        """The mask of the actions that stay on offer; it broadcasts to [S, A]."""
        return self._primitives

    def option_at(self, state: ArrayLike, slot: ArrayLike) -> jax.Array:
        """The option in a slot of a state, or -1 if the slot is a primitive action or empty."""
        if self._actions is None:
            raise ValueError(
                "this set does not know the number of actions A, which comes before its slots; "
                "give from_arrays a mask of the shape [A] or [S, A] as primitives="
            )
        _check_single(self)
        check_number("state", state, 0, self.num_states - 1)
        check_number("slot", slot, -self._actions - self.width, self._actions + self.width - 1)
        slots = jnp.pad(self.menu, ((0, 0), (self._actions, 0)), constant_values=EMPTY)
        return slots[state, slot]

    def __add__(self, other: "OptionSet") -> "OptionSet":
        """The union: `other`'s options are numbered after these, and duplicates are kept."""
        if not isinstance(other, OptionSet):
            return NotImplemented
        actions = _common_actions([self, other])
        later = jnp.where(other.menu == EMPTY, EMPTY, other.menu + self.num_options)
        # Each state's row goes on with the other's entries where its own end, and then with EMPTY.
        both = jnp.concatenate([self.menu, later, jnp.full_like(self.menu, EMPTY)], axis=1)
        own = (self.menu != EMPTY).sum(axis=1, keepdims=True, dtype=jnp.int32)
        columns = jnp.arange(self.width + other.width, dtype=jnp.int32)[None]
        sources = jnp.where(columns < own, columns, columns - own + self.width)
        real = jnp.result_type(self._termination, other._termination)
        return OptionSet(
            menu=jnp.take_along_axis(both, sources, axis=1, mode="clip"),
            _rows=jnp.concatenate([self._rows, other._rows + len(self._policy)]),
            _policy=jnp.concatenate([self._policy, other._policy]),
            _termination=jnp.concatenate([self._termination, other._termination], dtype=real),
            _primitives=jnp.logical_or(*jnp.broadcast_arrays(self._primitives, other._primitives)),
            _actions=actions,
        )

    def _by_option(self, table: jax.Array) -> jax.Array:
        return jnp.take_along_axis(table, self._rows[..., None], axis=-2)


def from_tables(
    menu: Any,
    rows: Any,
    policy: Any,
    termination: Any,
    *,
    actions: int | None,
    primitives: Any = True,
) -> OptionSet:
    """The set in which option o follows row `rows[o]` of the tables."""
    return OptionSet(
        menu=as_array(menu, np.int32),
        _rows=as_array(rows, np.int32),
        _policy=as_array(policy),
        _termination=as_array(termination),
        _primitives=as_array(primitives, bool),
        _actions=actions,
    )


def tables(options: OptionSet) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each option's row [O], and the policy and termination tables [T, S] that it indexes."""
    return options._rows, options._policy, options._termination


def no_options(mdp: MDP) -> OptionSet:
    """The set that offers only the primitive actions."""
    return blank_options(mdp, 0, 0)


def blank_options(mdp: MDP, count: int, width: int) -> OptionSet:
    """A set of a given shape, whose options start nowhere."""
    table = np.zeros((min(count, 1), mdp.num_states), np.int8)
    menu = np.full((mdp.num_states, width), EMPTY)
    return from_tables(menu, np.zeros(count), table, table.astype(bool), actions=mdp.num_actions)


def build_menu(
    initiation: jax.Array | np.ndarray, width: int | None = None, most: int = 2**31
) -> jax.Array:
    """Lists, for each state, the options whose row of `initiation` [O, S] holds it.

    `most` is what is known of the options in one state, where `initiation` is traced.
    """
    if not is_traced(initiation):
        options, states = np.nonzero(np.asarray(initiation))
        return listed_menu(options, states, initiation.shape[1], width)
    width = min(len(initiation), most) if width is None else width
    check_count("width", width, 0)
    starts = jnp.pad(initiation.T, ((0, 0), (0, max(0, width - len(initiation)))))
    order = jnp.argsort(~starts, axis=1, stable=True)[:, :width]
    return jnp.where(jnp.take_along_axis(starts, order, axis=1), order, EMPTY).astype(jnp.int32)


def listed_menu(
    options: np.ndarray, starts: np.ndarray, states: int, width: int | None = None
) -> jax.Array:
    """The menu of some concrete pairs of an option and a start, in the order of the options."""
    counts, order = np.bincount(starts, minlength=states), np.argsort(starts, stable=True)
    width = int(counts.max()) if width is None else width
    check_count("width", width, 0)
    refuse_where(counts > width, counts, ["state"], f"{{}} options start, but width is {width}")
    menu = np.full((states, width), EMPTY, np.int32)
    menu[np.arange(width) < counts[:, None]] = options[order]
    return as_array(menu)


def count_options(options: OptionSet) -> int:
    """The options of a concrete set that can start somewhere."""
    return len(np.setdiff1d(options.menu, [EMPTY]))


def trimmed(options: OptionSet) -> OptionSet:
    """A concrete set without the columns of its menu that no state uses."""
    menu = np.asarray(options.menu)
    return unchecked_replace(options, menu=menu[:, (menu != EMPTY).any(axis=0)])


def fit_options(mdp: MDP, options: OptionSet | None) -> OptionSet:
    """Returns the options to use in `mdp`, having checked that the two belong together."""
    if not isinstance(mdp, MDP):
        raise ValueError(f"expected an MDP, such as world.task(goal), not {type(mdp).__name__}")
    options = no_options(mdp) if options is None else options
    _check_single(options)
    if mdp.successors.ndim != 3 or mdp.rewards.ndim != 3:
        raise ValueError("expected one MDP; use jax.vmap for a batch of them")
    for name, ours, theirs in (
        ("states", options.num_states, mdp.num_states),
        ("actions", options._actions or mdp.num_actions, mdp.num_actions),
    ):
        if ours != theirs:
            raise ValueError(f"the options are for {ours} {name}, but the MDP has {theirs}")
    _check_actions(options, mdp.num_actions)
    return options


def slot_table(mdp: MDP, options: OptionSet) -> tuple[jax.Array, jax.Array]:
    """Each slot's first action (EMPTY if the slot is unavailable) and table row, both [S, M]."""
    actions = jnp.arange(mdp.available.shape[1], dtype=jnp.int32)[None]
    offered = mdp.available & jnp.broadcast_to(options._primitives, mdp.available.shape)
    first, rows = jnp.where(offered, actions, EMPTY), jnp.zeros(offered.shape, jnp.int32)
    if not (options.width and options.num_options):
        padding = ((0, 0), (0, options.width))
        return jnp.pad(first, padding, constant_values=EMPTY), jnp.pad(rows, padding)
    states = jnp.arange(options.num_states)[:, None]
    row = options._rows[jnp.maximum(options.menu, 0)]
    action = options._policy[row, states].astype(jnp.int32)
    action = jnp.where(
        (options.menu != EMPTY) & allowed(mdp.available, states, action), action, EMPTY
    )
    return jnp.concatenate([first, action], axis=1), jnp.concatenate([rows, row], axis=1)


def allowed(available: jax.Array, states: jax.Array, actions: jax.Array) -> jax.Array:
    """Whether the mask [S, A] has each action in its state. What is no action at all, it hasn't."""
    return available.at[states, actions.astype(jnp.int32)].get(mode="fill", fill_value=False)


def offered_slots(mdp: MDP, options: OptionSet) -> jax.Array:
    """[S, M] the slots on offer. They stay concrete inside `jit` if all that decides them is."""
    only_the_mask = jax.tree.map(lambda _: None, mdp)
    return at_once(_offered, unchecked_replace(only_the_mask, available=mdp.available), options)


@jax.jit
def _offered(mdp: MDP, options: OptionSet) -> jax.Array:
    return slot_table(mdp, options)[0] != EMPTY


def _check_arrays(
    initiation: jax.Array, policy: jax.Array, termination: jax.Array, primitives: jax.Array
) -> None:
    if initiation.ndim != 2 or not initiation.shape[1]:
        raise ValueError(f"initiation must have the shape [O, S], not {list(initiation.shape)}")
    check_shape("policy", policy, initiation.shape, "[O, S]")
    check_shape("termination", termination, initiation.shape, "[O, S]")
    if primitives.ndim > 1:
        check_shape("primitives", primitives, (initiation.shape[1], primitives.shape[1]), "[S, A]")
    if not is_traced(policy):
        actions, limit = np.asarray(policy), primitives.shape[-1] if primitives.ndim else 2**31
        valid = (actions >= 0) & (actions < np.int64(limit)) & (actions == actions.round())
        refuse_where(~valid, actions, _PLACE, "policy {} is not an action")
    if not is_traced(termination):
        beta = np.asarray(termination)
        valid = (beta >= 0) & (beta <= 1)
        refuse_where(~valid, beta, _PLACE, "termination {:g} is not a probability")


@jax.custom_jvp
def _actions(policy: jax.Array) -> jax.Array:
    """A traced policy's actions. An entry that is none becomes one that no MDP has."""
    actions = policy.astype(jnp.int32)
    is_action = (actions >= 0) & (actions.astype(policy.dtype) == policy)
    return jnp.where(is_action, actions, np.iinfo(np.int32).max)


@_actions.defjvp
def _(*_: Any) -> Any:
    raise ValueError("policy holds the numbers of actions, so it has no derivative")


def _check_single(options: OptionSet) -> None:
    if not isinstance(options, OptionSet):
        raise ValueError(f"expected an OptionSet, not {type(options).__name__}")
    if options.menu.ndim != 2:
        raise ValueError("expected one option set; use jax.vmap for a batch of them")


def _check_actions(options: OptionSet, actions: int) -> None:
    if not is_traced(options._policy, options._rows):
        table = np.asarray(options._policy)
        if table.max(initial=0) < np.int32(actions):
            return
        policy = table[np.asarray(options._rows)]
        problem = f"action {{}} is not among the {actions} actions"
        refuse_where(policy >= np.int32(actions), policy, _PLACE, problem)


def _common_actions(sets: Sequence[OptionSet]) -> int | None:
    """The number of actions, if any set knows it. Refuses sets of different worlds."""
    for options in sets:
        _check_single(options)
    states = sorted({options.num_states for options in sets})
    actions = sorted({options._actions for options in sets if options._actions is not None})
    if len(states) != 1:
        raise ValueError(f"option sets must have one number of states, not {states}")
    if len(actions) > 1:
        raise ValueError(f"option sets must have one number of actions, not {actions}")
    for options in sets:
        if actions and options._actions is None:
            _check_actions(options, actions[0])
    return actions[0] if actions else None


def _stack_padded(arrays: Sequence[jax.Array], fill: int) -> jax.Array:
    xp: Any = jnp if is_traced(arrays) else np
    shape = np.max([array.shape for array in arrays], axis=0)
    dtype = jnp.result_type(*arrays)
    padded = [
        xp.pad(
            xp.asarray(array, dtype), [(0, n) for n in shape - array.shape], constant_values=fill
        )
        for array in arrays
    ]
    return as_array(xp.stack(padded))
