"""Conversion between an MDP's lists of outcomes and transition matrices, dense or sparse."""

import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxopts.core.checks import (
    as_flags,
    check_limit,
    check_name,
    check_shape,
    check_whole,
    refuse_where,
)
from jaxopts.core.pytrees import array_module, is_traced
from jaxopts.core.tables import Tables
from jaxopts.core.types import Table

LAYOUTS = {"sas": "[S, A, S]", "ass": "[A, S, S]", "ssa": "[S, S, A]"}
_MAX_DENSE_ENTRIES = 2**28

_BARRING = np.finfo(np.float32).min
"""People write the lowest float for −inf. As a number, it would overflow the first sum."""


def outcomes_from_dense(
    transitions: Table,
    rewards: Table,
    layout: str | None,
    available: Table,
    terminal: Table,
    paid_on: str,
) -> dict[str, Table]:
    """The arguments of `MDP` for those of `MDP.from_dense`."""
    transitions, rewards = _unboxed(transitions), _unboxed(rewards)
    given = _shape(transitions)
    if (layout := _layout(given, layout)) == "ssa":
        transitions = _numbers(transitions).transpose(2, 0, 1)
        rewards = _numbers(rewards).transpose(2, 0, 1) if _shape(rewards) == given else rewards
        given, layout = transitions.shape, "ass"
    states = given[-1]
    actions = int(np.prod(given[:-1])) // states
    matrix = _rows_by_pair(transitions, layout, states, actions)
    if is_traced(matrix):
        successors, probabilities = np.broadcast_to(np.arange(states), matrix.shape), matrix
    else:
        successors, probabilities = _compress(sparse.csr_array(matrix), actions)
    paid = _outcome_rewards(rewards, given, layout, successors, paid_on)
    xp = array_module(probabilities, paid, available, terminal)
    successors, probabilities, paid = (
        x.reshape(states, actions, -1) for x in (successors, probabilities, paid)
    )
    # A reward of −inf bars its action, unless it belongs to an outcome that can't happen.
    barred = paid <= _BARRING
    usable = payable = ~((barred & (probabilities != 0)).any(axis=-1) | barred.all(axis=-1))
    if available is not None:
        check_shape("available", available, (states, actions), "[S, A]")
        usable = usable & xp.asarray(as_flags("available", available, ("state", "action")))
    ends = np.zeros(states, bool)
    if terminal is not None:
        check_shape("terminal", terminal, (states,), "[S]")
        ends = xp.asarray(as_flags("terminal", terminal, ["state"]))
    leavable = usable & ~ends[:, None]
    if terminal is not None and paid_on == "exit" and _shape(rewards) in ((states,), (states, 1)):
        # A terminal state's own reward is paid by one last step, unless all steps pay the same.
        own = paid[:, 0, 0]
        pays = ends & (own != 0) & (own > _BARRING) & (own != own[0]).any()
        last = pays[:, None, None] & (np.arange(actions) == 0)[None, :, None]
        successors = xp.where(last, np.arange(states)[:, None, None], successors)
        probabilities = xp.where(last, np.arange(paid.shape[2])[None, None] == 0, probabilities)
        usable, terminates = leavable | last[..., 0], (ends & ~pays)[successors] | last
    else:
        if xp is np and paid_on == "exit" and ends.any():
            tables = Tables(successors, probabilities, paid, ends[successors], usable)
            _refuse_unpaid(tables, ends, by_transition=_shape(rewards) == given)
        usable, terminates = leavable, ends[successors]
    if xp is np:
        entered = np.isin(np.arange(states), successors[usable[..., None] & (probabilities != 0)])
        problem = "every action has the reward −inf, but the state can be entered; bar the actions "
        problem += "that lead there too, or if it ends the episode, mark it as terminal"
        refuse_where(entered & ~payable.any(axis=1) & ~ends, entered, ["state"], problem)
    ignored = ~usable[..., None] | ((barred | ~xp.isfinite(paid)) & (probabilities == 0))
    return {
        "successors": successors,
        "probabilities": xp.where(usable[..., None], probabilities, 0),
        "rewards": xp.where(ignored, 0, paid),
        "terminates": terminates,
        "available": usable,
    }


