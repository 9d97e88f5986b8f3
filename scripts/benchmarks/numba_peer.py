"""A scalar numba MacroQ for options with a certain β and equally likely starts."""

from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np
from splitmix import seeds, uniform
from workload import ALPHA, DISCOUNT, EPSILON

import jaxopts as jo


class Tables(NamedTuple):
    """A task and its options. Each state lists only the `choices` that it has."""

    successors: np.ndarray
    cumulative: np.ndarray
    rewards: np.ndarray
    terminates: np.ndarray
    starts: np.ndarray
    choices: np.ndarray
    counts: np.ndarray
    policy: np.ndarray
    stops: np.ndarray


def tables_of(mdp: jo.MDP, options: jo.OptionSet) -> Tables:
    """The arrays that the peers read."""
    actions = np.where(mdp.available & options.primitives, np.arange(mdp.num_actions), -1)
    slots = np.hstack([actions, np.where(options.menu < 0, -1, options.menu + mdp.num_actions)])
    return Tables(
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


def numba_macro_q(
    mdp: jo.MDP, options: jo.OptionSet, runs: int, steps: int
) -> Callable[[], np.ndarray]:
    """The total rewards of some runs."""
    tables = tables_of(mdp, options)
    return lambda: np.array([_macro_q(word, steps, tables) for word in seeds(runs)])


@numba.njit
def _macro_q(word: np.ndarray, steps: int, t: Tables) -> float:
    q, actions = np.zeros(t.choices.shape), t.successors.shape[1]
    state, step, total = t.starts[int(uniform(word) * len(t.starts))], 0, 0.0
    while step < steps:
        origin, slot = state, choose(word, q, state, t.counts[state])
        option = t.choices[state, slot] - actions
        gain, discount = 0.0, 1.0
        while True:
            action = option + actions if option < 0 else t.policy[option, state]
            state, reward, done = outcome_of(word, t, state, action)
            total, gain = total + reward, gain + discount * reward
            discount, step = discount * DISCOUNT, step + 1
            if done or option < 0 or t.stops[option, state] or step == steps:
                break
        if done:
            state = t.starts[int(uniform(word) * len(t.starts))]
        else:
            best = q[state, 0]
            for other in range(1, t.counts[state]):
                best = max(best, q[state, other])
            gain += discount * best
        q[origin, slot] += ALPHA * (gain - q[origin, slot])
    return total


@numba.njit(inline="always")
def outcome_of(word: np.ndarray, t: Tables, state: int, action: int) -> tuple[int, float, bool]:
    """A step's next state and reward, and whether it terminates."""
    draw, outcome = uniform(word), 0
    for k in range(t.cumulative.shape[2] - 1):
        outcome += draw >= t.cumulative[state, action, k]
    at = state, action, outcome
    return t.successors[at], t.rewards[at], t.terminates[at]


@numba.njit(inline="always")
def choose(word: np.ndarray, q: np.ndarray, state: int, slots: int) -> int:
    """An ε-greedy slot, with ties broken at random."""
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
