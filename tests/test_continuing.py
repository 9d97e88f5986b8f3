"""A run that goes on from a state, with another problem than the one that it began on."""

import dataclasses

import numpy as np
import pytest
from support import KEY, corridor, walk_to_the_end

import jaxopts as jo
from jaxopts import agents

LINE = jo.domains.open_grid(1, 5, success=1)


def always(action):
    return jo.OptionSet.from_arrays(
        initiation=np.ones((1, 5), bool),
        policy=np.full((1, 5), action),
        termination=np.full((1, 5), 0.2),
    )


def going_on(first, second, steps):
    """Each problem is an MDP, an agent and options, and each has its number of steps."""
    state = jo.learn(KEY, *first, steps=steps[0], points=1).state
    return jo.learn(KEY, *second, steps=steps[1], points=1, state=state)


def test_r_max_values_an_unknown_pair_at_the_new_discount():
    problems = [(LINE.task(4, discount), agents.RMax()) for discount in (0.5, 0.9)]
    np.testing.assert_allclose(going_on(*problems, steps=(3, 0)).q, 510, rtol=1e-6)


@pytest.mark.parametrize("before", [0, 0.5])
@pytest.mark.parametrize("agent", [agents.RMax(c=1), agents.E3(c=1)], ids=["r-max", "e3"])
def test_a_model_is_solved_at_the_new_discount(agent, before):
    problems = [(corridor(discount=x), agent, walk_to_the_end()) for x in (before, 0.9)]
    np.testing.assert_allclose(going_on(*problems, steps=(60, 60)).q[0], 0.9**4, rtol=1e-3)


def test_a_higher_c_makes_r_max_explore_again():
    problems = [(LINE.task(4), agents.RMax(c=c)) for c in (1, 3)]
    assert (going_on(*problems, steps=(300, 300)).state.memory.model.counts[:4] == 3).all()


@pytest.mark.parametrize("kind", [agents.IntraOptionQ, agents.InterruptingQ])
def test_intra_option_learning_follows_the_new_options(kind):
    problems = [(LINE.task(4), kind(alpha=0.5, epsilon=0.5), always(action)) for action in (2, 3)]
    walk = -1 - 0.9 - 0.9**2 + 51 * 0.9**3
    assert going_on(*problems, steps=(0, 20_000)).q[0, 4] == pytest.approx(walk, abs=1e-3)


@pytest.mark.parametrize(("discount", "learnt"), [(0.9, 0.9**4), (0.5, 0)])
def test_an_option_under_way_is_dropped_if_the_discount_changes(discount, learnt):
    rest = agents.MacroQ(alpha=1), walk_to_the_end(primitives=False)
    run = going_on((corridor(), *rest), (corridor(discount=discount), *rest), steps=(2, 3))
    assert run.q[0, 1] == pytest.approx(learnt)


def test_an_agent_that_stands_on_the_new_goal_begins_a_new_episode():
    dynamics = dataclasses.replace(LINE.dynamics, start=[0, 0, 1, 0, 0])
    world, agent = dataclasses.replace(LINE, dynamics=dynamics), agents.MacroQ()
    for goal in (2, [2, 3]):
        run = going_on((world.task(4), agent), (world.task(goal), agent), steps=(0, 1))
        assert run.total_reward in (-1, 51) and not run.q[2].any()
