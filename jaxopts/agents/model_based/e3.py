"""E³, explicit explore or exploit (Kearns and Singh 2002), over actions and options."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxopts.engine.models import optimism as model_based
from jaxopts.engine.models import tally
from jaxopts.engine.agent import Experience, Setting
from jaxopts.engine.models.optimism import ModelMemory
from jaxopts.engine.models.replanning import planned_values
from jaxopts.engine.models.tally import MAX_SAMPLES, Tally
from jaxopts.core.checks import check_number, check_whole
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.pytrees import checked_pytree

_FAINT = 1e-20


@checked_pytree
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class E3:
    """Heads for unknown states while it can reach any, and then exploits. It keeps every sample.

    Attributes:
        c: a state is known once each of its choices has this many samples.
        tolerance: the change in a full backup at which planning stops, as a share of each value.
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
        return model_based.first_memory(setting, 0, self.c)

    def resume(self, memory: ModelMemory, setting: Setting) -> ModelMemory:
        """Keeps the samples, and plans again if γ or c has changed."""
        memory = model_based.resumed(memory, self.init(setting), setting)
        return model_based.watchful(memory, setting)

    def choose(
        self, memory: ModelMemory, state: jax.Array, draws: jax.Array, step: jax.Array
    ) -> jax.Array:
        """Balanced wandering in an unknown state, and the plan in a known one."""
        return memory._policy[state]

    def update(self, memory: ModelMemory, experience: Experience) -> ModelMemory:
        """Counts a finished choice. In a changed task, a count that doubles needs a plan."""
        memory, count = model_based.counted(memory, experience, MAX_SAMPLES)
        due = memory._changed & model_based.has_doubled(count, memory._c)
        return dataclasses.replace(memory, _stale=memory._stale | due)

    def needs_plan(self, memory: ModelMemory) -> jax.Array:
        """Whether the model has changed in a way that matters."""
        return memory._stale

    def plan(self, memory: ModelMemory) -> ModelMemory:
        """Solves the known states' model twice: to leave it soon, and for its rewards."""
        model = memory.model
        known = tally.is_known(model, self.c).all(axis=1, keepdims=True)
        explore = self._ways_out(model, known)
        exploit = planned_values(model, known, 0, memory.q, self.tolerance)
        chosen = jnp.where(explore.max(axis=1, keepdims=True) > 0, explore, exploit)
        return model_based.planned(memory, exploit, chosen)

    def _ways_out(self, model: Tally, known: jax.Array) -> jax.Array:
        """Q [S, M] for leaving the `known` states [S, 1], which is 0 where there is no way out.

        Far from the unknown states γ^k would underflow. So the states whose values are faint are
        solved again, to reach those that are not.
        """
        zero = jnp.zeros_like(model._sums[..., 0])

        def farther(carry: tuple) -> tuple:
            q, inside, _ = carry
            found = planned_values(model, inside, 1, zero, self.tolerance, rewards=False)
            best = found.max(axis=1, keepdims=True)
            faint = inside & (best < _FAINT)
            goes_on = (faint & (best > 0)).any() & (faint != inside).any()
            return jnp.where(inside, found, q), faint, goes_on

        return jax.lax.while_loop(lambda carry: carry[2], farther, (zero, known, True))[0]
