"""R-max with a Bernstein test, with ceilings from earlier tasks, and with a growing subset."""

import dataclasses
import math

import numpy as np
import pytest
from support import KEY, corridor, random_mdp, self_loops, walk_to_the_end

import jaxopts as jo
from jaxopts.agents import BernsteinRMax, IncrementalRMax, InformedRMax, RMax
from jaxopts.core.options.building import no_options
from jaxopts.engine.experience import setting_of

STEPS = 40


def lifetime(agent, *tasks):
    """The total reward in each of some bandits, and the last memory."""
    first = self_loops(tasks[0])
    totals, memory = [], agent.init(setting_of(first, no_options(first)))
    for rewards in tasks:
        run = jo.learn(KEY, self_loops(rewards), agent, steps=STEPS, points=1, memory=memory)
        totals.append(float(run.total_reward))
        memory = run.state.memory
    return totals, memory


def test_in_its_first_task_a_lifelong_agent_takes_the_steps_of_r_max():
    plain, informed = (
        jo.learn(KEY, random_mdp(1), kind(c=3), steps=600).curve for kind in (RMax, InformedRMax)
    )
    np.testing.assert_array_equal(plain, informed)


def test_a_pair_that_was_always_bad_is_left_alone_until_the_good_one_disappoints():
    agent = InformedRMax(c=4, tasks=2, max_reward=2.0)
    totals, _ = lifetime(agent, [0, 1], [0, 1], [0, 1], [2, 1], [2, 0.5])
    # The first arm's ceiling is 0 + 0.9 · 10: below the second arm's 10, but above its later 5.
    assert totals == [36, 36, 40, 40, 4 * 0.5 + 36 * 2]


def test_the_kept_set_grows_when_a_state_opens_again():
    agent = IncrementalRMax(c=4, patience=1)
    totals, memory = lifetime(agent, *[[0, 1, 0]] * 4, *[[1, 0, 0]] * 3)
    # The state is open after 0, 1, 2 and 4 tasks without a gain, and closed after 3.
    assert totals == [32, 32, 32, 32, 0, 32, 32]
    assert memory.notes.kept.tolist() == [[True, True, False]]


def test_of_two_optimal_choices_the_longer_is_kept():
    agent = IncrementalRMax(c=2)
    memory = jo.learn(KEY, corridor(), agent, walk_to_the_end(), steps=100, points=1).state.memory
    run = jo.learn(KEY, corridor(), agent, walk_to_the_end(), steps=0, points=1, memory=memory)
    assert run.state.memory.notes.kept[:2].tolist() == [[False, True], [True, False]]


def test_a_bernstein_test_gives_a_pair_the_samples_that_its_variance_needs():
    def needed(variance):
        share = math.log(4 / 0.1) / np.arange(1, 5000)
        return 2 + np.argmax(np.sqrt(2 * variance * share) + 7 / 3 * share <= 0.05)

    # Action 0 is certain; 1 pays 0 or 1, and 2 leads to either state.
    mdp = jo.MDP(
        successors=[[[1, 1], [1, 1], [0, 1]], [[0, 0]] * 3],
        probabilities=np.full((2, 3, 2), 0.5),
        rewards=[[[1, 1], [0, 1], [0, 0]], [[0, 0]] * 3],
        discount=0.9,
    )
    agent = BernsteinRMax(accuracy=0.05, max_reward=1.0)
    memory = jo.learn(KEY, mdp, agent, steps=10_000, points=1).state.memory
    assert memory.known.all() and memory.model.counts[0, 0] == needed(0)
    expected = [needed(0.25), needed(0.25 * 0.9**2)]
    assert memory.model.counts[0, 1:].tolist() == pytest.approx(expected, rel=0.02)

    finer = dataclasses.replace(agent, accuracy=0.001)
    assert not finer.resume(memory, setting_of(mdp, no_options(mdp))).known.any()


@pytest.mark.parametrize(
    ("kind", "name"),
    [(BernsteinRMax, "delta"), (InformedRMax, "tasks"), (IncrementalRMax, "patience")],
)
def test_bad_arguments_are_refused(kind, name):
    with pytest.raises(ValueError, match=f"{name} must be"):
        kind(**{name: 0})