def by_pair(
    transitions: Table, rewards: Table, s_indices: Table, a_indices: Table
) -> tuple[Table, Table, np.ndarray]:
    """The transitions [S·A, S], rewards [S, A] and mask [S, A] of quantecon's L listed pairs."""
    if s_indices is None or a_indices is None or len(_shape(transitions)) != 2:
        raise ValueError("give both s_indices and a_indices, with transitions of the shape [L, S]")
    count, states = _shape(transitions)
    actions = max(count, _MAX_DENSE_ENTRIES // states)
    for name, values, most in (("s_indices", s_indices, states), ("a_indices", a_indices, actions)):
        check_shape(name, values, (count,), "[L]")
        check_whole(name, values, 0, most - 1)
    check_shape("rewards", rewards, (count,), "[L]")
    pairs = np.asarray(s_indices), np.asarray(a_indices)
    rows = np.full((states, 1 + int(pairs[1].max())), -1)
    rows[pairs] = np.arange(count)
    refuse_where(rows[pairs] != np.arange(count), pairs[0], ["pair"], "it is listed again later")
    matrix = transitions if sparse.issparse(transitions) else _numbers(transitions)
    matrix = matrix if is_traced(matrix) else sparse.csr_array(matrix)
    return matrix[rows.clip(0).ravel()], _numbers(rewards)[rows.clip(0)], rows >= 0


def _refuse_unpaid(tables: Tables, terminal: np.ndarray, by_transition: bool) -> None:
    """Refuses a reward for leaving a terminal state, unless it says nothing about that state.

    It doesn't if its action pays the same in every step that can't end the episode, or if rewards
    are given `by_transition` and every step into the same state pays it.
    """
    successors, chances, rewards, ends, available = map(np.asarray, tables)
    offered = available[..., None] & (rewards > _BARRING)
    live = offered & (chances != 0) & ~terminal[:, None, None]
    ordinary = live & ~(live & ends).any(axis=2, keepdims=True)
    ordinary = np.where(ordinary.any(axis=(0, 2), keepdims=True), ordinary, live)

    def is_shared(groups: np.ndarray, steps: np.ndarray) -> np.ndarray:
        lowest, highest = np.full((2, groups.max() + 1), [[np.inf], [-np.inf]])
        np.minimum.at(lowest, groups[steps], rewards[steps])
        np.maximum.at(highest, groups[steps], rewards[steps])
        return np.isclose(rewards, lowest[groups]) & np.isclose(rewards, highest[groups])

    usual = (rewards == 0) | is_shared(np.indices(rewards.shape)[1], ordinary)
    usual |= is_shared(np.zeros_like(successors), live)
    if by_transition:
        usual |= is_shared(successors, live)
    # A terminal state's row of transitions may be empty, and then its first outcome stands in.
    own = offered & terminal[:, None, None] & ((chances != 0) | (np.arange(rewards.shape[2]) == 0))
    problem = (
        "the state is terminal, so its reward {:g} would never be paid; make it 0, or give "
        'rewards [S] with rewards_on="exit" or "entry"'
    )
    refuse_where(own & ~usual & live.any(), rewards, ("state", "action"), problem)


def dense_from_outcomes(tables: Tables, layout: str) -> tuple[np.ndarray, np.ndarray]:
    """The result of `MDP.to_dense`."""
    check_name("layout", layout, LAYOUTS)
    states, actions = tables.available.shape
    _check_size(states * actions * states, f"a dense table of {states:,} states")
    successors, chances, rewards, terminates, available = map(np.asarray, tables)
    chances = chances * available[..., None]
    rewards = (chances * rewards).sum(axis=-1)
    ends, inert = terminates & (chances > 0), tables.inert_states()
    # An inert state can absorb the transitions that end there.
    elsewhere = ends & ~inert[successors] & ~inert[:, None, None]
    size = states + int(elsewhere.any())
    transitions = np.zeros((size, actions, size), chances.dtype)
    pairs = np.indices(successors.shape, sparse=True)[:2]
    live = ~inert[:, None, None]
    np.add.at(transitions, (*pairs, np.where(elsewhere, states, successors)), chances * live)
    empty_states, empty_actions = np.nonzero(~transitions.any(axis=-1))
    transitions[empty_states, empty_actions, empty_states] = 1
    rewards = np.where(available | ~available.any(axis=1, keepdims=True), rewards, -np.inf)
    rewards = np.pad(rewards, ((0, size - states), (0, 0)))
    order = {"sas": (0, 1, 2), "ass": (1, 0, 2), "ssa": (0, 2, 1)}[layout]
    return transitions.transpose(order), rewards


def _unboxed(table: Table) -> Table:
    """A list in place of an array of objects, such as one of matrices."""
    return table.tolist() if isinstance(table, np.ndarray) and table.dtype == object else table


def _is_sparse_list(table: Table) -> bool:
    return isinstance(table, list | tuple) and any(sparse.issparse(item) for item in table)


def _shape(table: Table) -> tuple[int, ...]:
    if not (isinstance(table, list | tuple) and any(np.ndim(item) == 2 for item in table[:1])):
        return tuple(np.shape(table))
    shapes = sorted({np.shape(matrix) for matrix in table})
    if len(shapes) > 1:
        raise ValueError(f"the matrices of a list must have one shape, not {shapes}")
    return (len(table), *shapes[0])


def _layout(shape: tuple[int, ...], layout: str | None) -> str:
    """The layout that was given, if the shape allows it, or else the only one that it allows."""
    if layout is not None:
        check_name("layout", layout, LAYOUTS)
    fits: list[str] = []
    if len(shape) == 3 and 0 not in shape:
        fits = [name for name in LAYOUTS if len({*np.delete(shape, name.index("a"))}) == 1]
    elif len(shape) == 2 and 0 not in shape and shape[0] % shape[1] == 0:
        fits = ["sas", "ass"][: 1 if layout is None and shape[0] == shape[1] else 2]
    if not fits or (layout is not None and layout not in fits):
        wanted = LAYOUTS[layout] if layout else " or ".join(LAYOUTS.values())
        raise ValueError(f"transitions must have the shape {wanted}, not {list(shape)}")
    if layout is None and len(fits) > 1 and shape[-1] > 1:
        raise ValueError(
            f"the layout of transitions with the shape {list(shape)} is ambiguous; give the layout "
            '"sas" for [state, action, next state] or "ass" for [action, state, next state]'
        )
    return layout or fits[0]


def _rows_by_pair(table: Table, layout: str, states: int, actions: int) -> Table:
    """[S·A, S] a table of either layout, with the row s·A + a for state s and action a."""
    if _is_sparse_list(table):
        table = sparse.vstack(
            [sparse.csr_array(m if sparse.issparse(m) else _numbers(m)) for m in table]
        )
    if sparse.issparse(table):
        matrix = sparse.csr_array(table.reshape(states * actions, states), copy=True)
    else:
        matrix = _numbers(table).reshape(states * actions, states)
    if layout == "sas":
        return matrix
    return matrix[np.arange(states * actions).reshape(actions, states).T.ravel()]


def _compress(matrix: sparse.csr_array, actions: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's columns and values [S·A, K], padded with impossible steps that stay put."""
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    counts = np.diff(matrix.indptr)
    width = max(1, int(counts.max()))
    state, action = divmod(int(counts.argmax()), actions)
    _check_size(len(counts) * width, f"state {state}, action {action}: {width:,} outcomes for all")
    filled = np.arange(width) < counts[:, None]
    successors = np.repeat(np.arange(len(counts), dtype=np.int32)[:, None] // actions, width, 1)
    probabilities = np.zeros(filled.shape, matrix.dtype)
    successors[filled], probabilities[filled] = matrix.indices, matrix.data
    return successors, probabilities


def _outcome_rewards(
    rewards: Table, given: tuple[int, ...], layout: str, successors: Table, paid_on: str
) -> Table:
    """[S·A, K] the reward of each outcome, from one for each state, pair or transition."""
    states, shape = given[-1], _shape(rewards)
    actions, pairs = len(successors) // states, np.arange(len(successors))[:, None]
    check_name("value of rewards_on", paid_on, ("exit", "entry"))
    if paid_on == "entry":
        if shape not in ((states,), (states, 1)):
            raise ValueError(f"rewards on entry must have the shape [{states}], not {list(shape)}")
        return _numbers(rewards).ravel()[successors]
    if shape == given and shape != (states, actions):
        matrix = _rows_by_pair(rewards, layout, states, actions)
        paid = matrix[np.broadcast_to(pairs, successors.shape), successors]
        return paid.toarray() if sparse.issparse(paid) else paid
    rewards = _numbers(rewards.toarray() if sparse.issparse(rewards) else rewards)
    if shape in ((), (states,), (states, 1)):
        table = rewards.reshape(-1, 1)
    elif shape == (states, actions) or (layout == "sas" and shape == (states * actions,)):
        table = rewards.reshape(states, actions)
    elif layout == "ass" and shape in ((actions, states), (states * actions,)):
        table = rewards.reshape(actions, states).T
    else:
        raise ValueError(
            f"rewards must have the shape [{states}] or [{states}, {actions}], or that of the "
            f"transitions, {list(given)}, not {list(shape)}"
        )
    xp = array_module(table)
    return xp.broadcast_to(table[..., None], (states, actions, successors.shape[1]))


def _numbers(table: Table) -> Table:
    array = jnp.asarray(table) if is_traced(table) else np.asarray(table)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"transitions and rewards must be numbers, not {array.dtype} values")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _check_size(entries: int, what: str) -> None:
    check_limit(entries, _MAX_DENSE_ENTRIES, f"{what} would take {entries:,} entries,")
