"""Covering options (Jinnai, Park, Abel and Konidaris 2019, Algorithm 1)."""

import jax
from scipy import sparse

from jaxopts.core.checks import check_count
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.pytrees import require_concrete
from jaxopts.discovery.shared.path_options import check_rule, check_table_size, round_trips
from jaxopts.discovery.shared.traits import traits
from jaxopts.domains.domain import Domain, graph_of
from jaxopts.graph.distances import adjacency
from jaxopts.graph.laplacian import MAX_VECTORS, extremes, smoothest


@traits(one_set_per="sweep")
def covering(
    key: jax.Array, world: Domain | MDP, count: int = 8, *, rule: str = "nearer"
) -> OptionSet:
    """Path options both ways between the extremes of the Fiedler vector, which raises λ₂.

    Each pair becomes an edge before the vector is found again. It stops at `count` options, or when
    the extremes already have an edge. It ignores `key`, and runs on the host.
    """
    mdp = graph_of(world)
    check_count("count", count, 0, 2 * MAX_VECTORS)
    check_rule(rule)
    check_table_size(count, mdp)
    require_concrete("covering", mdp)
    graph = moves = adjacency(mdp)
    pairs: list[tuple[int, int]] = []
    while 2 * len(pairs) < count and graph.nnz:
        high, low = extremes(moves, smoothest(graph, 1)[1][0])
        if high == low or graph[high, low] or graph[low, high]:
            break
        pairs.append((high, low))
        graph = graph + sparse.csr_array(([1.0], ([high], [low])), graph.shape)
    return round_trips(mdp, pairs, count, rule)
