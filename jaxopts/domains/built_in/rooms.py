"""A square of equal rooms, of any size."""

import numpy as np
from jax.typing import ArrayLike

from jaxopts.core.checks import check_count
from jaxopts.domains.domain import Domain
from jaxopts.domains.grids import GOAL_REWARD, STEP_REWARD, Layout, check_size, grid_domain


def rooms(
    per_side: int = 3,
    room_size: int = 5,
    *,
    success: ArrayLike = 0.67,
    moves: int = 4,
    slip: str = "others",
    step_reward: ArrayLike = STEP_REWARD,
    goal_reward: ArrayLike = GOAL_REWARD,
) -> Domain:
    """`per_side` × `per_side` square rooms, with a door in the middle of each inner wall.

    A room is `room_size` cells wide. The other arguments are `open_grid`'s.
    """
    check_count("per_side", per_side)
    check_count("room_size", room_size)
    side = int(per_side) * (int(room_size) + 1) + 1
    check_size(side, side)
    places = np.arange(1, side - 1) % (room_size + 1)
    inside, middle = places > 0, places == (room_size + 1) // 2
    free = np.outer(inside, inside) | middle[:, None] | middle[None]
    return grid_domain(Layout(free=np.pad(free, 1)), success, moves, slip, step_reward, goal_reward)
