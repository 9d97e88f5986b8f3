"""Options that are given by the actions in a few states, and end on leaving those states."""

from collections.abc import Collection, Sequence

import numpy as np

from jaxopts.core.options import OptionSet
from jaxopts.core.options.menus import listed_menu
from jaxopts.core.options.option_set import from_tables

PartialPolicy = dict[int, int]


def from_partial_policies(
    policies: Sequence[PartialPolicy],
    starts: Sequence[Collection[int]],
    primitives: np.ndarray,
    one_step: Collection[int] = (),
) -> OptionSet:
    """An option for each policy, which can begin in its `starts`, beside the `primitives` [S, A].

    The options whose numbers are in `one_step` always end after one step.
    """
    shape, actions = (len(policies), len(primitives)), primitives.shape[1]
    table, stops = np.zeros(shape, np.min_scalar_type(-actions)), np.ones(shape, bool)
    for number, policy in enumerate(policies):
        table[number, [*policy]] = [*policy.values()]
        stops[number, [*policy]] = number in one_step
    rows, states = np.arange(len(policies)), np.array([s for own in starts for s in own], int)
    menu = listed_menu(rows.repeat([*map(len, starts)]), states, len(primitives))
    return from_tables(menu, rows, table, stops, actions=actions, primitives=primitives)
