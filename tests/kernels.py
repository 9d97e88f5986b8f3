"""Every public function that can be traced, as a function of a key that gives arrays."""

import dataclasses

import jax
import jax.numpy as jnp
from support import random_mdp, random_options

import jaxopts as jo
from jaxopts import analysis, discovery
from jaxopts.sweeps.spec.names import AGENTS

WORLD = jo.domains.rooms(2, 2)
OPTIONS = random_options(0, states=20)


def problem(key, outcomes=3):
    """With many outcomes, planning takes matrix products."""
    mdp = random_mdp(0, states=20, outcomes=outcomes, discount=0.99, ending=0.002)
    return dataclasses.replace(mdp, rewards=mdp.rewards + jax.random.uniform(key))


def learner(name):
    def kernel(key):
        options = None if name == "option-critic" else discovery.small_world(key, WORLD)
        run = jo.learn(key, WORLD.sample_task(key), AGENTS[name](), options, steps=2000)
        return run.total_reward

    return kernel


def lengths(method, **parameters):
    def kernel(key):
        options = method(key, WORLD, **parameters)
        return jo.option_model(WORLD.dynamics, options).transition.sum()

    return kernel


def slope(key):
    def start_value(discount):
        return jo.solve(dataclasses.replace(problem(key, 8), discount=discount)).values[0]

    return jax.grad(start_value)(0.9)


def bounds(key):
    mdp, model = problem(key), jo.option_model(problem(key), OPTIONS)
    sizes = {"epsilon": 0.2, "set_epsilon": 0.1}
    return (
        analysis.pair_bound(mdp, OPTIONS),
        analysis.r_max_bound(mdp, OPTIONS, epsilon=0.1),
        analysis.simulation_bound(model, dataclasses.replace(model, reward=model.reward + 1), 9),
        analysis.phase_one_steps(mdp, diameter=3, candidates=9, size=2, delta=0.1, **sizes),
        analysis.lifelong_bound(mdp, OPTIONS, tasks=9, phase_one_tasks=2, **sizes),
    )


EXACT = {
    "solve": lambda key: jo.solve(problem(key), OPTIONS).q,
    "solve, dense": lambda key: jo.solve(problem(key, 8), OPTIONS).q,
    "solve, on a model": lambda key: jo.solve(jo.option_model(problem(key), OPTIONS)).q,
    "grad": slope,
    "evaluate": lambda key: jo.evaluate(problem(key, 8), jo.solve(problem(key, 8)).policy).values,
    "backup": lambda key: jo.backup(jo.option_model(problem(key), OPTIONS), jnp.arange(20.0)),
    "is_epsilon_optimal": lambda key: analysis.is_epsilon_optimal(problem(key), OPTIONS, 0.1),
    "planning_loss": lambda key: analysis.planning_loss(problem(key), OPTIONS),
    "bounds": bounds,
}

RANDOM = {name: learner(name) for name in AGENTS} | {
    "r-max, without options": lambda key: (
        jo.learn(key, problem(key), jo.agents.RMax(), steps=2000).total_reward
    ),
    "greedy value": lambda key: jo.learn(
        key, problem(key), jo.agents.MacroQ(), steps=200, points=1, record=jo.records.Greedy()
    ).records["greedy_value"][0],
    "sample_complexity": lambda key: analysis.sample_complexity(
        key, WORLD.task(), jo.agents.MacroQ(), steps=2000, epsilon=5, every=500
    ),
    "explore": lambda key: jo.explore(key, WORLD, tasks=2, steps=500, c=2)[0].rewards.sum(),
    "small_world": lengths(discovery.small_world, by="rank"),
    "random": lengths(discovery.random),
    "neighbour": lengths(discovery.neighbour),
    "learnt_small_world": lengths(discovery.learnt_small_world, budget=4000, tasks=2, count=4),
    "learnt_betweenness": lengths(discovery.learnt_betweenness, budget=4000),
}
