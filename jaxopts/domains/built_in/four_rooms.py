"""The four rooms of Sutton, Precup and Singh (1999)."""

import numpy as np
from jax.typing import ArrayLike
from scipy import ndimage

from jaxopts.domains.domain import Domain
from jaxopts.domains.grids import GOAL_REWARD, STEP_REWARD, Layout, grid_domain

_DOORS = (3, 10, 6, 7), (6, 6, 2, 9)  # the rows and the columns


def four_rooms(
    *,
    success: ArrayLike = 0.67,
    moves: int = 4,
    slip: str = "others",
    step_reward: ArrayLike = STEP_REWARD,
    goal_reward: ArrayLike = GOAL_REWARD,
) -> Domain:
    """The 104 cells of Sutton, Precup and Singh (1999); the arguments are `open_grid`'s."""
    layout = Layout(free=four_rooms_floor())
    return grid_domain(layout, success, moves, slip, step_reward, goal_reward)


def four_rooms_floor() -> np.ndarray:
    """[13, 13] the free cells of four rooms."""
    free = np.pad(np.ones((11, 11), bool), 1)
    free[:, 6] = free[6, :6] = free[7, 6:] = False
    free[_DOORS] = True
    return free


def room_numbers() -> np.ndarray:
    """[104] each state's room in four rooms, from 1 to 4, or 0 for a door."""
    inside = four_rooms_floor()
    inside[_DOORS] = False
    return ndimage.label(inside)[0][four_rooms_floor()]
