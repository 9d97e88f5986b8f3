"""The betweenness of a domain's states."""

import numpy as np

from jaxopts.core.checks import check_count
from jaxopts.core.mdp import MDP
from jaxopts.core.pytrees import require_concrete
from jaxopts.domains.domain import Domain, graph_of
from jaxopts.graph.betweenness import centrality
from jaxopts.graph.distances import adjacency


def betweenness_centrality(world: Domain | MDP, sources: int | None = None) -> np.ndarray:
    """[S] each state's share of the shortest paths between all ordered pairs of other states.

    Host only. It is exact, or with fewer than S `sources` is estimated from a sample of that many.
    Without `sources`, states × edges may be at most 5 × 10¹⁰.
    """
    mdp = graph_of(world)
    require_concrete("betweenness_centrality", mdp)
    if sources is not None:
        check_count("sources", sources)
    return centrality(adjacency(mdp), sources)
