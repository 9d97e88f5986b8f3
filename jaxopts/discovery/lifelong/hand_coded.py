"""The hand-coded options of the lifelong maze (Brunskill and Li 2014, §6)."""

import dataclasses

import jax
import numpy as np

from jaxopts.core.options import OptionSet
from jaxopts.core.options.menus import build_menu
from jaxopts.core.options.option_set import from_tables
from jaxopts.core.pytrees import require_concrete
from jaxopts.discovery.shared.traits import traits
from jaxopts.domains.built_in.four_rooms import four_rooms_floor, room_numbers
from jaxopts.domains.domain import Domain, as_domain
from jaxopts.planning.host import TaskModel, first_best

_UPPER_DOOR, _RIGHT_DOOR = (3, 6), (7, 9)


@traits(one_set_per="sweep")
def hand_coded(key: jax.Array, world: Domain) -> OptionSet:
    """Options from the rooms to two doors, and from those doors to each goal; no primitives.

    The upper left room leads to the upper door, the lower right one to the right door, and the
    other two to both. A policy maximises the discounted chance of reaching its target, and stops
    only there, even after a reset. It ignores `key`, and runs on the host.
    """
    world = as_domain(world)
    require_concrete("hand_coded", world)
    cells = np.asarray(world.cells)
    if world.episodic or not np.array_equal(cells, np.argwhere(four_rooms_floor())):
        raise ValueError("the hand-coded options are for the domain lifelong-rooms")
    states, rooms = np.arange(world.num_states), room_numbers()
    doors = [world.state_at(*_UPPER_DOOR), world.state_at(*_RIGHT_DOOR)]
    far_rooms = rooms[[world.state_at(11, 11), world.state_at(1, 1)]]
    targets = np.append(doors, world.goals)
    initiation = [(rooms > 0) & (rooms != far) for far in far_rooms]
    initiation += [np.isin(states, doors)] * len(world.goals)
    policy = np.array([_policy_to(world, target) for target in targets], np.int8)
    return from_tables(
        build_menu(np.array(initiation)),
        np.arange(len(targets)),
        policy,
        states == targets[:, None],
        actions=world.num_actions,
        primitives=False,
    )


def _policy_to(world: Domain, target: int) -> np.ndarray:
    arrives = np.asarray(world.dynamics.successors) == target
    reaching = dataclasses.replace(world.dynamics, rewards=arrives, terminates=arrives)
    return first_best(TaskModel.of(reaching).optimal_q(epsilon=1e-9)[..., 0])
