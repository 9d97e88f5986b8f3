"""The theory of the lifelong paper, against closed forms."""

import dataclasses
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import KEY, corridor, random_mdp, self_loops

import jaxopts as jo
from jaxopts import analysis

MAZE = jo.domains.lifelong_rooms()


def ring(discount):
    """Two states that lead to each other."""
    return jo.MDP(
        successors=[[[1]], [[0]]],
        probabilities=np.ones((2, 1, 1)),
        rewards=np.ones((2, 1, 1)),
        discount=discount,
    )


def round_trip():
    arrays = {"initiation": [[1, 0]], "policy": [[0, 0]], "termination": [[1, 0]]}
    return jo.OptionSet.from_arrays(**arrays, primitives=False)


def test_the_maze_has_17_goals_and_the_known_pairs_and_bounds():
    hand_coded = jo.discovery.hand_coded(KEY, MAZE)
    assert len(MAZE.goals) == 17 and len(MAZE.goal_sets) == 9 * 16
    for options, pairs, bound in ((None, 832, 832_000), (hand_coded, 189, 22_943)):
        assert jo.option_model(MAZE.dynamics, options).available.sum() == pairs
        assert round(float(analysis.pair_bound(MAZE.dynamics, options))) == bound


def test_a_certain_two_step_option_costs_332():
    assert analysis.pair_bound(ring(0.9), round_trip()) == pytest.approx(332.41, abs=0.005)


@pytest.mark.parametrize("discount", [0.1, 0.15, 0.17, 0.5, 0.9])
def test_the_example_of_appendix_11_with_its_erratum(discount):
    option = analysis.pair_bound(ring(discount), round_trip())
    primitive = analysis.pair_bound(ring(discount)) / 2
    assert (option < 2 * primitive) == (6 * discount + 2 * discount**2 > 1)


def test_equation_1_and_theorem_3_on_a_ring():
    mdp, scale = ring(0.9), (10 / 0.5) ** 3
    primitives = analysis.r_max_bound(mdp, epsilon=0.5)
    assert primitives == pytest.approx(scale * 2 / 0.1**2 * 11, rel=1e-4)
    option = analysis.r_max_bound(mdp, round_trip(), epsilon=0.5, concentration=4.0)
    assert option == pytest.approx(scale / 0.19**2 * 12.5, rel=1e-4)
    both = analysis.lifelong_bound(
        mdp, None, tasks=10, phase_one_tasks=3, epsilon=0.5, set_epsilon=0.25
    )
    assert both == pytest.approx(3 * 2 * 1e6 / (0.5 * 0.25**2) + 7 * float(primitives), rel=1e-4)


def test_lemma_1_and_theorem_1_on_a_ring():
    mdp, chances = ring(0.9), {"delta": 0.1, "concentration": 4.0}
    waiting = analysis.waiting_bound(mdp, round_trip(), **chances)
    assert waiting == pytest.approx(2 + math.log(20) / 2, rel=1e-4)
    bound = analysis.generic_bound(mdp, round_trip(), surprises=30, epsilon=0.5, **chances)
    steps = 10 * math.log(20) + 2 + math.log(10 * 30 / (0.5 * 0.1 * 0.1)) / 2
    assert bound == pytest.approx(20 * (30 + math.log(10)) * steps, rel=1e-4)


def test_beside_actions_the_bounds_take_the_longest_choice_and_the_weakest_discount():
    arrays = {"initiation": [[1, 0]], "policy": [[0, 0]], "termination": [[1, 0]]}
    problem = ring(0.9), jo.OptionSet.from_arrays(**arrays)
    assert analysis.waiting_bound(*problem, delta=0.1, concentration=math.inf) == pytest.approx(2)
    bound = analysis.r_max_bound(*problem, epsilon=0.5)
    assert bound == pytest.approx((10 / 0.5) ** 3 * 3 / 0.1**2 * (10 + 2), rel=1e-4)


def test_lemma_2_on_a_ring():
    visits = analysis.phase_one_visits(ring(0.9), steps=1000, diameter=5, tasks=4, delta=0.1)
    assert visits == pytest.approx(100 * math.log(40))


def test_the_length_and_horizon_of_phase_1():
    sets = {"candidates": 100, "size": 3, "delta": 0.1}
    assert analysis.phase_one_tasks(p_min=0.2, **sets) == pytest.approx(5 * math.log(1e7))
    steps = analysis.phase_one_steps(ring(0.9), diameter=2, epsilon=0.3, set_epsilon=0.1, **sets)
    assert steps == pytest.approx(2 * 2 * 100 * math.log(1e7) / (0.2 * 0.1) ** 2, rel=1e-4)


@given(st.integers(0, 10_000), st.floats(0, 0.3))
def test_the_simulation_lemma_bounds_the_gap_in_q(seed, share):
    first, other = random_mdp(seed), random_mdp(seed + 1)
    chances = (1 - share) * np.asarray(first.probabilities) + share * np.asarray(
        other.probabilities
    )
    second = dataclasses.replace(first, probabilities=chances)
    plans = [jo.solve(mdp) for mdp in (first, second)]
    largest = max(float(abs(plan.values).max()) for plan in plans)
    bound = analysis.simulation_bound(jo.option_model(first), jo.option_model(second), largest)
    gaps = np.asarray(plans[0].q)[first.available] - np.asarray(plans[1].q)[first.available]
    assert abs(gaps).max() <= bound + 1e-5 <= 100 * share + 1e-4


def test_the_simulation_lemma_is_tight_for_a_loop():
    first, richer, shorter = (
        jo.option_model(self_loops([reward], discount))
        for reward, discount in ((1, 0.9), (1.5, 0.9), (1, 0.8))
    )
    assert analysis.simulation_bound(first, richer, 15) == pytest.approx(15 - 10, rel=1e-5)
    assert analysis.simulation_bound(first, shorter, 10) == pytest.approx(10 - 5, rel=1e-5)


def test_a_set_is_epsilon_optimal_up_to_what_it_loses():
    mdp, empty = self_loops([1, 0.98]), np.zeros((0, 1), int)
    worse = jo.OptionSet.from_arrays(
        initiation=empty, policy=empty, termination=empty, primitives=[False, True]
    )
    assert analysis.planning_loss(mdp, worse)[0] == pytest.approx(0.2, abs=1e-4)
    assert analysis.is_epsilon_optimal(mdp, worse, 0.21)
    assert not analysis.is_epsilon_optimal(mdp, worse, 0.19)


def test_sample_complexity_counts_the_steps_under_a_poor_policy():
    # R-max alternates between the arms until each has c samples, the poor one first.
    arms, agent = self_loops([0, 1]), jo.agents.RMax(c=7)
    assert analysis.sample_complexity(KEY, arms, agent, steps=50, epsilon=0.5, every=1) == 7
    # Always exploring half the time, a policy is worth at most 7.5 of 10.
    agent = jo.agents.MacroQ(epsilon=0.5)
    assert analysis.sample_complexity(KEY, arms, agent, steps=300, epsilon=2.0) == 300
    assert analysis.sample_complexity(KEY, arms, agent, steps=300, epsilon=3.0) == 100


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="epsilon must be above 0"):
        analysis.r_max_bound(corridor(), epsilon=0)
    with pytest.raises(ValueError, match="compares two option models"):
        analysis.simulation_bound(corridor(), corridor(), 1)
