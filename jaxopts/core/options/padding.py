"""Pads the option sets of different batches to one shape, so that one compilation serves them."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxopts.core.options import EMPTY, OptionSet
from jaxopts.core.pytrees import unchecked_replace


def room_for(unions: Sequence[Sequence[OptionSet]], states: int, actions: int) -> OptionSet:
    """The shapes of a set into which the union of each of some lists of sets fits."""
    sizes = [np.sum([(s.width, s.num_options, s._policy.shape[0]) for s in u], 0) for u in unions]
    width, count, rows = np.max(sizes, axis=0).tolist()
    shapes: dict[str, Any] = {
        "menu": ((states, width), np.int32),
        "_rows": ((count,), np.int32),
        "_primitives": ((states, actions), bool),
        "_names": ((2,), np.uint32),
    }
    for name in ("_policy", "_termination"):
        dtypes = {getattr(options, name).dtype for union in unions for options in union}
        shapes[name] = (rows, states), jax.numpy.result_type(*dtypes)
    fields: Any = {name: jax.ShapeDtypeStruct(*shape) for name, shape in shapes.items()}
    return OptionSet(**fields, _actions=actions)


def padded(parts: Sequence[OptionSet], room: OptionSet, runs: int) -> OptionSet:
    """The union of a batch's sets, which share their tables, with empty slots to fill the room."""
    batch = jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), room)
    menu, rows = np.full((runs, *room.menu.shape), EMPTY, np.int32), np.tile(batch._rows, (runs, 1))
    slot = option = row = 0
    for part in jax.device_get(parts):
        width, count, length = part.menu.shape[-1], part._rows.shape[-1], len(part._policy)
        menu[..., slot : slot + width] = np.where(part.menu == EMPTY, EMPTY, part.menu + option)
        rows[:, option : option + count] = part._rows + row
        batch._policy[row : row + length] = part._policy
        batch._termination[row : row + length] = part._termination
        batch._primitives[...] |= part._primitives
        slot, option, row = slot + width, option + count, row + length
    return unchecked_replace(batch, menu=menu, _rows=rows)
