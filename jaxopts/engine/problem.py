"""The tables that a run needs first. They are compiled apart, to serve any agent and any steps."""

from typing import NamedTuple

import jax

from jaxopts.compiler.devices import as_on_one_device
from jaxopts.core.environment import Environment
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.pytrees import at_once, unfoldable
from jaxopts.engine.experience import Setting, setting_of
from jaxopts.engine.origin import Origin
from jaxopts.engine.repertoire import Repertoire


class Problem(NamedTuple):
    """A task and its options, as a run reads them."""

    setting: Setting
    environment: Environment
    repertoire: Repertoire
    origin: Origin
    reward_noise: jax.Array | None


@jax.jit
@as_on_one_device
def problem_of(mdp: MDP, options: OptionSet) -> Problem:
    """That of a task, and of options from `with_room`."""
    mdp, options = unfoldable((mdp, options))
    return Problem(
        setting=setting_of(mdp, options),
        environment=Environment.of(mdp),
        repertoire=Repertoire.of(mdp, options),
        origin=Origin.of(mdp, options),
        reward_noise=mdp.reward_noise,
    )


def built_problem(mdp: MDP, options: OptionSet) -> Problem:
    """The same, built at once if it can be, so that an enclosing `jit` needn't compile it again."""
    if jax.sharding.get_abstract_mesh().empty:
        return at_once(problem_of, mdp, options)
    return problem_of(mdp, options)
