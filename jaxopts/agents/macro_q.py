"""Macro Q-learning (McGovern, Sutton and Fagg 1997), also called SMDP Q-learning."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxopts.engine.agent import Experience, Setting, renewed, table_of
from jaxopts.engine.rates import SlotRates, rate_at
from jaxopts.engine.rows import state_value
from jaxopts.core.pytrees import checked_pytree


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class SlotValues:
    """The table `q` [S, M], for an agent that has to tell its actions from its options."""

    q: jax.Array
    _actions: int = dataclasses.field(metadata={"static": True})


@checked_pytree
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class MacroQ(SlotRates):
    """ε-greedy Q-learning over primitives and options; without options, plain Q-learning.

    Attributes:
        alpha: the learning rate, from 0 to 1, or an optax schedule of the primitive step count.
        epsilon: the probability of a uniformly random choice; likewise.
        option_chance: the probability that a random choice is an option, where both kinds are on
            offer. With None every slot is as likely as any other.
    """

    def init(self, setting: Setting) -> Any:
        """Q starts at 0. Without an `option_chance` it is the whole memory."""
        if self.option_chance is None:
            return setting.q
        return SlotValues(q=setting.q, _actions=setting.available.shape[1])

    def resume(self, q: Any, setting: Setting) -> Any:
        """Keeps the values, whether or not the agent that learnt them had an `option_chance`."""
        first = self.init(setting)
        kept = jax.tree.unflatten(jax.tree.structure(first), jax.tree.leaves(q))
        return renewed(kept, first, setting)

    def choose(self, q: Any, state: jax.Array, draws: jax.Array, step: jax.Array) -> jax.Array:
        """An ε-greedy choice, with ties broken at random."""
        actions = 0 if self.option_chance is None else q._actions
        return self._chosen(table_of(q)[state], actions, draws, step)

    def update(self, q: Any, experience: Experience) -> Any:
        """Q(s, o) ← Q(s, o) + α [r + γ^k max Q(s′, ·) − Q(s, o)], once an option has ended.

        That is the choice itself, or one that it called and that has a slot of its own.
        """
        if isinstance(q, SlotValues):
            return dataclasses.replace(q, q=MacroQ.update(self, q.q, experience))
        alpha = rate_at(self.alpha, experience.step, q.dtype)
        callees = [
            each._replace(finished=each.finished & (each.slot >= 0))
            for each in experience.spans[:-1]
        ]
        ends: list[Any] = [*callees, experience]
        for end in ends:
            old = q[end.state, end.slot]
            new = old + alpha * (
                end.reward + end.discount * state_value(q[experience.next_state]) - old
            )
            q = q.at[end.state, end.slot].set(jnp.where(end.finished, new, old))
        return q
