"""SMDP-R-max (Brunskill and Li 2014, §3.1); without options, R-max."""

import dataclasses
from typing import Any

import jax

from jaxopts.engine.models import optimism as model_based
from jaxopts.engine.models import tally
from jaxopts.engine.agent import Experience, Setting
from jaxopts.engine.models.optimism import ModelMemory
from jaxopts.engine.models.replanning import planned_values
from jaxopts.engine.models.tally import MAX_SAMPLES
from jaxopts.core.checks import check_number, check_switch, check_whole
from jaxopts.core.lockstep import unless_idle
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.pytrees import checked_pytree


@checked_pytree
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class RMax:
    """Takes every choice to be worth R_max / (1 − γ) until it has been tried c times.

    Attributes:
        c: the samples that make a pair of a state and a choice known.
        refresh: whether to plan again, with all samples so far, whenever a known pair's count
            doubles. If not, an estimate is frozen at c samples. Static.
        max_reward: R_max, or None for the task's largest mean reward.
        tolerance: the change in a full backup at which planning stops, as a share of each value.
    """

    c: Any = 10
    refresh: bool = dataclasses.field(default=False, metadata={"static": True})
    max_reward: Any = None
    tolerance: Any = 1e-4

    def __post_init__(self) -> None:
        check_whole("c", self.c, 1, MAX_SAMPLES)
        check_switch("refresh", self.refresh)
        check_number("tolerance", self.tolerance, 0)
        if self.max_reward is not None:
            check_number("max_reward", self.max_reward)

    def check(self, mdp: MDP, options: OptionSet) -> None:
        """Refuses γ = 1, and a model that would not fit."""
        model_based.check_problem("R-max", mdp, options)

    def init(self, setting: Setting) -> ModelMemory:
        """Every pair is unknown."""
        given = self.max_reward
        max_reward = setting.max_reward if given is None else given
        return model_based.first_memory(setting, max_reward, self.c)

    def resume(self, memory: ModelMemory, setting: Setting) -> ModelMemory:
        """Keeps the samples, and plans again if γ, R_max or c has changed."""
        memory = model_based.resumed(memory, self.init(setting), setting)
        return model_based.watchful(memory, setting) if self.refresh else memory

    def choose(
        self, memory: ModelMemory, state: jax.Array, draws: jax.Array, step: jax.Array
    ) -> jax.Array:
        """The least-tried unknown choice, or else the best one. Ties go to the lowest slot."""
        return memory._policy[state]

    def update(self, memory: ModelMemory, experience: Experience) -> ModelMemory:
        """Counts a finished choice.

        A state with an unknown pair is worth V_max whatever its others are, so the plan changes
        only when a state's last pair becomes known.
        """
        if not self.refresh:

            def counted(memory: ModelMemory) -> ModelMemory:
                return model_based.counted(memory, experience, self.c)[0]

            # Most of a long run is spent among frozen estimates, with nothing to count.
            unknown = memory.model._counts[experience.state, experience.slot] < self.c
            return unless_idle(counted, experience.finished & unknown, memory)
        memory, count = model_based.counted(memory, experience, MAX_SAMPLES)
        doubled = model_based.has_doubled(count, memory._c)
        return dataclasses.replace(memory, _stale=memory._stale | doubled)

    def needs_plan(self, memory: ModelMemory) -> jax.Array:
        """Whether the model has changed in a way that matters."""
        return memory._stale

    def plan(self, memory: ModelMemory) -> ModelMemory:
        """Solves the optimistic model, starting from the last plan."""
        known = tally.is_known(memory.model, self.c)
        q = planned_values(memory.model, known, memory._max_value, memory.q, self.tolerance)
        return model_based.planned(memory, q, q)
