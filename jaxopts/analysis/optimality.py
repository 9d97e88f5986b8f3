"""How much of the optimal value an option set keeps, and how long an agent falls short of it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxopts.compiler.primitive import compiled
from jaxopts.core.checks import check_count, check_positive, check_scalar
from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.pytrees import jit_by_class
from jaxopts.core.streams import key_words
from jaxopts.engine.agent import Agent, Learner, checked_inputs
from jaxopts.engine.experience import Experience
from jaxopts.engine.loop import advance
from jaxopts.engine.problem import problem_of
from jaxopts.engine.run import MAX_STEPS
from jaxopts.engine.state import RunState, current_options
from jaxopts.engine.step import prepared
from jaxopts.planning.solve import evaluate, solve

_LATTICE_POINTS, _LATTICE_STEP = 987, 610


def planning_loss(mdp: MDP, options: OptionSet) -> jax.Array:
    """[S] V* with all primitive actions, less V* with what the set offers; NaN with no choice."""
    restricted, best = solve(mdp, options), solve(mdp).values
    has_choice = (restricted.q > -jnp.inf).any(axis=1) | (restricted.values == -jnp.inf)
    loss = jnp.where(best == -jnp.inf, 0, best - restricted.values)
    return jnp.where(has_choice, loss, jnp.nan)


def is_epsilon_optimal(mdp: MDP, options: OptionSet, epsilon: ArrayLike) -> jax.Array:
    """Whether the set loses at most ε wherever it offers a choice (Brunskill and Li 2014, §4.1)."""
    check_scalar("epsilon", epsilon, 0)
    return ~(planning_loss(mdp, options) > epsilon).any()


def sample_complexity(
    key: jax.Array,
    mdp: MDP,
    agent: Agent,
    options: OptionSet | None = None,
    *,
    steps: int,
    epsilon: ArrayLike,
    every: int = 100,
) -> jax.Array:
    """The steps of `learn`'s run that belong to choices made under a policy that is not ε-optimal.

    This is Definition 1 of Brunskill and Li (2014), Σ τ_t · 1[V^{A_t}(s_t) ≤ V*(s_t) − ε], with V*
    the best that the options allow. A_t is taken to be the stationary policy that the agent would
    follow if it learnt no more: its `choose`, averaged over a lattice of 987 draws. That policy is
    evaluated exactly once in `every` steps, and stands until the next time.
    """
    check_count("steps", steps, 0, MAX_STEPS)
    check_count("every", every)
    check_positive("epsilon", epsilon)
    options = checked_inputs(mdp, agent, options)
    return _count(key_words(key), mdp, agent, options, epsilon, int(steps), int(every))


class _Mistakes(NamedTuple):
    poor: jax.Array  # [S] where the current policy is not ε-optimal
    counting: jax.Array  # whether the choice under way was made in such a state
    steps: jax.Array

    def add(self, experience: Experience) -> "_Mistakes":
        counting = jnp.where(experience.duration == 1, self.poor[experience.state], self.counting)
        return _Mistakes(self.poor, counting, self.steps + (counting & (experience.duration > 0)))


@jit_by_class("steps", "every")
def _count(
    words: jax.Array,
    mdp: MDP,
    agent: Agent,
    options: OptionSet,
    epsilon: ArrayLike,
    steps: int,
    every: int,
) -> jax.Array:
    simulator, first = prepared(words, problem_of(mdp, options), agent)
    best = solve(mdp, options)

    def stretch(number: int, carry: tuple[RunState, _Mistakes]) -> tuple[RunState, _Mistakes]:
        run, mistakes = carry
        policy = _current_policy(simulator.learner, run, best.q.shape)
        values = evaluate(mdp, policy, current_options(run, options)).values
        mistakes = mistakes._replace(poor=best.values - values >= epsilon)
        length = jnp.minimum(every, steps - number * every).astype(jnp.int32)
        return compiled(advance, simulator, run, mistakes, length)

    none = _Mistakes(jnp.zeros(mdp.num_states, bool), jnp.bool_(False), jnp.int32(0))
    return jax.lax.fori_loop(0, -(-steps // every), stretch, (first, none))[1].steps


def _current_policy(agent: Learner, run: RunState, shape: tuple[int, ...]) -> jax.Array:
    """[S, M] the chance of each slot, by Korobov's rule for integrating over the draws."""
    generator = [pow(_LATTICE_STEP, power, _LATTICE_POINTS) for power in range(2)]
    lattice = np.outer(np.arange(_LATTICE_POINTS), generator) % _LATTICE_POINTS + 0.5
    draws = jnp.asarray(lattice / _LATTICE_POINTS, jnp.float32)

    def chances(state: jax.Array) -> jax.Array:
        slots = jax.vmap(lambda draw: agent.choose(run.memory, state, draw, run.step))(draws)
        return (slots[:, None] == jnp.arange(shape[1])[None]).sum(axis=0) / _LATTICE_POINTS

    return jax.vmap(chances)(jnp.arange(shape[0], dtype=jnp.int32))
