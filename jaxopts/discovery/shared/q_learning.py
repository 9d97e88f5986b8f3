"""Q-learning on a budget of steps, for the methods that learn their policies."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxopts.agents.macro_q import MacroQ
from jaxopts.core.checks import check_count, check_scalar
from jaxopts.core.mdp import MDP
from jaxopts.core.pytrees import on_host
from jaxopts.core.streams import key_words
from jaxopts.core.types import Scalar
from jaxopts.domains.domain import Domain, graph_of
from jaxopts.engine.run import MAX_STEPS
from jaxopts.graph.distances import adjacency
from jaxopts.graph.walks import diameter

_UPDATES, _FEWEST_STEPS, _MOST_STEPS = 10, 50_000, 10**9


def checked_learner(key: jax.Array, budget: int | None, alpha: Scalar, epsilon: Scalar) -> MacroQ:
    """The Q-learner of a method with these arguments. Bad ones are refused."""
    key_words(key)
    if budget is not None:
        check_count("budget", budget, 1, MAX_STEPS)
    check_scalar("alpha", alpha, 0, 1)
    check_scalar("epsilon", epsilon, 0, 1)
    return MacroQ(alpha=alpha, epsilon=epsilon)


def steps_per_task(world: Domain | MDP, budget: int | None, tasks: int) -> ArrayLike:
    """Each task's share of the budget."""
    if budget is None:
        return on_host(default_steps, jax.ShapeDtypeStruct((), np.int32), graph_of(world))
    check_count("budget", budget, tasks)
    return np.int32(budget // tasks)


def default_steps(graph: MDP) -> np.int32:
    """At α = 0.1, a value spreads by one hop in about ten updates of each pair."""
    steps = _UPDATES * int(np.count_nonzero(graph.available)) * diameter(adjacency(graph))[0]
    if steps > _MOST_STEPS:
        raise ValueError(f"each task of this world needs about {steps:.1e} steps; give a budget")
    return np.int32(max(steps, _FEWEST_STEPS))


@jax.jit
@jax.vmap
def greedy_policies(key: jax.Array, q: jax.Array) -> jax.Array:
    """[S] a best action, with ties broken at random."""
    lots = jax.random.uniform(key, q.shape, jnp.float32)
    return jnp.argmax(jnp.where(q == q.max(axis=1, keepdims=True), lots, -1), axis=1)
