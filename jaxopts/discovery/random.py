"""Random options, a baseline of Chaganty, Gaur and Ravindran (2012)."""

import jax

from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.discovery.shared.traits import traits
from jaxopts.discovery.small_world import small_world
from jaxopts.domains.domain import Domain


@traits(traced=True)
def random(
    key: jax.Array, world: Domain | MDP, count: int = 200, *, rule: str = "nearer"
) -> OptionSet:
    """Path options to uniformly drawn targets: `small_world` with r = 0."""
    return small_world(key, world, 0.0, count, rule=rule)
