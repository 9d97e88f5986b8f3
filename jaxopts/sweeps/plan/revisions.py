"""Which built-in methods give other sets than they once did, so that a folder never pools both."""

import numpy as np

from jaxopts.discovery.moving import leads_somewhere, offered
from jaxopts.domains.domain import Domain, graph_of
from jaxopts.sweeps.spec.calls import Call

_ONCE_SAMPLED_PAST = 10_000


def revision_of(part: Call, world: Domain) -> int:
    """0 if the same arguments gave the same sets of this world in version 0.2, and else 1."""
    match part.name:
        case "searched":
            return 1
        case "betweenness" | "learnt-betweenness" | "reward-respecting":
            return int(world.num_states > _ONCE_SAMPLED_PAST and not part.arguments.get("exact"))
        case "moving" | "repeat" | "doors" if part.arguments.get("prune", True):
            moves = leads_somewhere(graph_of(world))
            stays = np.asarray(world.dynamics.available) & ~moves & moves.any(axis=1, keepdims=True)
            return int((stays & offered(world, prune=True)).any())
    return 0
