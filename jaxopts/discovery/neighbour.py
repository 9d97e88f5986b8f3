"""Options of one hop, a baseline of Chaganty, Gaur and Ravindran (2012)."""

import jax

from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.discovery.shared.random_paths import random_paths
from jaxopts.discovery.shared.traits import traits
from jaxopts.domains.domain import Domain, graph_of


@traits(traced=True)
def neighbour(
    key: jax.Array, world: Domain | MDP, count: int = 200, *, rule: str = "nearer"
) -> OptionSet:
    """Like `random`, but each target is one hop from its option's start."""
    return random_paths(key, graph_of(world), 0.0, (1, 1), count, rule)
