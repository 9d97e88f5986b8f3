"""Intra-option Q-learning (Sutton, Precup and Singh 1999, §6)."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.agents.agent import Experience, Setting
from jaxopts.agents.rates import Rates, rate_at
from jaxopts.agents.rows import epsilon_greedy, state_value
from jaxopts.core.checks import check_switch
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.pytrees import checked_pytree
from jaxopts.planning.option_model import stop_chances

MAX_ENTRIES = 2**28


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class OptionValues:
    """What intra-option learning has learnt.

    Attributes:
        q: [S, M] the value of each slot.
        running: [S, O] the value of following each option from each state, even one in which it
            can't start.
    """

    q: jax.Array
    running: jax.Array
    _menu: jax.Array  # [S, W]
    _policy: jax.Array  # [S, O]
    _termination: jax.Array  # [S, O]


@checked_pytree
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class IntraOptionQ(Rates):
    """Learns from each step about its action, and about every option that would have taken it.

    Attributes:
        alpha: as in `MacroQ`.
        epsilon: likewise.
        primitives_only: whether to choose among the actions alone, and only watch the options.
            Static.
    """

    primitives_only: bool = dataclasses.field(default=False, metadata={"static": True})

    def __post_init__(self) -> None:
        super().__post_init__()
        check_switch("primitives_only", self.primitives_only)

    def check(self, mdp: MDP, options: OptionSet) -> None:
        """Refuses a table that would not fit."""
        if (entries := mdp.num_states * options.num_options) > MAX_ENTRIES:
            raise ValueError(
                f"intra-option learning keeps an S × O table, whose {entries:,} entries are past "
                f"the limit of {MAX_ENTRIES:,}"
            )

    def init(self, setting: Setting) -> OptionValues:
        """All values start at 0."""
        options, beta = setting.options, stop_chances(setting.available, setting.options)
        return OptionValues(
            q=setting.q,
            running=jnp.zeros(beta.T.shape, setting.q.dtype),
            _menu=options.menu,
            _policy=options.policy.T.astype(np.min_scalar_type(-setting.available.shape[1])),
            _termination=beta.T,
        )

    def resume(self, memory: OptionValues, setting: Setting) -> OptionValues:
        """The values so far are the first estimates for the options that are on offer now."""
        return dataclasses.replace(self.init(setting), q=memory.q, running=memory.running)

    def choose(
        self, memory: OptionValues, state: jax.Array, draws: jax.Array, step: jax.Array
    ) -> jax.Array:
        """An ε-greedy choice, with ties broken at random."""
        row = memory.q[state]
        row = row[: len(row) - memory._menu.shape[1]] if self.primitives_only else row
        return epsilon_greedy(row, rate_at(self.epsilon, step, draws.dtype), draws)

    def update(self, memory: OptionValues, experience: Experience) -> OptionValues:
        """Q(s, o) ← Q(s, o) + α [r + γ U(s′, o) − Q(s, o)] for each o with π_o(s) = a.

        The value on arrival is U(s′, o) = (1 − β_o(s′)) Q(s′, o) + β_o(s′) max Q(s′, ·).
        """
        (state, action, reward, discount), onward = experience.last, experience.next_state
        alpha = rate_at(self.alpha, experience.step, reward.dtype)
        best = state_value(memory.q[onward])

        def learnt(old: jax.Array, actions: jax.Array, on_arrival: jax.Array) -> jax.Array:
            consistent = (actions.astype(action.dtype) == action) & (experience.duration > 0)
            return jnp.where(consistent, old + alpha * (reward + discount * on_arrival - old), old)

        old, menu = memory.q[state], memory._menu[state]
        actions = jnp.arange(len(old) - len(menu))
        row = old.at[: len(actions)].set(learnt(old[: len(actions)], actions, best))
        running = memory.running
        if running.size:
            beta = memory._termination[onward].astype(best.dtype)
            on_arrival = (1 - beta) * running[onward] + beta * best
            values = learnt(running[state], memory._policy[state], on_arrival)
            running = running.at[state].set(values)
            # Read back, since a second use of `values` would make a GPU copy the table.
            row = row.at[len(actions) :].set(running[state][jnp.maximum(menu, 0)])
        q = memory.q.at[state].set(jnp.where(old == -jnp.inf, old, row))
        return dataclasses.replace(memory, q=q, running=running)
