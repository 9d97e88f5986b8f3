"""What the run loop asks of a learner, and what it tells one."""

import dataclasses
import numbers
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.core.options import OptionSet


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Setting:
    """What an agent knows before its first step.

    Attributes:
        q: [S, M] a table that is 0 in available slots, and −inf in the others.
        discount: [] γ.
        max_reward: [] the largest mean reward of any step.
        available: [S, A] the actions that the MDP allows, whether or not they are on offer.
        options: the options on offer.
        outcomes: K, the most states that one action can lead to; static.
        fresh: [M] for `resume`, the slots in which an option has changed; or None if none can.
        changed: [] for `resume`, whether the task's transitions or rewards may have changed.
        new_task: for `resume`, whether another task begins, and not just a later part of a run.
    """

    q: jax.Array
    discount: jax.Array
    max_reward: jax.Array
    available: jax.Array
    options: OptionSet
    outcomes: int = dataclasses.field(metadata={"static": True})
    fresh: jax.Array | None = None
    changed: jax.Array | bool = True
    new_task: bool = dataclasses.field(default=False, metadata={"static": True})


class Step(NamedTuple):
    """One primitive step: where it began, its action and reward, and γ, or 0 if it terminated."""

    state: jax.Array
    action: jax.Array
    reward: jax.Array
    discount: jax.Array


class Span(NamedTuple):
    """An option at one level of a nested choice, from its start up to the latest step.

    Attributes:
        state: where it began.
        slot: the slot that offers it there, or −1 if it can only be called.
        pick: a number that is equal for options that behave alike, and for an action is its own.
        reward: its discounted reward.
        discount: γ^k, or 0 if the episode terminated.
        running: whether there is an option at this level. If not, the rest means nothing.
        finished: whether it has just ended, and neither by an interruption nor by a limit.
    """

    state: jax.Array
    slot: jax.Array
    pick: jax.Array
    reward: jax.Array
    discount: jax.Array
    running: jax.Array
    finished: jax.Array

    @classmethod
    def of_action(cls, experience: "Experience") -> "Span":
        """The latest step, as the level below all options."""
        (state, action, reward, discount), acted = experience.last, experience.duration > 0
        return cls(state, action, action, reward, discount, acted, acted)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Experience:
    """A choice, and what has come of it after its latest primitive step.

    Attributes:
        state: where the choice was made.
        slot: the choice.
        duration: k, its steps so far; 0 if the run idled, and there is nothing to learn.
        reward: their discounted reward, r₁ + γr₂ + … + γ^(k−1) r_k.
        discount: γ^k, or 0 if the episode terminated.
        next_state: where the step led, before any reset.
        finished: whether the choice ended with this step.
        terminated: whether the step ended the episode, other than by cutting it off.
        episode_ended: whether it did so in either way.
        step: the number of primitive steps before this one.
        last: that step alone.
        draws: [2] those that `choose` got for it.
        spans: one for each level of options, from the innermost out to the choice itself.
    """

    state: jax.Array
    slot: jax.Array
    duration: jax.Array
    reward: jax.Array
    discount: jax.Array
    next_state: jax.Array
    finished: jax.Array
    terminated: jax.Array
    episode_ended: jax.Array
    step: jax.Array
    last: Step
    draws: jax.Array
    spans: tuple[Span, ...]

    @classmethod
    def cut_off(
        cls, state: jax.Array, step: jax.Array, discount: jax.Array, depth: int
    ) -> "Experience":
        """What tells an agent that its episode is over, with nothing to learn from."""
        zero, no = jnp.int32(0), jnp.bool_(False)
        return cls(
            state=state,
            slot=zero,
            duration=zero,
            reward=0 * discount,
            discount=discount,
            next_state=state,
            finished=no,
            terminated=no,
            episode_ended=~no,
            step=step,
            last=Step(state, zero, 0 * discount, discount),
            draws=jnp.zeros(2, jnp.float32),
            spans=(Span(state, zero, zero, 0 * discount, discount, no, no),) * depth,
        )


class Agent(Protocol):
    """A pytree of parameters with three pure methods.

    Its memory is the table Q [S, M], or any pytree that has the table as its attribute `q`. The
    loop calls `choose` and `update` at every primitive step, so that all runs of a batch do the
    same work: it ignores a choice while an option runs, and `update` must look at `finished`.

    An agent that plans also has `needs_plan(memory)`, and `plan(memory)`, which gives a memory that
    needs none. Any agent may have `check(mdp, options)`, to refuse a problem with a ValueError,
    `interrupts(memory, state, slot, next_state)`, to end the option that began in that slot, and
    `resume(memory, setting)`, to fit an earlier run's memory to the problem with which it goes on.

    One that finds options as it runs has the static number `room`, and keeps them in
    `memory.options`. They get the last slots, which the agent opens in its own table.
    """

    def init(self, setting: Setting) -> Any:
        """The first memory."""

    def choose(self, memory: Any, state: jax.Array, draws: jax.Array, step: jax.Array) -> jax.Array:
        """An available slot of `state`. `draws` [2] are independent and uniform on [0, 1)."""

    def update(self, memory: Any, experience: Experience) -> Any:
        """The memory after one more primitive step."""


def table_of(memory: Any) -> jax.Array:
    """The table Q in an agent's memory."""
    return getattr(memory, "q", memory)


def ranking_of(memory: Any) -> jax.Array:
    """[S, M] what an agent's greedy choices go by, which for most is the table Q."""
    return getattr(memory, "_ranking", table_of(memory))


def greedy_chances(memory: Any) -> jax.Array:
    """[S, M] the greedy policy, which shares each state's chance among its best slots."""
    q = jax.lax.stop_gradient(ranking_of(memory))
    best = ((q == q.max(axis=1, keepdims=True)) & (q > -np.inf)).astype(q.dtype)
    return best / best.sum(axis=1, keepdims=True).clip(1)


def renewed(memory: Any, first: Any, setting: Setting) -> Any:
    """A memory whose tables [S, M, …] are as in a `first` one in the setting's `fresh` slots."""

    def one(old: jax.Array, new: jax.Array) -> jax.Array:
        if setting.fresh is None or np.shape(old)[:2] != setting.q.shape:
            return old
        return jnp.where(setting.fresh.reshape(1, -1, *[1] * (old.ndim - 2)), new, old)

    return jax.tree.map(one, memory, first)


def plans(agent: Any) -> bool:
    """Whether an agent is model-based."""
    return hasattr(agent, "plan") or hasattr(agent, "needs_plan")


def check_methods(agent: Any) -> None:
    """Refuses what is plainly no agent."""
    if isinstance(agent, type):
        raise ValueError(f"the agent must be an instance, such as {agent.__name__}()")
    for name in ("init", "choose", "update", *("needs_plan", "plan") * plans(agent)):
        if not callable(getattr(agent, name, None)):
            raise ValueError(f"{type(agent).__name__} is no agent: it lacks the method {name}")


def check_pytree(what: str, value: Any) -> None:
    """Refuses a user's object that can't pass through `jit`."""
    for leaf in jax.tree.leaves(value):
        if leaf is value:
            raise ValueError(
                f"{what} must be a pytree; use a NamedTuple or jax.tree_util.register_dataclass"
            )
        if not isinstance(leaf, numbers.Number | np.bool_ | np.ndarray | jax.Array):
            raise ValueError(f"its field with the value {leaf!r} must be marked as static")
