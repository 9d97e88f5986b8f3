"""A scalar numba MacroQ for path options and equally likely starts."""

from collections.abc import Callable

import numba
import numpy as np
from splitmix import seeds, uniform
from workload import ALPHA, DISCOUNT, EPSILON

import jaxopts as jo


def numba_macro_q(
    mdp: jo.MDP, options: jo.OptionSet, runs: int, steps: int
) -> Callable[[], np.ndarray]:
    """The total rewards of some runs. Each state lists only the choices that it has."""
    actions = np.where(mdp.available, np.arange(mdp.num_actions), -1)
    slots = np.hstack([actions, np.where(options.menu < 0, -1, options.menu + mdp.num_actions)])
    tables = (
        np.array(mdp.successors),
        np.cumsum(np.array(mdp.probabilities), axis=-1),
        np.array(mdp.rewards),
        np.array(mdp.terminates),
        np.flatnonzero(mdp.start),
        np.take_along_axis(slots, np.argsort(slots < 0, stable=True), axis=1),
        (slots >= 0).sum(axis=1),
        np.array(options.policy),
        np.array(options.termination, bool),
    )
    return lambda: np.array([_macro_q(word, steps, *tables) for word in seeds(runs)])


@numba.njit
def _macro_q(
    word: np.ndarray,
    steps: int,
    successors: np.ndarray,
    cumulative: np.ndarray,
    rewards: np.ndarray,
    terminates: np.ndarray,
    starts: np.ndarray,
    choices: np.ndarray,
    counts: np.ndarray,
    policy: np.ndarray,
    stops: np.ndarray,
) -> float:
    _, actions, outcomes = successors.shape
    q = np.zeros(choices.shape)
    state, step, total = starts[int(uniform(word) * len(starts))], 0, 0.0
    while step < steps:
        origin, slot = state, _choose(word, q, state, counts[state])
        option = choices[state, slot] - actions
        gain, discount = 0.0, 1.0
        while True:
            action = option + actions if option < 0 else policy[option, state]
            draw, outcome = uniform(word), 0
            for k in range(outcomes - 1):
                outcome += draw >= cumulative[state, action, k]
            reward, done = rewards[state, action, outcome], terminates[state, action, outcome]
            state = successors[state, action, outcome]
            total, gain = total + reward, gain + discount * reward
            discount, step = discount * DISCOUNT, step + 1
            if done or option < 0 or stops[option, state] or step == steps:
                break
        if done:
            state = starts[int(uniform(word) * len(starts))]
        else:
            best = q[state, 0]
            for other in range(1, counts[state]):
                best = max(best, q[state, other])
            gain += discount * best
        q[origin, slot] += ALPHA * (gain - q[origin, slot])
    return total


@numba.njit(inline="always")
def _choose(word: np.ndarray, q: np.ndarray, state: int, slots: int) -> int:
    if uniform(word) < EPSILON:
        return int(uniform(word) * slots)
    best, ties = 0, 1
    for slot in range(1, slots):
        if q[state, slot] > q[state, best]:
            best, ties = slot, 1
        elif q[state, slot] == q[state, best]:
            ties += 1
            if uniform(word) * ties < 1:
                best = slot
    return best
