"""E³, explicit explore or exploit (Kearns and Singh 2002), over actions and options."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxopts.agents import model_based, tally
from jaxopts.agents.agent import Experience, Setting
from jaxopts.agents.model_based import ModelMemory
from jaxopts.agents.replanning import planned_values
from jaxopts.agents.tally import MAX_SAMPLES
from jaxopts.core.checks import check_number, check_whole
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.pytrees import checked_pytree

_UNKNOWN_STATE_VALUE = 10.0


@checked_pytree
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class E3:
    """Heads for unknown states while it can reach any, and then exploits. It keeps every sample.

    Attributes:
        c: a state is known once each of its choices has this many samples.
        tolerance: the change in a full backup at which planning stops.
    """

    c: Any = 70
    tolerance: Any = 1e-4

    def __post_init__(self) -> None:
        check_whole("c", self.c, 1, MAX_SAMPLES)
        check_number("tolerance", self.tolerance, 0)

    def check(self, mdp: MDP, options: OptionSet) -> None:
        """Refuses γ = 1, and a model that would not fit."""
        model_based.check_problem("E³", mdp, options)

    def init(self, setting: Setting) -> ModelMemory:
        """Every state is unknown, and Q is 0."""
        return model_based.first_memory(setting, 0)

    def choose(
        self, memory: ModelMemory, state: jax.Array, draws: jax.Array, step: jax.Array
    ) -> jax.Array:
        """Balanced wandering in an unknown state, and the plan in a known one."""
        return memory._policy[state]

    def update(self, memory: ModelMemory, experience: Experience) -> ModelMemory:
        """Counts a finished choice."""
        return model_based.counted(memory, experience, MAX_SAMPLES, self.c)[0]

    def needs_plan(self, memory: ModelMemory) -> jax.Array:
        """Whether a state has become known."""
        return memory._stale

    def plan(self, memory: ModelMemory) -> ModelMemory:
        """Solves the known states' model twice: to leave it soon, and for its rewards."""
        model = memory.model
        known = tally.is_known(model, self.c).all(axis=1, keepdims=True)
        # Rising from 0, the value of exploring stays exactly 0 where no unknown state is in reach.
        explore = planned_values(
            model, known, _UNKNOWN_STATE_VALUE, 0 * model._sums[..., 0], self.tolerance, False
        )
        exploit = planned_values(model, known, 0, memory.q, self.tolerance)
        chosen = jnp.where(explore.max(axis=1, keepdims=True) > 0, explore, exploit)
        return model_based.planned(memory, exploit, chosen, self.c)
