"""Options that keep taking one action."""

import jax
import numpy as np

from jaxopts.core.checks import check_scalar
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.pytrees import require_concrete
from jaxopts.discovery.moving import leads_somewhere, offered
from jaxopts.discovery.shared.path_options import option_rows
from jaxopts.discovery.shared.traits import traits
from jaxopts.domains.domain import Domain, graph_of


@traits(one_set_per="sweep")
def repeat(
    key: jax.Array, world: Domain | MDP, beta: float = 0.1, *, prune: bool = True
) -> OptionSet:
    """For each action, an option that keeps taking it for as long as it leads somewhere.

    Args:
        key: ignored. It runs on the host.
        world: a domain, or an MDP.
        beta: the chance of ending after each step. It always ends where its action leads nowhere.
        prune: whether to offer only the primitives that `moving` does, or else all.
    """
    mdp = graph_of(world)
    check_scalar("beta", beta, 0, 1)
    require_concrete("repeat", mdp, beta)
    going = leads_somewhere(mdp).T
    termination = np.where(going, float(beta), 1)
    return option_rows(mdp, going, np.indices(going.shape)[0], termination, offered(world, prune))
