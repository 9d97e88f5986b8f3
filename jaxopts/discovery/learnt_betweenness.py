"""Options to bottlenecks, learnt on a budget (Chaganty, Gaur and Ravindran 2012, §5.3)."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxopts.core.mdp import MDP
from jaxopts.core.options import OptionSet
from jaxopts.core.options.building import with_policies
from jaxopts.core.options.questions import shared_policies
from jaxopts.core.pytrees import unchecked_replace
from jaxopts.core.types import Scalar
from jaxopts.discovery.betweenness import bottlenecks
from jaxopts.discovery.shared.path_options import paths_to
from jaxopts.discovery.shared.q_learning import (
    checked_learner,
    default_steps,
    greedy_policies,
    steps_per_task,
)
from jaxopts.discovery.shared.traits import traits
from jaxopts.domains.domain import Domain, as_domain, graph_of
from jaxopts.domains.grids import GOAL_REWARD, STEP_REWARD
from jaxopts.engine.agent import Agent
from jaxopts.engine.learn import train
from jaxopts.graph.distances import adjacency
from jaxopts.graph.paths import policy_dtype


def _betweenness_cost(world: Domain, arguments: Mapping[str, Any]) -> int:
    return len(_subgoals(world)) * int(default_steps(graph_of(world)))


@traits(traced=True, one_set_per="seed", learnt=True, default_cost=_betweenness_cost)
def learnt_betweenness(
    key: jax.Array,
    world: Domain | MDP,
    budget: int | None = None,
    *,
    alpha: Scalar = 0.1,
    epsilon: Scalar = 0.01,
) -> OptionSet:
    """`betweenness`, with policies from Q-learning. The subgoals still come from the graph.

    Each subgoal is a task of its own, which starts wherever its option can. A step pays −1 and
    arriving 51. The other arguments are as in `learnt_small_world`, but `world` can't be traced.
    """
    mdp, agent = as_domain(world).dynamics, checked_learner(key, budget, alpha, epsilon)
    subgoals = _subgoals(world)
    paths = paths_to(graph_of(world), subgoals, "nearer")
    if not len(subgoals):
        return paths
    keys = jax.random.split(key, (2, len(subgoals)))
    steps = steps_per_task(world, budget, len(subgoals))
    q = _train_to_subgoals(keys[0], mdp, subgoals, shared_policies(paths)[2], agent, steps)
    return with_policies(paths, greedy_policies(keys[1], q).astype(policy_dtype(mdp)))


def _subgoals(world: Domain | MDP) -> np.ndarray:
    """Those of `betweenness` that can be reached."""
    subgoals = bottlenecks("learnt_betweenness", graph_of(world))
    return subgoals[adjacency(graph_of(world)).sum(axis=0)[subgoals] > 0]


@jax.jit
def _train_to_subgoals(
    keys: jax.Array, mdp: MDP, subgoals: jax.Array, stops: jax.Array, agent: Agent, steps: jax.Array
) -> jax.Array:
    """Q for each subgoal. To end anywhere else costs as much as to wander for ever."""
    lost = STEP_REWARD / jnp.maximum(1 - mdp.discount, 1e-6)

    def one(key: jax.Array, subgoal: jax.Array, stops: jax.Array) -> jax.Array:
        ends = stops[mdp.successors] | mdp.terminates
        costs = jnp.where(ends, lost, STEP_REWARD)
        rewards = jnp.where(mdp.successors == subgoal, GOAL_REWARD, costs)
        start = (~stops / (~stops).sum()).astype(rewards.dtype)
        task = unchecked_replace(mdp, rewards=rewards, terminates=ends, start=start)
        return train(key, task, agent, steps)

    return jax.vmap(one)(keys, subgoals, stops)
