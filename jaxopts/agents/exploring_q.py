"""Options that serve exploration only (Machado, Bellemare and Bowling 2017, §4.3)."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxopts.core.pytrees import checked_pytree
from jaxopts.engine.experience import Experience, Setting
from jaxopts.engine.rates import SlotRates, rate_at
from jaxopts.engine.rows import state_value


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class ActionValues:
    """The values of the primitive actions; the options get none."""

    _actions: jax.Array  # [S, A]
    _options: jax.Array  # [S, W] 0, or −inf in an unavailable slot

    @property
    def q(self) -> jax.Array:
        """[S, M] the actions' values, and 0 for each option on offer."""
        return jnp.concatenate([self._actions, self._options], axis=-1)


@checked_pytree
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ExploringQ(SlotRates):
    """Q-learning over the primitive actions, whose random choices may also be options.

    With ε = 1 it is the paper's random walk over actions and options, learnt from off-policy.

    Attributes:
        alpha: as in `MacroQ`.
        epsilon: likewise.
        option_chance: likewise.
    """

    def init(self, setting: Setting) -> ActionValues:
        """Q starts at 0."""
        actions, options = jnp.split(setting.q, setting.available.shape[1:], axis=1)
        return ActionValues(_actions=actions, _options=options)

    def resume(self, memory: ActionValues, setting: Setting) -> ActionValues:
        """Keeps the actions' values, beside the options that are on offer now."""
        return dataclasses.replace(self.init(setting), _actions=memory._actions)

    def choose(
        self, memory: ActionValues, state: jax.Array, draws: jax.Array, step: jax.Array
    ) -> jax.Array:
        """A best action, or with probability ε any slot."""
        row = _ranked(memory._actions[state], memory._options[state])
        return self._epsilon_greedy(row, memory._actions.shape[1], draws, step)

    def greedy_ranking(self, memory: ActionValues) -> jax.Array:
        """An option is best only for want of an action."""
        return _ranked(memory._actions, memory._options)

    def update(self, memory: ActionValues, experience: Experience) -> ActionValues:
        """Q(s, a) ← Q(s, a) + α [r + γ max Q(s′, ·) − Q(s, a)] at each step, also in options."""
        q, (state, action, reward, discount) = memory._actions, experience.last
        target = reward + discount * state_value(q[experience.next_state])
        old = q[state, action]
        new = old + rate_at(self.alpha, experience.step, q.dtype) * (target - old)
        kept = jnp.where((experience.duration > 0) & (old > -jnp.inf), new, old)
        return dataclasses.replace(memory, _actions=q.at[state, action].set(kept))


def _ranked(actions: jax.Array, options: jax.Array) -> jax.Array:
    return jnp.concatenate([actions, options + jnp.finfo(options.dtype).min], axis=-1)
