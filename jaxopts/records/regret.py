"""Regret against the optimal policy."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.pytrees import checked_pytree
from jaxopts.core.sums import Sum
from jaxopts.core.types import Key
from jaxopts.engine.experience import Experience
from jaxopts.engine.recorder import Records
from jaxopts.engine.state import RunState
from jaxopts.planning.solve import solve


class _Regret(NamedTuple):
    gaps: jax.Array  # [S, A]
    so_far: Sum


@checked_pytree
@dataclasses.dataclass(frozen=True)
class Regret:
    """Records `regret` [points], the sum of V*(s) − Q*(s, a) over all primitive steps so far.

    At γ = 1 its mean over an episode is the optimal return less the agent's, without the noise of
    the rewards. A step that risks a dead end makes it inf. It is NaN if the optimal values
    don't converge.
    """

    def init(self, key: Key, mdp: MDP, options: OptionSet) -> _Regret:
        """Solves the task."""
        return _Regret(_gaps(mdp), Sum.zero(mdp.discount.dtype))

    def resume(self, kept: _Regret, mdp: MDP, options: OptionSet) -> _Regret:
        """Solves the new task."""
        return kept._replace(gaps=_gaps(mdp))

    def update(self, kept: _Regret, experience: Experience) -> _Regret:
        """Adds what the step's action gave away."""
        gap = kept.gaps[experience.last.state, experience.last.action]
        return kept._replace(so_far=kept.so_far.plus(jnp.where(experience.duration > 0, gap, 0)))

    def at_point(self, kept: _Regret, state: RunState) -> Records:
        """The sum."""
        return {"regret": kept.so_far.total}


def _gaps(mdp: MDP) -> jax.Array:
    plan = solve(mdp)
    best = plan.q.max(axis=1, keepdims=True)
    gaps = jnp.where(mdp.available & (best > -jnp.inf), best - plan.q, 0)
    return jnp.where(plan.converged, gaps, jnp.nan)
