"""Intra-option Q-learning (Sutton, Precup and Singh 1999, §6)."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.core.checks import check_switch
from jaxopts.core.mdp import MDP
from jaxopts.core.options import EMPTY, OptionSet
from jaxopts.core.options.policies import distinct_policies
from jaxopts.core.options.questions import form_of
from jaxopts.core.pytrees import checked_pytree
from jaxopts.engine.agent import reset_fresh_slots
from jaxopts.engine.experience import Experience, Setting, Span
from jaxopts.engine.rates import SlotRates, rate_at
from jaxopts.engine.rows import state_value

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
    _kinds: jax.Array  # [O] each option as a pick
    _picks: jax.Array  # [S, O] what each picks; if stochastic, [O, C] what it may pick
    _termination: jax.Array  # [S, O]
    _chances: jax.Array | None  # [S, O, C] those of the picks, if stochastic
    _by_pick: jax.Array | None  # [S, O, C] the value of following an option after each of them


@checked_pytree
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class IntraOptionQ(SlotRates):
    """Learns from each step about its action, and about every option that would have taken it.

    Attributes:
        alpha: as in `MacroQ`.
        epsilon: likewise.
        option_chance: likewise.
        primitives_only: whether to choose among the actions alone, and only watch the options.
            Static.
    """

    primitives_only: bool = dataclasses.field(default=False, metadata={"static": True})

    def __post_init__(self) -> None:
        super().__post_init__()
        check_switch("primitives_only", self.primitives_only)

    def check(self, mdp: MDP, options: OptionSet) -> None:
        """Refuses a table that would not fit."""
        picks = (
            jax.eval_shape(lambda: options.policy).shape[-1] if form_of(options).stochastic else 1
        )
        if (entries := options.num_options * mdp.num_states * picks) > MAX_ENTRIES:
            raise ValueError(
                f"intra-option learning keeps an S × O table, whose {entries:,} entries are past "
                f"the limit of {MAX_ENTRIES:,}"
            )

    def init(self, setting: Setting) -> OptionValues:
        """All values start at 0."""
        options, real, actions = setting.options, setting.q.dtype, setting.available.shape[1]
        policies, kinds = distinct_policies(setting.available, options)
        own, chances, meanings = policies.of_option, policies.chances, policies.meanings
        beta = policies.beta[own].T
        chances = None if chances is None else chances[own].swapaxes(0, 1).astype(real)
        narrow = np.min_scalar_type(-actions - (len(kinds) if form_of(options).nested else 0))
        return OptionValues(
            q=setting.q,
            running=jnp.zeros(beta.shape, real),
            _menu=options.menu,
            _kinds=kinds[own],
            _picks=policies.likeliest[own].T.astype(narrow) if meanings is None else meanings[own],
            _termination=beta,
            _chances=chances,
            _by_pick=None if chances is None else jnp.zeros_like(chances),
        )

    def resume(self, memory: OptionValues, setting: Setting) -> OptionValues:
        """The values so far are the first estimates, but for an option that has changed."""
        kept, menu = jnp.ones(memory.running.shape[1], bool), setting.options.menu
        if setting.fresh is not None:
            changed = jnp.where(setting.fresh[None, -menu.shape[1] :], menu, EMPTY)
            kept = kept.at[changed].set(False, mode="drop", wrap_negative_indices=False)
        return dataclasses.replace(
            self.init(setting),
            q=reset_fresh_slots(memory.q, setting.q, setting),
            running=jnp.where(kept[None], memory.running, 0),
            _by_pick=jax.tree.map(lambda x: jnp.where(kept[None, :, None], x, 0), memory._by_pick),
        )

    def choose(
        self, memory: OptionValues, state: jax.Array, draws: jax.Array, step: jax.Array
    ) -> jax.Array:
        """An ε-greedy choice, with ties broken at random."""
        row, actions = memory.q[state], memory.q.shape[1] - memory._menu.shape[1]
        return self._epsilon_greedy(
            row[:actions] if self.primitives_only else row, actions, draws, step
        )

    def update(self, memory: OptionValues, experience: Experience) -> OptionValues:
        """Q(s, o) ← Q(s, o) + α [r + γ U(s′, o) − Q(s, o)] for each o with π_o(s) = a.

        The value on arrival is U(s′, o) = (1 − β_o(s′)) Q(s′, o) + β_o(s′) max Q(s′, ·). Among
        nested options, one that has just ended counts like an action for all that would call it.
        """
        spans = experience.spans if len(experience.spans) > 1 else ()
        for span in (Span.of_action(experience), *spans):
            memory = self._learnt(memory, span, experience)
        return memory

    def _learnt(
        self,
        memory: OptionValues,
        span: Span,
        experience: Experience,
        caller: jax.Array | None = None,
    ) -> OptionValues:
        """The update for one span. Given a `caller`, that waits to learn from its own span."""
        state, onward = span.state, experience.next_state
        alpha = rate_at(self.alpha, experience.step, span.reward.dtype)
        best = state_value(memory.q[onward])

        def learnt(old: jax.Array, consistent: jax.Array, on_arrival: jax.Array) -> jax.Array:
            new = old + alpha * (span.reward + span.discount * on_arrival - old)
            return jnp.where(consistent & span.finished, new, old)

        old, menu = memory.q[state], memory._menu[state]
        actions = jnp.arange(len(old) - len(menu), dtype=span.pick.dtype)
        row = old.at[: len(actions)].set(learnt(old[: len(actions)], actions == span.pick, best))
        running, by_pick = memory.running, memory._by_pick
        if running.size:
            beta = memory._termination[onward].astype(best.dtype)
            on_arrival = (1 - beta) * running[onward] + beta * best
            if by_pick is None or memory._chances is None:
                picked = memory._picks[state].astype(span.pick.dtype) == span.pick
                values = learnt(
                    running[state],
                    picked if caller is None else picked & (memory._kinds != caller),
                    on_arrival,
                )
                if caller is not None:
                    values = learnt(values, memory._kinds == span.pick, best)
            else:
                # Each pick has a mean of its own, so its samples weigh what the option's policy
                # gives it, and not what the behaviour did: importance weights, without a ratio.
                means = learnt(by_pick[state], memory._picks == span.pick, on_arrival[:, None])
                by_pick = by_pick.at[state].set(means)
                values = (memory._chances[state] * by_pick[state]).sum(axis=1)
            running = running.at[state].set(values)
            # Read back, since a second use of `values` would make a GPU copy the table.
            row = row.at[len(actions) :].set(running[state][jnp.maximum(menu, 0)])
        q = memory.q.at[state].set(jnp.where(old == -jnp.inf, old, row))
        return dataclasses.replace(memory, q=q, running=running, _by_pick=by_pick)
