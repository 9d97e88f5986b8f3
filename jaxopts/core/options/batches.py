"""Brings option sets to few shapes, and batches of them to one, so that they compile once."""

from collections.abc import Sequence

import jax
import numpy as np

from jaxopts.core.options.option_set import OptionSet, from_tables, padded
from jaxopts.core.options.tables import EMPTY
from jaxopts.core.pytrees import common_type, unchecked_replace


def trimmed(options: OptionSet) -> OptionSet:
    """A concrete set without the columns of its menu that no state uses."""
    menu = np.asarray(options.menu)
    return unchecked_replace(options, menu=menu[:, (menu != EMPTY).any(axis=0)], _room=0)


def in_a_usual_shape(options: OptionSet, actions: int) -> OptionSet:
    """A concrete set in one of a few shapes, unless it is stochastic or has a room."""
    if options._tables.stochastic or options._room:
        return options
    if nesting := options._nesting:
        count = -(-max(options.num_options, len(options._policy)) // 64) * 64
        nesting = unchecked_replace(nesting, depth=max(nesting.depth, 4), most=count)
        options = unchecked_replace(options, _nesting=nesting)
        return padded(options, -(-options.width // 16) * 16, count, count)
    menu, rows, policy, beta = jax.device_get(
        (trimmed(options).menu, options._rows, options._policy, options._termination)
    )
    used = np.setdiff1d(menu, [EMPTY])
    count = _at_least(len(used), (0, 4, 16, 64))
    width = _at_least(menu.shape[1], (0, 4) if count < 64 else (1, 8) if count > 64 else (8,))
    compact = from_tables(
        np.where(menu == EMPTY, EMPTY, np.searchsorted(used, menu)),
        np.arange(len(used)),
        policy[rows[used]].astype(np.min_scalar_type(-actions)),
        beta[rows[used]].astype(np.float32 if count <= 64 else beta.dtype),
        actions=actions,
        primitives=np.broadcast_to(options.primitives, (len(menu), actions)),
    )
    return padded(compact, width, count, count)


def _at_least(size: int, usual: tuple[int, ...]) -> int:
    """The first of the usual sizes that is enough, or past them a power of two."""
    return next((each for each in usual if each >= size), 1 << (size - 1).bit_length())


def shares_policies(batched: OptionSet) -> bool:
    """Whether a batch differs only in `per_run_axes`, given whether each leaf has a batch axis."""
    return not any(jax.tree.leaves((batched._tables, batched._primitives, batched._names)))


def per_run_axes(example: OptionSet) -> OptionSet:
    """The axes, for `jax.vmap`, of a batch of sets that share their policies and primitives."""
    return unchecked_replace(jax.tree.map(lambda _: None, example), menu=0, _rows=0)


def shapes_for(unions: Sequence[Sequence[OptionSet]], states: int, actions: int) -> OptionSet:
    """The shapes of a set into which the union of each of some lists of plain sets fits."""
    sizes = [np.sum([(s.width, s.num_options, s._policy.shape[0]) for s in u], 0) for u in unions]
    width, count, rows = np.max(sizes, axis=0).tolist()
    sets = [options for union in unions for options in union]
    shape = jax.ShapeDtypeStruct
    return unchecked_replace(
        sets[0],
        menu=shape((states, width), np.int32),
        _rows=shape((count,), np.int32),
        _policy=shape((rows, states), common_type(*{s._policy.dtype for s in sets})),
        _termination=shape((rows, states), common_type(*{s._termination.dtype for s in sets})),
        _primitives=shape((states, actions), bool),
        _names=shape((2,), np.uint32),
        _actions=actions,
    )


def union_in(shapes: OptionSet, parts: Sequence[OptionSet], runs: int) -> OptionSet:
    """The union of some sets or batches that share their policies, as a batch of `shapes_for`."""
    parts, menus, rows = jax.device_get(parts), [], []
    option = policy = 0
    for part in parts:
        menu = np.where(part.menu == EMPTY, EMPTY, part.menu + option)
        menus.append(np.broadcast_to(menu, (runs, *menu.shape[-2:])))
        rows.append(np.broadcast_to(part._rows + policy, (runs, part.num_options)))
        option, policy = option + part.num_options, policy + len(part._policy)
    offered = [np.broadcast_to(part._primitives, shapes._primitives.shape) for part in parts]
    union = unchecked_replace(
        shapes,
        menu=np.concatenate(menus, axis=-1),
        _rows=np.concatenate(rows, axis=-1),
        _policy=np.concatenate([p._policy for p in parts], dtype=shapes._policy.dtype),
        _termination=np.concatenate(
            [p._termination for p in parts], dtype=shapes._termination.dtype
        ),
        _primitives=np.any(offered, axis=0),
        _names=np.zeros(2, np.uint32),
    )
    return padded(union, shapes.width, shapes.num_options, shapes._policy.shape[0])
