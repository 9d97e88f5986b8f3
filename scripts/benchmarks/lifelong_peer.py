"""A scalar numba R-max for the lifelong maze, with frozen estimates and no options."""

from collections.abc import Callable

import numba
import numpy as np
from splitmix import normals, seeds, uniform

import jaxopts as jo

TOLERANCE = 1e-4


def numba_r_max(mdp: jo.MDP, c: int, runs: int, steps: int) -> Callable[[], np.ndarray]:
    """The total rewards of some runs on one task."""
    task = (
        np.array(mdp.successors),
        np.cumsum(np.array(mdp.probabilities), axis=-1),
        np.array(mdp.rewards[..., 0]),
        float(mdp.reward_noise),
        float(mdp.discount),
        int(mdp.start.argmax()),
    )
    return lambda: np.array([_r_max(word, c, steps, *task) for word in seeds(runs)])


@numba.njit
def _r_max(
    word: np.ndarray,
    c: int,
    steps: int,
    successors: np.ndarray,
    cumulative: np.ndarray,
    rewards: np.ndarray,
    noise: float,
    discount: float,
    state: int,
) -> float:
    states, actions, outcomes = successors.shape
    sums, seen = np.zeros((states, actions)), np.zeros(successors.shape)
    values = np.full(states, rewards.max() / (1 - discount))
    visits, policy, total = np.zeros(states, np.int64), np.zeros(states, np.int64), 0.0
    spare = 0.0
    for step in range(steps):
        known = visits[state] >= c * actions
        action = policy[state] if known else visits[state] % actions
        draw, outcome = uniform(word), 0
        for k in range(outcomes - 1):
            outcome += draw >= cumulative[state, action, k]
        normal, spare = (spare, 0.0) if step % 2 else normals(word)
        reward = rewards[state, action] + noise * normal
        total += reward
        if not known:
            visits[state] += 1
            sums[state, action] += reward / c
            seen[state, action, outcome] += discount / c
            if visits[state] == c * actions:
                values = _plan(visits >= c * actions, sums, seen, successors, values, policy)
        state = successors[state, action, outcome]
    return total


@numba.njit
def _plan(
    known: np.ndarray,
    reward: np.ndarray,
    weights: np.ndarray,
    successors: np.ndarray,
    values: np.ndarray,
    policy: np.ndarray,
) -> np.ndarray:
    change = np.inf
    while change > TOLERANCE:
        after, change = values.copy(), 0.0
        for state in np.flatnonzero(known):
            best = -np.inf
            for action in range(reward.shape[1]):
                q = reward[state, action]
                for k in range(weights.shape[2]):
                    q += weights[state, action, k] * values[successors[state, action, k]]
                if q > best:
                    best, policy[state] = q, action
            after[state], change = best, max(change, abs(best - values[state]))
        values = after
    return values
