"""The maze of *PAC-inspired Option Discovery in Lifelong RL* (Brunskill and Li 2014, §6)."""

import itertools

import numpy as np
from jax.typing import ArrayLike

from jaxopts.core.checks import check_scalar
from jaxopts.core.mdp import MDP
from jaxopts.core.pytrees import array_module, is_traced
from jaxopts.domains.built_in.four_rooms import four_rooms_floor
from jaxopts.domains.domain import Domain
from jaxopts.domains.grids import DISCOUNT, MOVES, neighbours

_START = (1, 11)
_LOW_REWARD = 0.1


def lifelong_rooms(
    *,
    success: ArrayLike = 0.8,
    goal_reward: ArrayLike = 1.0,
    reward_noise: ArrayLike = 0.1,
    high_goals: int = 2,
) -> Domain:
    """Four rooms without episodes. Any action in one of its 17 goals pays, and resets to (1, 11).

    Args:
        success: the probability of the intended one of 8 moves, which are numbered clockwise from
            north. Its rotations by 90°, 180° and 270° share the rest.
        goal_reward: what a task's high goals pay. The other goals pay 0.1.
        reward_noise: the σ of a Gaussian added at every step.
        high_goals: the high goals of a drawn task: 1, or as in the paper's phase 2, one in the
            upper left room and a second among all others.
    """
    check_scalar("success", success, 0, 1)
    check_scalar("reward_noise", reward_noise, 0)
    if high_goals not in (1, 2):
        raise ValueError(f"high_goals must be 1 or 2, not {high_goals!r}")
    xp = array_module(success)
    floor = four_rooms_floor()
    cells = np.argwhere(floor)
    rows, columns = cells.T
    upper = (rows < 6) & (columns < 6) & ((rows == 1) | (columns == 1))
    lower = (rows > 7) & (columns > 6) & ((rows == 11) | (columns == 11))
    start, resets = (cells == _START).all(axis=1), (upper | lower)[:, None, None]
    directions = (np.arange(8)[:, None] + np.arange(0, 8, 2)) % 8
    successors = np.where(resets, start.argmax(), neighbours(floor, MOVES[8])[:, directions])
    chances = xp.where(np.arange(4) == 0, xp.asarray(success), (1 - xp.asarray(success)) / 3)
    dynamics = MDP(
        successors=successors,
        probabilities=xp.broadcast_to(chances, successors.shape),
        rewards=np.broadcast_to(_LOW_REWARD * resets, successors.shape),
        start=start,
        discount=DISCOUNT,
        reward_noise=reward_noise if is_traced(reward_noise) or reward_noise else None,
    )
    goals = np.flatnonzero(resets)
    pairs = [pair for pair in itertools.product(np.flatnonzero(upper), goals) if len({*pair}) == 2]
    return Domain(
        dynamics=dynamics,
        goals=goals,
        goal_reward=goal_reward,
        goal_sets=pairs if high_goals == 2 else None,
        episodic=False,
        cells=cells,
        shape=(floor.shape[0], floor.shape[1]),
    )
