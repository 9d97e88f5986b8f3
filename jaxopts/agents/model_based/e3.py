"""E³, explicit explore or exploit (Kearns and Singh 2002), over actions and options."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxopts.core.checks import check_whole
from jaxopts.core.pytrees import checked_pytree
from jaxopts.core.types import Count, Flag, Scalar
from jaxopts.engine.experience import Setting
from jaxopts.engine.models.optimism import Index, ModelMemory, Optimist, has_doubled
from jaxopts.engine.models.replanning import planned_values
from jaxopts.engine.models.tally import MAX_SAMPLES, Tally

_FAINT = 1e-20


@checked_pytree
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class E3(Optimist):
    """Heads for unknown states while it can reach any, and then exploits. It keeps every sample.

    Attributes:
        c: a state is known once each of its choices has this many samples.
        tolerance: the change in a full backup at which planning stops, as a share of each value.
    """

    c: Count = 70

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("c", self.c, 1, MAX_SAMPLES)

    def _knows(self, memory: ModelMemory, pairs: Index) -> jax.Array:
        return memory.model._counts[pairs] >= self.c

    def _max_reward(self, setting: Setting) -> Scalar:
        """Unknown states count for nothing when it exploits."""
        return 0

    def _wanted(self, memory: ModelMemory, states: Index) -> jax.Array:
        """Balanced wandering."""
        return ~memory.known[states]

    @property
    def _keeps_sampling(self) -> bool:
        return True

    def _is_due(self, memory: ModelMemory, count: jax.Array) -> Flag:
        return memory._changed & has_doubled(count, self.c)

    def plan(self, memory: ModelMemory) -> ModelMemory:
        """Solves the known states' model twice: to leave it soon, and for its rewards."""
        model, known = memory.model, memory.known.all(axis=1, keepdims=True)
        explore = self._ways_out(model, known)
        exploit = planned_values(model, known, 0, memory.q, self.tolerance)
        guide = jnp.where(explore.max(axis=1, keepdims=True) > 0, explore, exploit)
        return self._following(memory, exploit, guide)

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
