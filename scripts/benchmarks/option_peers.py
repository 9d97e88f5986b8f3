"""Scalar numba loops for intra-option learning, R-max with options, and SARSA(λ).

All take the tables of `numba_peer.tables_of`, in which choice c of a state is action c, or the
option c − A.
"""

from collections.abc import Callable

import numba
import numpy as np
from numba_peer import Tables, choose, outcome_of, tables_of
from splitmix import seeds, uniform
from workload import ALPHA, DISCOUNT

import jaxopts as jo

Totals = Callable[[], np.ndarray]


def numba_intra_option_q(mdp: jo.MDP, options: jo.OptionSet, runs: int, steps: int) -> Totals:
    """The total rewards of some runs. Each pair lists the options that would take its action."""
    tables, actions = tables_of(mdp, options), np.arange(mdp.num_actions)
    takes = tables.policy.T[:, None] == actions[:, None]
    listed = np.argsort(~takes, axis=2, stable=True).astype(np.int32), takes.sum(axis=2)
    stops = np.ascontiguousarray(tables.stops.T)
    return lambda: np.array([_intra(word, steps, tables, *listed, stops) for word in seeds(runs)])


@numba.njit
def _intra(
    word: np.ndarray,
    steps: int,
    t: Tables,
    takers: np.ndarray,
    count: np.ndarray,
    stops: np.ndarray,
) -> float:
    actions = t.successors.shape[1]
    values, row = (
        np.zeros((len(stops), actions + stops.shape[1])),
        np.zeros((1, t.choices.shape[1])),
    )
    state, option, total = t.starts[int(uniform(word) * len(t.starts))], -1, 0.0
    for _ in range(steps):
        if option < 0:
            for slot in range(t.counts[state]):
                row[0, slot] = values[state, t.choices[state, slot]]
            option = t.choices[state, choose(word, row, 0, t.counts[state])] - actions
        action = option + actions if option < 0 else t.policy[option, state]
        after, reward, done = outcome_of(word, t, state, action)
        best, discount = -np.inf, 0.0 if done else DISCOUNT
        for slot in range(t.counts[after]):
            best = max(best, values[after, t.choices[after, slot]])
        best = 0.0 if done else best
        for other in takers[state, action, : count[state, action]]:
            ahead = best if stops[after, other] else values[after, actions + other]
            column = actions + other
            values[state, column] += ALPHA * (reward + discount * ahead - values[state, column])
        values[state, action] += ALPHA * (reward + discount * best - values[state, action])
        total += reward
        option = -1 if done or option < 0 or stops[after, option] else option
        state = t.starts[int(uniform(word) * len(t.starts))] if done else after
    return total


@numba.njit(inline="always")
def _follow(
    word: np.ndarray, t: Tables, state: int, slot: int, step: int, steps: int, total: float
) -> tuple[int, int, float, float, float, bool]:
    """Takes a choice to its end: the run's state, step and total, and the choice's own scores."""
    actions = t.successors.shape[1]
    option, gain, discount = t.choices[state, slot] - actions, 0.0, 1.0
    while True:
        action = option + actions if option < 0 else t.policy[option, state]
        state, reward, done = outcome_of(word, t, state, action)
        total, gain, step = total + reward, gain + discount * reward, step + 1
        discount = 0.0 if done else discount * DISCOUNT
        if done or option < 0 or t.stops[option, state] or step == steps:
            return state, step, total, gain, discount, done


def numba_smdp_r_max(mdp: jo.MDP, options: jo.OptionSet, runs: int, steps: int, c: int) -> Totals:
    """It keeps each pair's c samples, and plans by Gauss-Seidel sweeps from the last values."""
    tables = tables_of(mdp, options)
    return lambda: np.array([_r_max(word, steps, tables, c) for word in seeds(runs)])


@numba.njit
def _r_max(word: np.ndarray, steps: int, t: Tables, c: int) -> float:
    states, slots = t.choices.shape
    gains, weights = np.zeros((states, slots)), np.zeros((states, slots, c))
    ends, known = np.zeros((states, slots, c), np.int32), np.zeros(states, np.int32)
    visits, policy = np.zeros(states, np.int64), np.zeros(states, np.int64)
    values, count = np.full(states, t.rewards.max() / (1 - DISCOUNT)), 0
    state, step, total = t.starts[int(uniform(word) * len(t.starts))], 0, 0.0
    while step < steps:
        origin, learning = state, visits[state] < c * t.counts[state]
        slot = visits[state] % t.counts[state] if learning else policy[state]
        state, step, total, gain, discount, done = _follow(word, t, state, slot, step, steps, total)
        if learning:
            sample = origin, slot, visits[origin] // t.counts[origin]
            gains[origin, slot] += gain / c
            ends[sample], weights[sample] = state, discount / c
            visits[origin] += 1
            if visits[origin] == c * t.counts[origin]:
                known[count], count = origin, count + 1
                _sweep(known[:count], t.counts, gains, ends, weights, values, policy)
        if done:
            state = t.starts[int(uniform(word) * len(t.starts))]
    return total


@numba.njit
def _sweep(
    known: np.ndarray,
    counts: np.ndarray,
    gains: np.ndarray,
    ends: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    policy: np.ndarray,
) -> None:
    """Until no value changes by more than 10⁻⁴ of its size, as in `RMax`."""
    moved = True
    while moved:
        moved = False
        for state in known[::-1]:
            best = -np.inf
            for slot in range(counts[state]):
                q = gains[state, slot]
                for k in range(ends.shape[2]):
                    q += weights[state, slot, k] * values[ends[state, slot, k]]
                if q > best:
                    best, policy[state] = q, slot
            moved |= abs(best - values[state]) > 1e-4 * (abs(best) + 1)
            values[state] = best


def numba_sarsa(mdp: jo.MDP, options: jo.OptionSet, runs: int, steps: int) -> Totals:
    """`own_agents.SarsaLambda`, with one pass over both tables that numba vectorises."""
    tables = tables_of(mdp, options)
    return lambda: np.array([_sarsa(word, steps, tables) for word in seeds(runs)])


@numba.njit(fastmath=True)
def _sarsa(word: np.ndarray, steps: int, t: Tables) -> float:
    epsilon, decay = 0.1, 0.8
    q, traces = np.zeros(t.choices.shape, np.float32), np.zeros(t.choices.shape, np.float32)
    all_q, all_traces = q.ravel(), traces.ravel()
    state, step, total = t.starts[int(uniform(word) * len(t.starts))], 0, 0.0
    while step < steps:
        origin, row = state, q[state, : t.counts[state]]
        slot = int(uniform(word) * len(row)) if uniform(word) < epsilon else row.argmax()
        state, step, total, gain, discount, done = _follow(word, t, state, slot, step, steps, total)
        row = q[state, : t.counts[state]]
        value = epsilon * row.mean() + (1 - epsilon) * row.max()
        change = np.float32(ALPHA * (gain + discount * value - q[origin, slot]))
        traces[origin, slot], fading = 1, np.float32(discount * decay)
        for place in range(len(all_q)):
            all_q[place] += change * all_traces[place]
            all_traces[place] *= fading
        if done:
            state = t.starts[int(uniform(word) * len(t.starts))]
    return total
