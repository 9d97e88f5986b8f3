"""R-max with a rule of its own for when a pair is known, or for what an unknown one is worth.

`RMax` needs neither a table of known pairs nor a look at Q in its steps, so it stands apart.
"""

import abc
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxopts.engine.models import optimism as model_based
from jaxopts.engine.models import tally
from jaxopts.engine.agent import Experience, Setting, renewed
from jaxopts.engine.models.replanning import planned_values
from jaxopts.engine.models.tally import MAX_SAMPLES, UNAVAILABLE, Tally
from jaxopts.core.checks import check_number
from jaxopts.core.lockstep import unless_idle
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.pytrees import selected, unchecked_replace


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class VariantMemory:
    """What a variant of R-max has learnt.

    Attributes:
        model: the samples of the current task, as in `ModelMemory`.
        q: [S, M] the values of the last plan.
        known: [S, M] whether a pair's estimate is frozen, or the slot is unavailable.
        notes: what else the variant keeps.
    """

    model: Tally
    q: jax.Array
    known: jax.Array
    notes: Any
    _policy: jax.Array  # [S]
    _max_value: jax.Array
    _parameters: jax.Array  # those of the agent that made the last plan
    _stale: jax.Array


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class RMaxVariant(abc.ABC):
    """Acts greedily on the known pairs' frozen estimates, and on a ceiling for each other pair."""

    max_reward: Any = None
    tolerance: Any = 1e-4

    def __post_init__(self) -> None:
        check_number("tolerance", self.tolerance, 0)
        if self.max_reward is not None:
            check_number("max_reward", self.max_reward)

    @abc.abstractmethod
    def _first_notes(self, setting: Setting) -> Any:
        """The notes before the first step."""

    @abc.abstractmethod
    def _knows(self, memory: VariantMemory, pairs: Any) -> jax.Array:
        """Whether the pairs at an index into [S, M] have enough samples."""

    def _noted(self, notes: Any, experience: Experience, counts: jax.Array) -> Any:
        """The notes after a step, which `counts` if it gives a sample."""
        return notes

    def _ceiling(self, memory: VariantMemory) -> jax.Array:
        """What each unknown pair is worth; it broadcasts to [S, M]."""
        return memory._max_value

    def check(self, mdp: MDP, options: OptionSet) -> None:
        """Refuses γ = 1, and a model that would not fit."""
        model_based.check_problem("R-max", mdp, options)

    def init(self, setting: Setting) -> VariantMemory:
        """Every pair is unknown, and worth V_max."""
        given = self.max_reward
        first = model_based.first_memory(setting, setting.max_reward if given is None else given, 0)
        numbers = jax.tree.leaves(unchecked_replace(self, max_reward=None))
        return VariantMemory(
            model=first.model,
            q=first.q,
            known=first.model._counts == UNAVAILABLE,
            notes=self._first_notes(setting),
            _policy=first._policy,
            _max_value=first._max_value,
            _parameters=jnp.stack([jnp.asarray(x, first.q.dtype) for x in numbers]),
            _stale=first._stale,
        )

    def resume(self, memory: VariantMemory, setting: Setting) -> VariantMemory:
        """Plans again if R_max, a parameter or an option is new. At a new γ it forgets all."""
        first = self.init(setting)
        same = (memory._max_value == first._max_value) & (
            memory._parameters == first._parameters
        ).all()
        same &= setting.fresh is None or ~setting.fresh.any()
        model, notes = renewed((memory.model, memory.notes), (first.model, first.notes), setting)
        moved = dataclasses.replace(first, model=model, notes=notes)
        known = first.known | self._knows(moved, ...)
        moved = dataclasses.replace(moved, known=known, _stale=jnp.bool_(True))
        kept = selected(same, memory, moved)
        return selected(memory.model._discount == setting.discount, kept, first)

    def choose(
        self, memory: VariantMemory, state: jax.Array, draws: jax.Array, step: jax.Array
    ) -> jax.Array:
        """The least-tried of the unknown choices that nothing beats, or else the best one."""
        return memory._policy[state]

    def update(self, memory: VariantMemory, experience: Experience) -> VariantMemory:
        """Counts a finished choice. A plan is due once no unknown pair leads in its state."""
        state, pair = experience.state, (experience.state, experience.slot)
        counts = experience.finished & ~memory.known[pair]

        def counted(memory: VariantMemory) -> VariantMemory:
            model = tally.record(memory.model, experience, jnp.where(counts, MAX_SAMPLES, 0))[0]
            notes = self._noted(memory.notes, experience, counts)
            memory = dataclasses.replace(memory, model=model, notes=notes)
            known = memory.known.at[pair].set(
                memory.known[pair] | counts & self._knows(memory, pair)
            )
            slot, explores = _choice(dataclasses.replace(memory, known=known), state)
            policy = memory._policy.at[state].set(jnp.where(counts, slot, memory._policy[state]))
            stale = memory._stale | counts & ~explores
            return dataclasses.replace(memory, known=known, _policy=policy, _stale=stale)

        return unless_idle(counted, counts, memory)

    def needs_plan(self, memory: VariantMemory) -> jax.Array:
        """Whether the model has changed in a way that matters."""
        return memory._stale

    def plan(self, memory: VariantMemory) -> VariantMemory:
        """Solves the optimistic model, starting from the last plan."""
        ceiling = self._ceiling(memory)
        q = planned_values(memory.model, memory.known, ceiling, memory.q, self.tolerance)
        return following(memory, q)


def following(memory: VariantMemory, q: jax.Array) -> VariantMemory:
    """The memory that acts on the values `q`."""
    memory = dataclasses.replace(memory, q=q, _stale=jnp.bool_(False))
    return dataclasses.replace(memory, _policy=_choice(memory, ...)[0])


def _choice(memory: VariantMemory, states: Any) -> tuple[jax.Array, jax.Array]:
    """The slot to take in the states at an index, and whether it is an unknown one."""
    q = memory.q[states]
    # Noise can lift an estimate past V_max, which must not end the exploring.
    best = jnp.minimum(q.max(axis=-1, keepdims=True), memory._max_value)
    wanted = ~memory.known[states] & (q >= best)
    least_tried = jnp.where(wanted, memory.model._counts[states], UNAVAILABLE).argmin(axis=-1)
    explores = wanted.any(axis=-1)
    return jnp.where(explores, least_tried, q.argmax(axis=-1)).astype(jnp.int32), explores
