"""Results that must not depend on the size of the rewards, or on what a narrow type can hold."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import KEY, corridor, random_mdp, random_options, self_loops, walk_to_the_end

import jaxopts as jo
from jaxopts import agents


def deterministic(successors, rewards, discount, **arguments):
    """An MDP of next states [S, A], among which −1 ends the episode."""
    successors = np.array(successors)[..., None]
    return jo.MDP(
        successors=successors.clip(0),
        probabilities=np.ones(successors.shape),
        rewards=np.array(rewards, float)[..., None],
        terminates=successors < 0,
        discount=discount,
        **arguments,
    )


def scaled(mdp, power):
    return dataclasses.replace(mdp, rewards=mdp.rewards * 2.0**power)


@pytest.mark.parametrize("discount", [1, 0.9999])
def test_a_large_value_does_not_hide_the_change_in_a_small_one(discount):
    plan = jo.solve(deterministic([[0, -1], [-1, -1]], [[-0.01, -5], [1e4, 1e4]], discount))
    assert plan.converged and plan.values.tolist() == [-5, 1e4] and plan.policy[0] == 1


def test_a_gain_that_wears_off_slowly_is_not_called_converged():
    mdp = deterministic([[0, 1], [-1, -1]], [[-0.01, 1e4], [-10_005, -10_005]], 1)
    assert not jo.solve(mdp).converged


@pytest.mark.parametrize("wide", [False, True])
def test_scaling_the_rewards_scales_a_plan_and_changes_nothing_else(wide):
    with jax.enable_x64(wide):
        mdp = jo.domains.open_grid(5, 5).task(12)
        plan, *others = (jo.solve(scaled(mdp, power)) for power in (0, -40, 40))
    for other, power in zip(others, (-40, 40), strict=True):
        np.testing.assert_array_equal(other.q, np.asarray(plan.q) * 2.0**power)
        assert other.converged and other.iterations == plan.iterations


def test_a_tolerance_that_is_given_holds_in_absolute_terms(x64):
    plan = jo.solve(scaled(random_mdp(0), 20), tolerance=1e-3)
    assert plan.error_bound < 1e-3 / (1 - 0.8)


@pytest.mark.parametrize("agent", [agents.RMax(c=1), agents.E3(c=1)], ids=["r-max", "e3"])
def test_scaling_the_rewards_changes_no_choice_of_an_agent_that_plans(agent):
    mdp = random_mdp(0, states=200, actions=2, outcomes=1, discount=0.95, ending=0.02)
    curves = [
        jo.learn(KEY, scaled(mdp, power), agent, steps=200_000).curve * 2.0**-power
        for power in (0, -30, 30)
    ]
    assert (curves[0] == curves[1]).all() and (curves[0] == curves[2]).all()


@pytest.mark.parametrize("discount", [0.9, 0.3])  # 0.3²⁰⁰ is past float32
def test_e3_explores_to_the_end_of_a_long_chain(discount):
    successors = [[0, min(state + 1, 199)] for state in range(200)]
    mdp = deterministic(successors, np.zeros((200, 2)), discount, start=np.eye(200)[0])
    assert jo.learn(KEY, mdp, agents.E3(c=1), steps=200_000).state.memory.model.counts.all()


@pytest.mark.parametrize("success", [1, 0.8])
@pytest.mark.parametrize("form", ["mdp", "options", "model"])
def test_an_undiscounted_policy_arrives_where_waiting_is_free(form, success):
    world = jo.domains.open_grid(4, 6, success=success, step_reward=0, goal_reward=1)
    options = jo.discovery.subgoals(KEY, world, [0]) if form != "mdp" else None
    problem = world.task(23, 1.0), options
    problem = (jo.option_model(*problem), None) if form == "model" else problem
    plan = jo.solve(*problem)
    values = jo.evaluate(problem[0], plan.policy, problem[1]).values
    np.testing.assert_allclose([values[:-1], plan.values[:-1]], 1, atol=1e-3)
    assert plan.converged


def test_chances_that_are_rounded_up_do_not_make_a_free_loop_pay():
    moves = np.full((6, 2, 6), 0.166667)
    mdp = jo.MDP.from_dense(moves, [[0, 1]] * 6, 1.0)
    plan = jo.solve(dataclasses.replace(mdp, terminates=np.asarray(mdp.rewards) > 0))
    assert plan.converged and abs(plan.values - 1).max() < 1e-3


@given(st.integers(0, 10_000))
def test_an_undiscounted_policy_is_worth_its_plans_values(seed):
    """Only the last step pays, or costs, so some states are best off never to end."""
    rng = np.random.default_rng(seed)
    successors = rng.integers(-1, 8, (8, 2))
    mdp = deterministic(successors, rng.integers(-2, 3, (8, 2)) * (successors < 0), 1)
    plan = jo.solve(mdp)
    np.testing.assert_array_equal(jo.evaluate(mdp, plan.policy).values, plan.values)


def test_an_object_does_not_change_with_the_array_that_it_was_made_from():
    for _ in range(20):  # JAX shares only the buffers that happen to be aligned
        rewards, policy = np.ones((64, 1, 1), np.float32), np.zeros((1, 64), np.int32)
        goals, alpha = np.arange(64, dtype=np.int32), np.full(64, 0.5)
        mdp = dataclasses.replace(corridor(length=64), rewards=rewards)
        options = jo.OptionSet.from_arrays(initiation=policy, policy=policy, termination=policy)
        world, agent = jo.Domain(dynamics=mdp, goals=goals), agents.MacroQ(alpha=alpha)
        for array in (rewards, policy, goals, alpha):
            array[...] = 7
        held = mdp.rewards, options.policy, world.goals[:7], agent.alpha
        assert all((np.asarray(array) != 7).all() for array in held)


@pytest.mark.parametrize("actions", [127, 128, 129, 132, 32_769])
def test_the_last_of_many_actions_can_be_taken_and_be_an_options_own(actions):
    mdp = self_loops(np.arange(actions), discount=0)
    last = jo.OptionSet.from_arrays(
        initiation=[[True]], policy=[[actions - 1]], termination=[[1]], primitives=False
    )
    assert jo.learn(KEY, mdp, agents.MacroQ(), last, steps=1, points=1).total_reward == actions - 1


def test_hanoi_with_132_actions_learns_with_discovered_options():
    world = jo.domains.hanoi(discs=1, pegs=12)
    options, agent = jo.discovery.neighbour(KEY, world), agents.IntraOptionQ(epsilon=0.2)
    assert jo.learn(KEY, world.task(), agent, options, steps=5000).q[0].max() == pytest.approx(50)
    policy = np.argmax(world.dynamics.available, axis=1).astype(np.uint8)
    assert jo.evaluate(world.task(), policy).converged


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: deterministic([[2**32]], [[0]], 0.9), "successor 4294967296 is not a state"),
        (lambda: self_loops([1, 1e39]), r"state 0, action 1: reward 1e\+39 is past the range"),
        (lambda: jo.domains.taxi(goal_reward=1e39), r"goal_reward 1e\+39 is past the range"),
        (lambda: agents.RMax(max_reward=-1e39), "past the range of float32"),
        (lambda: jo.Domain(dynamics=corridor(), goal_sets=[[2**32]]), "between 0 and 5"),
        (
            lambda: jo.OptionSet.from_arrays(initiation=[[1]], policy=[[2**32]], termination=[[1]]),
            "policy 4294967296 is not an action",
        ),
        (lambda: agents.OptionCritic(policy_optimiser=optax.lbfgs()), "from gradients alone"),
    ],
)
def test_what_would_not_fit_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_lowest_float_serves_as_a_penalty():
    lowest = float(np.finfo(np.float32).min)
    mdp = random_mdp(0)
    mdp = dataclasses.replace(mdp, rewards=mdp.rewards.at[:, 0].set(lowest), available=None)
    barred = dataclasses.replace(mdp, available=np.tile([False, True, True], (6, 1)))
    plan = jo.solve(mdp, random_options(0))
    np.testing.assert_allclose(plan.values, jo.solve(barred).values, atol=1e-5)
    assert plan.converged and jo.solve(mdp).error_bound < 1e-3


def test_a_duration_that_float32_cannot_resolve_is_infinite():
    world = jo.domains.open_grid(1, 60)
    away = jo.OptionSet.from_arrays(
        initiation=np.ones((1, 60), bool), policy=np.full((1, 60), 2), termination=np.eye(1, 60, 59)
    )
    assert (jo.option_model(world.dynamics, away).duration[:50, 4] == np.inf).all()


@pytest.mark.parametrize("episodic", [True, False])
def test_a_traced_goal_that_is_no_state_gives_nan(episodic):
    world = dataclasses.replace(jo.domains.open_grid(1, 3), episodic=episodic)

    def outcome(goal):
        run = jo.learn(KEY, world.task(goal), agents.MacroQ(), steps=100)
        return jo.solve(world.task(goal)).values, run.total_reward

    values, totals = jax.vmap(outcome)(jnp.array([-1, -2, 3]))
    assert np.isnan(values).all() and np.isnan(totals).all()


def test_a_traced_policy_takes_only_actions_and_has_no_derivative():
    def value(action):
        arrays = {"initiation": walk_to_the_end().initiation, "termination": np.zeros((1, 6))}
        options = jo.OptionSet.from_arrays(policy=jnp.full((1, 6), action), **arrays)
        return jo.solve(corridor(), options).q[0, 1]

    found = jax.vmap(value)(jnp.array([0, 0.7, -1, 1]))
    np.testing.assert_allclose(found, [0.9**4, -np.inf, -np.inf, -np.inf], rtol=1e-6)
    with pytest.raises(ValueError, match="no derivative"):
        jax.grad(value)(2.7)
