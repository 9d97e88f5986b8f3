"""Options that climb a function h of the state: a step pays h(s′) − h(s)."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.discovery.shared.path_options import option_rows
from jaxopts.graph.distances import moves
from jaxopts.graph.paths import policy_dtype
from jaxopts.planning.host import step_chain, value_iteration


def climbing(
    mdp: MDP, heights: Sequence[np.ndarray], discount: float, tie: float = 1e-7
) -> OptionSet:
    """An option for each of some `heights` [S], which runs wherever it can gain.

    Values are equal if they differ by less than `tie` times the largest gain of a step.
    """
    possible = moves(mdp)
    chain, available = step_chain(mdp, possible), np.asarray(possible.any(axis=2))
    policy = np.zeros((len(heights), mdp.num_states), policy_dtype(mdp))
    stops = np.ones(policy.shape, bool)
    for row, height in enumerate(heights):
        policy[row], stops[row] = _climb(chain, available, height, discount, tie)
    return option_rows(mdp, ~stops, policy, stops)


def _climb(
    chain: sparse.csr_array, available: np.ndarray, height: np.ndarray, discount: float, tie: float
) -> tuple[np.ndarray, np.ndarray]:
    """The best actions [S] and where to stop, by value iteration with a stop that is worth 0."""
    gains = (chain @ height).reshape(available.shape)
    gains -= chain.sum(axis=1).reshape(available.shape) * height[:, None]
    rewards, tie = np.where(available, gains, -np.inf), tie * abs(gains[available]).max(initial=0)
    enough = max(tie * (1 - discount) / 100, 1e-15 * abs(height).max())

    def backup(values: np.ndarray) -> np.ndarray:
        return rewards + discount * (chain @ values).reshape(available.shape)

    sweeps = value_iteration(backup, np.zeros(len(height)), lambda q: q.max(axis=1).clip(0))
    _, q, values = next(each for each in sweeps if (each.values - each.before).max() <= enough)
    return np.argmax(q >= q.max(axis=1, keepdims=True) - tie, axis=1), values <= tie
