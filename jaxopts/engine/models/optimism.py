"""What R-max, its variants and E³ share: they seek out unknown pairs, and plan on the known."""

import abc
import dataclasses
import functools
from types import EllipsisType

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.compiler.alone import one_run_at_a_time
from jaxopts.compiler.primitive import compiled
from jaxopts.core.checks import check_number
from jaxopts.core.lockstep import unless_idle
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.pytrees import is_traced, selected
from jaxopts.core.types import Flag, PyTree, Scalar
from jaxopts.engine.agent import reset_fresh_slots
from jaxopts.engine.experience import Experience, Setting
from jaxopts.engine.models.replanning import Links, OptimisticModel, Queue, Solution, settled
from jaxopts.engine.models.tally import (
    UNAVAILABLE,
    Tally,
    carried_over,
    empty_tally,
    on_probation,
    record,
)
from jaxopts.engine.rows import state_value

Index = jax.Array | tuple[jax.Array, jax.Array] | EllipsisType
"""One state, one pair, or all of them."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelMemory:
    """What R-max or E³ has learnt.

    Attributes:
        model: the samples, which `model.mdp()` and `model.option_model()` turn into a model.
        q: [S, M] the values of the last plan.
        known: [S, M] whether a pair has enough samples, or the slot is unavailable.
        notes: what else a variant of R-max keeps.
    """

    model: Tally
    q: jax.Array
    known: jax.Array
    notes: PyTree
    _policy: jax.Array  # [S] the next choice in each state
    _values: jax.Array  # [S] those of which `q` is a backup
    _slots: jax.Array  # [S] the best of each row
    _queue: Queue  # the states with new samples, which are backed up from the last to the first
    _links: Links
    _max_value: jax.Array  # this and the agent's parameters are what the last plan assumed
    _parameters: jax.Array
    _stale: jax.Array
    _changed: jax.Array  # whether any samples are from another task


class Optimist(abc.ABC):
    """Acts greedily on the known pairs' estimates, and on a ceiling for each other pair.

    A subclass is a dataclass. It says when a pair is known, and may change other private methods.
    """

    tolerance: Scalar

    def __post_init__(self) -> None:
        check_number("tolerance", self.tolerance, 0)

    @abc.abstractmethod
    def _knows(self, memory: ModelMemory, pairs: Index) -> jax.Array:
        """Whether some pairs have enough samples."""

    @abc.abstractmethod
    def _max_reward(self, setting: Setting) -> Scalar:
        """R_max, of which an unknown pair is taken to pay at every step."""

    @property
    def _keeps_sampling(self) -> bool:
        """Whether a known pair takes more samples, or is frozen."""
        return False

    def _is_due(self, memory: ModelMemory, count: jax.Array) -> Flag:
        """Whether a known pair that has come to so many samples needs a plan."""
        return False

    def _first_notes(self, setting: Setting) -> PyTree:
        """The notes before the first step."""
        return None

    def _noted(self, notes: PyTree, experience: Experience, is_sample: jax.Array) -> PyTree:
        """The notes after a step."""
        return notes

    def _ceiling(self, memory: ModelMemory) -> jax.Array:
        """What each unknown pair is worth; it broadcasts to [S, M]."""
        return memory._max_value

    def _wanted(self, memory: ModelMemory, states: Index) -> jax.Array:
        """The pairs to try in some states: the unknown ones that nothing beats."""
        q = memory.q[states]
        # Noise can lift an estimate past V_max, which must not end the exploring.
        best = jnp.minimum(q.max(axis=-1, keepdims=True), memory._max_value)
        return ~memory.known[states] & (q >= best)

    def check(self, mdp: MDP, options: OptionSet) -> None:
        """Refuses γ = 1."""
        name = type(self).__name__
        if not is_traced(mdp.discount) and np.asarray(mdp.discount) == 1:
            raise ValueError(f"{name} needs a discount below 1, or values have no bound")

    def init(self, setting: Setting) -> ModelMemory:
        """Every pair is unknown, and worth V_max = R_max / (1 − γ)."""
        q = setting.q
        model = empty_tally(q > -jnp.inf, setting)
        reward = jnp.asarray(self._max_reward(setting), q.dtype)
        # Where all rewards are negative, the best that can happen is an episode of one step.
        max_value = jnp.maximum(reward, _quotient(reward, jnp.maximum(1 - setting.discount, 1e-7)))
        numbers = [x for name, x in sorted(vars(self).items()) if name in self._parameter_names]
        return ModelMemory(
            model=model,
            q=q + max_value,
            known=model._counts == UNAVAILABLE,
            notes=self._first_notes(setting),
            _policy=model._counts.argmin(axis=1).astype(jnp.int32),
            _values=jax.vmap(state_value)(q + max_value),
            _slots=q.argmax(axis=1).astype(jnp.uint32),
            _queue=Queue.of_all(len(q), wanted=False),
            _links=Links.none(model),
            _max_value=max_value,
            _parameters=jnp.stack([jnp.asarray(x, q.dtype) for x in numbers]),
            _stale=jnp.bool_(False),
            _changed=jnp.bool_(False),
        )

    @property
    def _parameter_names(self) -> set[str]:
        """Those of its numbers, but for R_max, which V_max stands for."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name for field in fields if not field.metadata.get("static")} - {"max_reward"}

    def resume(self, memory: ModelMemory, setting: Setting) -> ModelMemory:
        """Keeps the samples, and plans again if γ, R_max, a parameter or an option is new."""
        first, same_discount = self.init(setting), memory.model._discount == setting.discount
        same = same_discount & (memory._max_value == first._max_value)
        same &= (memory._parameters == first._parameters).all()
        same &= setting.fresh is None or ~setting.fresh.any()
        notes = reset_fresh_slots(memory.notes, first.notes, setting)
        model = carried_over(memory.model, first.model, setting.fresh)
        queue = Queue.of_all(len(first.q))
        moved = dataclasses.replace(first, model=model, notes=notes, _queue=queue)
        known = first.known | self._knows(moved, ...)
        moved = dataclasses.replace(moved, known=known, _stale=~same, _changed=memory._changed)
        memory = selected(same, memory, moved)
        if self._keeps_sampling:
            model, changed = on_probation(memory.model, setting.changed), setting.changed
            memory = dataclasses.replace(memory, model=model, _changed=memory._changed | changed)
        return memory if notes is None else selected(same_discount, memory, first)

    def choose(
        self, memory: ModelMemory, state: jax.Array, draws: jax.Array, step: jax.Array
    ) -> jax.Array:
        """The least-tried pair that it wants to know, or else the plan's. Ties go to the lowest."""
        return memory._policy[state]

    def greedy_slots(self, memory: ModelMemory) -> jax.Array:
        """It never explores at random."""
        return memory._policy

    def update(self, memory: ModelMemory, experience: Experience) -> ModelMemory:
        """Counts a finished choice. A plan is due once its state has no pair left to try."""
        state, pair = experience.state, (experience.state, experience.slot)
        was_known = memory.known[pair]
        is_sample = experience.finished & (self._keeps_sampling | ~was_known)

        def counted(memory: ModelMemory) -> ModelMemory:
            model, count = record(memory.model, experience, is_sample)
            notes = self._noted(memory.notes, experience, is_sample)
            memory = dataclasses.replace(memory, model=model, notes=notes)
            knows = jnp.where(is_sample, self._knows(memory, pair), was_known)
            memory = dataclasses.replace(memory, known=memory.known.at[pair].set(knows))
            slot, explores = self._least_tried(memory, state)
            choice = jnp.where(is_sample & explores, slot, memory._policy[state])
            is_news = is_sample & (~was_known | (count == 1))
            return dataclasses.replace(
                memory,
                _policy=memory._policy.at[state].set(choice),
                _queue=memory._queue.push(state, is_sample, in_front=True),
                _stale=memory._stale | (is_news & ~explores) | self._is_due(memory, count),
            )

        # Most of a long run is spent among frozen estimates, with nothing to count.
        return counted(memory) if self._keeps_sampling else unless_idle(counted, is_sample, memory)

    def needs_plan(self, memory: ModelMemory) -> jax.Array:
        """Whether the model has changed in a way that matters."""
        return memory._stale

    def plan(self, memory: ModelMemory) -> ModelMemory:
        """Solves the optimistic model, starting from the last plan."""
        return one_run_at_a_time(lambda x, agent: agent._solved(_linked(x)), memory, self)

    def _solved(self, memory: ModelMemory) -> ModelMemory:
        """The memory with its next plan."""
        solution, reached = self._settled(memory, memory.known, self._ceiling(memory))
        return self._following(memory, solution, solution.slots, reached)

    def _settled(
        self, memory: ModelMemory, known: jax.Array, ceiling: Scalar
    ) -> tuple[Solution, Queue]:
        """The next solution, and where it is new. `known` and `ceiling` broadcast to [S, M]."""
        model, last = memory.model, Solution(memory.q, memory._values, memory._slots)
        problem = OptimisticModel(model, *jnp.broadcast_arrays(known, model._rewards, ceiling))
        return settled(problem, memory._links, memory._queue, last, self.tolerance)

    def _following(
        self, memory: ModelMemory, solution: Solution, slots: jax.Array, states: Queue
    ) -> ModelMemory:
        """The memory with new values, which in some `states` takes `slots` unless it explores."""
        (q, values, best), queue = solution, Queue.of_all(len(slots), wanted=False)
        memory = dataclasses.replace(memory, q=q, _values=values, _slots=best, _queue=queue)

        def chosen(state: jax.Array, policy: jax.Array) -> jax.Array:
            slot, explores = self._least_tried(memory, state)
            return policy.at[state].set(jnp.where(explores, slot, slots[state].astype(jnp.int32)))

        policy = states.fold(chosen, memory._policy)
        return dataclasses.replace(memory, _policy=policy, _stale=jnp.bool_(False))

    def _least_tried(self, memory: ModelMemory, states: Index) -> tuple[jax.Array, jax.Array]:
        """The first such wanted slot in some states, and whether there is any."""
        wanted = self._wanted(memory, states)
        counts = jnp.where(wanted, memory.model._counts[states], UNAVAILABLE)
        return counts.argmin(axis=-1).astype(jnp.int32), wanted.any(axis=-1)


