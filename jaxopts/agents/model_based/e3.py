"""E³, explicit explore or exploit (Kearns and Singh 2002), over actions and options."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxopts.core.checks import check_whole
from jaxopts.core.pytrees import checked_pytree
from jaxopts.core.types import Count, Flag, Scalar
from jaxopts.engine.experience import Setting
from jaxopts.engine.models.optimism import Index, ModelMemory, Optimist, has_doubled
from jaxopts.engine.models.replanning import Queue, Solution, settled
from jaxopts.engine.models.tally import MAX_SAMPLES

_FAINT = 1e-20


@checked_pytree
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class E3(Optimist):
    """Heads for unknown states while it can reach any, and then exploits. It keeps every sample.

    Attributes:
        c: a state is known once each of its choices has this many samples.
        tolerance: the change in a backup at which planning stops, as a share of each value.
    """

    c: Count = 70
    tolerance: Scalar = 1e-4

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

    def _solved(self, memory: ModelMemory) -> ModelMemory:
        """Solves the known states' model twice: for its rewards, and to leave it soon."""
        known = jnp.broadcast_to(memory.known.all(axis=1, keepdims=True), memory.known.shape)
        exploit, explore = self._settled(memory, known, 0), self._ways_out(memory, known)
        guide = jnp.where(explore.max(axis=1, keepdims=True) > 0, explore, exploit.q)
        return self._following(memory, exploit, guide)

    def _ways_out(self, memory: ModelMemory, known: jax.Array) -> jax.Array:
        """Q [S, M] for leaving the `known` states [S, M], which is 0 where there is no way out.

        Far from the unknown states γ^k would underflow. So the states whose values are faint are
        solved again, to reach those that are not.
        """
        tables = memory.model, memory._links, Queue.of_all(len(known))
        zero = Solution(jnp.zeros_like(memory.q), jnp.zeros_like(memory._values))

        def farther(carry: tuple) -> tuple:
            q, inside, _ = carry
            found, values = settled(*tables, zero, inside, 0, 1, self.tolerance)
            faint = inside & (values[:, None] < _FAINT)
            goes_on = (faint & (values[:, None] > 0)).any() & (faint != inside).any()
            return jnp.where(inside, found, q), faint, goes_on

        return jax.lax.while_loop(lambda carry: carry[2], farther, (zero.q, known, True))[0]
