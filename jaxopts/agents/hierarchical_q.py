"""Macro Q-learning and intra-option learning at every level (Evans and Şimşek 2023)."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp

from jaxopts.agents.intra_option_q import IntraOptionQ, OptionValues
from jaxopts.core.mdp import MDP
from jaxopts.core.options import EMPTY, OptionSet
from jaxopts.core.options.questions import form_of
from jaxopts.core.pytrees import checked_pytree
from jaxopts.engine.experience import Experience, Span


@checked_pytree
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class HierarchicalQ(IntraOptionQ):
    """Gives each action or option that ends, at any depth, a macro Q-learning update.

    Every option that would have picked it there gets an intra-option update over the same steps.
    The exception is the option that did pick it, which waits for its own end. The options must be
    deterministic, and need not be nested.

    Attributes:
        alpha: as in `MacroQ`.
        epsilon: likewise.
        option_chance: likewise.
    """

    primitives_only: ClassVar[bool] = False  # type: ignore[misc]

    def check(self, mdp: MDP, options: OptionSet) -> None:
        """Refuses stochastic policies, too."""
        super().check(mdp, options)
        if form_of(options).stochastic:
            raise ValueError("HierarchicalQ needs deterministic options; use IntraOptionQ")

    def update(self, memory: OptionValues, experience: Experience) -> OptionValues:
        """From the innermost level outwards."""
        spans = Span.of_action(experience), *experience.spans
        for level, span in enumerate(spans):
            caller = jnp.int32(EMPTY)
            for outer in reversed(spans[level + 1 :]):
                caller = jnp.where(outer.running, outer.pick, caller)
            memory = self._learnt(memory, span, experience, caller)
        return memory