class KindOfRMax(Optimist):
    """An optimist whose R_max is `max_reward`, or else the task's largest mean reward."""

    max_reward: Scalar | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_reward is not None:
            check_number("max_reward", self.max_reward)

    def _max_reward(self, setting: Setting) -> Scalar:
        return setting.max_reward if self.max_reward is None else self.max_reward


def has_doubled(count: jax.Array, c: jax.Array | int) -> jax.Array:
    """Whether a count is one of 2c, 4c, 8c, …"""
    multiple, rest = jnp.divmod(count, jnp.asarray(c, jnp.int32))
    return (rest == 0) & (multiple > 1) & (multiple & (multiple - 1) == 0)


def _linked(memory: ModelMemory) -> ModelMemory:
    """The memory whose links cover its new samples. They are made anew if any has become wrong."""
    model = memory.model

    def anew(tables: tuple[Links, Queue]) -> tuple[Links, Queue]:
        return selected(model._rewired, (Links.none(model), Queue.of_all(len(memory.q))), tables)

    links, queue = unless_idle(anew, model._rewired, (memory._links, memory._queue))
    model = dataclasses.replace(model, _rewired=jnp.bool_(False))
    return dataclasses.replace(
        memory, model=model, _links=links.with_states(model, queue), _queue=queue
    )


def _quotient(a: jax.Array, b: jax.Array) -> jax.Array:
    """a / b. XLA's own is only nearly right on a GPU, and the last bit decides R-max's ties."""
    exact = functools.partial(compiled, jnp.divide)
    return jax.lax.platform_dependent(a, b, cuda=exact, default=jnp.divide)
