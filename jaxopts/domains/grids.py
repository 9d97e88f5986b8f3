"""How the layout of a grid becomes a world."""

import dataclasses

import numpy as np
from jax.typing import ArrayLike

from jaxopts.core.checks import check_limit, check_name, check_scalar
from jaxopts.core.mdp import MDP
from jaxopts.core.pytrees import array_module
from jaxopts.domains.domain import Domain, fall_cost

MAX_CELLS = 2048 * 2048
STEP_REWARD = -1.0
GOAL_REWARD = 51.0
DISCOUNT = 0.9

MOVES = {
    4: np.array([(-1, 0), (1, 0), (0, -1), (0, 1)]),
    8: np.array([(-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1)]),
}
"""Each action's change of row and column: up, down, left, right; or clockwise from north."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """What a map says about its cells.

    Attributes:
        free: [rows, columns] the cells that are not walls.
        starts: [rows, columns] the cells marked as starts, or None.
        goals: [rows, columns] the cells marked as goals, or None.
        entry_rewards: [rows, columns] what the step into a cell pays if not NaN, or None.
        bonuses: [rows, columns] what is added to any step that ends in a cell, or None.
        holes: [rows, columns] the cells that end an episode without being its goal, or None.
        cuts_corners: whether a diagonal move may pass the corner of a wall.
    """

    free: np.ndarray
    starts: np.ndarray | None = None
    goals: np.ndarray | None = None
    entry_rewards: np.ndarray | None = None
    bonuses: np.ndarray | None = None
    holes: np.ndarray | None = None
    cuts_corners: bool = True


def check_size(rows: int, cols: int) -> None:
    """Refuses a grid with too many cells."""
    check_limit(rows * cols, MAX_CELLS, f"a grid of {rows} × {cols} is", "cells")


def check_pairs(pairs: int, world: str) -> None:
    """Refuses a world with too many pairs of a state and an action."""
    check_limit(pairs, 2**24, f"{world} are", "pairs of a state and an action")


def grid_domain(
    layout: Layout,
    success: ArrayLike,
    moves: int,
    slip: str,
    step_reward: ArrayLike,
    goal_reward: ArrayLike,
) -> Domain:
    """The domain of a layout. Its states are the free cells, numbered row by row."""
    check_scalar("success", success, 0, 1)
    check_scalar("step_reward", step_reward)
    xp = array_module(success, step_reward)
    directions = _outcome_directions(moves, slip)
    cells = np.argwhere(layout.free)
    starts, goals, holes = (
        _marked(marks, layout.free) for marks in (layout.starts, layout.goals, layout.holes)
    )
    successors = neighbours(layout.free, MOVES[moves], layout.cuts_corners)[:, directions]
    successors[holes] = holes[:, None, None]
    intended = directions == np.arange(moves)[:, None]
    chances = xp.where(
        intended, xp.asarray(success), (1 - xp.asarray(success)) / (directions.shape[1] - 1)
    )
    rewards = xp.broadcast_to(xp.asarray(step_reward, float), successors.shape)
    if layout.entry_rewards is not None and not np.isnan(layout.entry_rewards).all():
        on_entry = layout.entry_rewards[layout.free][successors]
        stays = successors == np.arange(len(cells))[:, None, None]
        rewards = xp.where(stays | np.isnan(on_entry), rewards, on_entry)
    if layout.bonuses is not None and layout.bonuses.any():
        rewards = rewards + layout.bonuses[layout.free][successors]
    is_hole = np.isin(np.arange(len(cells)), holes)
    if len(holes):
        falls = is_hole[successors] & (rewards < 0)
        rewards = xp.where(falls, fall_cost(DISCOUNT, len(cells)) * rewards, rewards)
        rewards = xp.where(is_hole[:, None, None], 0, rewards)
    floor = np.flatnonzero(~is_hole | is_hole.all())
    first = starts if len(starts) else floor
    dynamics = MDP(
        successors=successors,
        probabilities=xp.broadcast_to(chances, successors.shape),
        rewards=rewards,
        terminates=is_hole[successors],
        start=np.bincount(first, minlength=len(cells)) / len(first),
        discount=DISCOUNT,
    )
    any_cell = np.setdiff1d(floor, starts if len(starts) == 1 else [])
    return Domain(
        dynamics=dynamics,
        goals=goals if len(goals) else any_cell,
        goal_reward=goal_reward,
        default_goal=goals if len(goals) else None,
        holes=is_hole if len(holes) else None,
        cells=cells,
        shape=(layout.free.shape[0], layout.free.shape[1]),
    )


def _marked(marks: np.ndarray | None, free: np.ndarray) -> np.ndarray:
    return np.flatnonzero([] if marks is None else marks[free])


def _outcome_directions(moves: int, slip: str) -> np.ndarray:
    """[A, K] the directions in which each action can take the agent."""
    if moves not in MOVES:
        raise ValueError(f"moves must be 4 or 8, not {moves!r}")
    check_name("slip", slip, ("others", "sideways"))
    at_right_angles = MOVES[moves] @ MOVES[moves].T == 0
    possible = at_right_angles | np.eye(moves, dtype=bool) | (slip == "others")
    return np.nonzero(possible)[1].reshape(moves, -1)


def neighbours(free: np.ndarray, offsets: np.ndarray, cuts_corners: bool = True) -> np.ndarray:
    """[S, directions] where each move leads."""
    states = np.arange(free.sum(), dtype=np.int32)
    numbers = np.full(np.add(free.shape, 2), -1, np.int32)
    numbers[1:-1, 1:-1][free] = states
    rows, columns = np.nonzero(free)
    targets = []
    for down, right in offsets:
        target = numbers[rows + 1 + down, columns + 1 + right]
        if not cuts_corners:
            beside = numbers[rows + 1 + down, columns + 1], numbers[rows + 1, columns + 1 + right]
            target = np.where(np.minimum(*beside) < 0, -1, target)
        targets.append(np.where(target < 0, states, target))
    return np.stack(targets, axis=1)
