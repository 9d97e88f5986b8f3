"""Eigenoptions (Machado, Bellemare and Bowling 2017)."""

import jax
import numpy as np
from scipy import sparse

from jaxopts.core.checks import check_count, check_scalar, check_switch
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet, build_menu, from_tables
from jaxopts.core.pytrees import require_concrete
from jaxopts.discovery.path_options import check_rule, check_table_size, round_trips
from jaxopts.discovery.traits import traits
from jaxopts.domains.domain import Domain, graph_of
from jaxopts.graph.distances import adjacency, moves
from jaxopts.graph.laplacian import MAX_VECTORS, extremes, smoothest
from jaxopts.graph.paths import policy_dtype
from jaxopts.planning.endings import action_chain

_TIE = 1e-7


@traits(one_set_per="sweep")
def eigenoptions(
    key: jax.Array,
    world: Domain | MDP,
    count: int = 8,
    *,
    point: bool = False,
    discount: float = 0.9,
    rule: str = "nearer",
) -> OptionSet:
    """An option up, and one down, each of the smoothest eigenvectors e of the graph's Laplacian.

    A step pays e(s′) − e(s). An option maximises that reward, and runs wherever it can gain.

    Args:
        key: ignored. It runs on the host.
        world: a domain, or an MDP.
        count: the most options, two for each eigenvector.
        point: whether to give path options between each vector's two extremes instead, which start
            only there (Jinnai et al. 2019).
        discount: that of the options' own rewards, from 0 to 0.999.
        rule: as in `small_world`, for point options.
    """
    mdp = graph_of(world)
    check_count("count", count, 0, 2 * MAX_VECTORS)
    check_switch("point", point)
    check_scalar("discount", discount, 0, 0.999)
    check_rule(rule)
    check_table_size(count, mdp)
    require_concrete("eigenoptions", mdp, discount)
    graph = adjacency(mdp)
    _, vectors = smoothest(graph, -(-count // 2))
    if point:
        return round_trips(mdp, [extremes(graph, vector) for vector in vectors], count, rule)

    possible = moves(mdp)
    states, actions = np.indices(possible.shape[:2]).reshape(2, -1)
    chain = action_chain(mdp, states, actions, possible[states, actions])
    available = np.asarray(possible.any(axis=2))
    purposes = [sign * vector for vector in vectors for sign in (1, -1)][:count]
    policy = np.zeros((len(purposes), mdp.num_states), policy_dtype(mdp))
    stops = np.ones(policy.shape, bool)
    for row, purpose in enumerate(purposes):
        policy[row], stops[row] = _climb(chain, available, purpose, float(discount))
    kept = ~stops.all(axis=1)
    menu, rows = build_menu(~stops[kept]), np.arange(kept.sum())
    return from_tables(menu, rows, policy[kept], stops[kept], actions=mdp.num_actions)


def _climb(
    chain: sparse.csr_array, available: np.ndarray, purpose: np.ndarray, discount: float
) -> tuple[np.ndarray, np.ndarray]:
    """The best actions [S] and where to stop, by value iteration with a stop that is worth 0."""
    gains = (chain @ purpose).reshape(available.shape)
    gains -= chain.sum(axis=1).reshape(available.shape) * purpose[:, None]
    rewards, tie = np.where(available, gains, -np.inf), _TIE * abs(gains[available]).max()
    values, change = np.zeros(len(purpose)), np.inf
    while change > tie * (1 - discount) / 100:
        q = rewards + discount * (chain @ values).reshape(available.shape)
        after = q.max(axis=1).clip(0)
        values, change = after, (after - values).max()
    return np.argmax(q >= q.max(axis=1, keepdims=True) - tie, axis=1), values <= tie
