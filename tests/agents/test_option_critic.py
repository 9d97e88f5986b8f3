"""What option-critic's defaults learn."""

import chex
import jax
import numpy as np
from support import keys

import jaxopts as jo

STEPS = 60_000


@jax.jit
def curves(task, agent):
    return jax.vmap(lambda key: jo.learn(key, task, agent, steps=STEPS, points=6).curve)(keys(16))


def bacons_task(scale=1.0):
    world = jo.domains.four_rooms(success=2 / 3, step_reward=0, goal_reward=scale)
    return world.task(world.state_at(7, 9), discount=0.99)


def test_the_defaults_come_near_the_optimal_rate_on_the_papers_task():
    world = jo.domains.four_rooms(success=2 / 3, step_reward=-1, goal_reward=-1)
    timed = world.task(world.state_at(7, 9), discount=1)
    fewest_steps = -jo.solve(timed).values @ timed.start
    late_goals = np.diff(curves(bacons_task(), jo.agents.OptionCritic()))[:, -1].mean()
    assert STEPS / 6 / late_goals < 1.4 * fewest_steps


def test_the_defaults_take_the_same_steps_at_any_scale_of_the_rewards():
    small, large = (curves(bacons_task(c), jo.agents.OptionCritic()) / c for c in (2**-10, 2**20))
    assert small[:, -1].min() > 1000
    chex.assert_trees_all_equal(small, large)
