"""Options to bottleneck states (Şimşek and Barto 2008)."""

import warnings

import jax
import numpy as np

from jaxopts.core.checks import check_switch
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.pytrees import require_concrete
from jaxopts.discovery.path_options import check_rule, paths_to
from jaxopts.discovery.traits import traits
from jaxopts.domains.domain import Domain, graph_of
from jaxopts.graph.betweenness import EXACT_STATES, centrality, local_maxima
from jaxopts.graph.distances import adjacency

_MOST_SAMPLED = 100


@traits(one_set_per="sweep")
def betweenness(
    key: jax.Array, world: Domain | MDP, *, rule: str = "nearer", exact: bool = False
) -> OptionSet:
    """A path option to each local maximum of betweenness, from wherever it can be reached.

    It runs on the host, so `world` can't be traced. It ignores `key`, and `rule` is as in
    `small_world`. Past 10,000 states, unless `exact`, the betweenness is estimated from sampled
    sources. Their noise adds false maxima, so it warns, and keeps only the highest 100.
    """
    mdp = graph_of(world)
    check_rule(rule)
    check_switch("exact", exact)
    return paths_to(mdp, bottlenecks("betweenness", mdp, exact), rule)


def bottlenecks(name: str, mdp: MDP, exact: bool = False) -> np.ndarray:
    """The subgoals of the method `name`, in the order of the states."""
    require_concrete(name, mdp)
    graph = adjacency(mdp)
    scores = centrality(graph, mdp.num_states if exact else None)
    maxima = local_maxima(graph, scores)
    if exact or mdp.num_states <= EXACT_STATES:
        return maxima
    warnings.warn(
        f"past {EXACT_STATES:,} states betweenness is sampled, so some subgoals are false maxima",
        stacklevel=3,
    )
    return np.sort(maxima[np.argsort(-scores[maxima], stable=True)[:_MOST_SAMPLED]])
