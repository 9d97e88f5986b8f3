import dataclasses
import itertools

import chex
import jax
import jax.numpy as jnp
import networkx
import numpy as np
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st
from quantecon.markov import DiscreteDP
from support import (
    KEY,
    corridor,
    keys,
    random_mdp,
    random_options,
    self_loops,
    slow,
    walk_to_the_end,
)

import jaxopts as jo


def forest():
    wait = [[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]]
    return jo.MDP.from_dense([wait, [[1, 0, 0]] * 3], [[0, 0], [0, 1], [4, 2]], 0.9, layout="ass")


def test_forest_management():
    plan = jo.solve(forest(), tolerance=1e-5)
    np.testing.assert_allclose(plan.values, [26.244, 29.484, 33.484], atol=2e-4)
    assert plan.converged and plan.policy.tolist() == [0, 0, 0] and plan.error_bound < 1e-3


@pytest.mark.parametrize("discount", [0, 0.9, 1])
def test_no_rewards_give_no_value(discount):
    plan = jo.solve(self_loops([0, 0], discount))
    assert plan.converged and plan.values.tolist() == [0]


@pytest.mark.parametrize("reward", [-1, 1])
def test_an_endless_undiscounted_loop_does_not_converge(reward):
    plan = jo.solve(self_loops([reward], discount=1))
    assert not plan.converged and plan.error_bound == np.inf
    assert plan.values[0] == -np.inf if reward < 0 else plan.iterations == 100_000


def test_a_dead_end_does_not_hold_up_the_states_that_avoid_it():
    edges = [("a", "sink", 1), ("a", "b", 2), ("b", "goal", 3), ("c", "sink", 0), ("goal", "a", 1)]
    graph = networkx.DiGraph()
    graph.add_weighted_edges_from(edges)
    mdp = jo.domains.from_graph(graph, cost="weight", success=0.5, goal_reward=0).task(3)
    for plan in (jo.solve(mdp), jo.solve(jo.option_model(mdp))):
        assert plan.converged and plan.iterations < 100
        assert plan.values[0] == pytest.approx(plan.values[2] - 2 / 0.5)
        assert np.isneginf(plan.values).tolist() == [False, True, False, False, True]
        assert plan.q[0, 0] == -np.inf and plan.policy[0] == 1


@given(st.integers(0, 10_000))
def test_undiscounted_values_are_the_best_of_all_policies(seed):
    """Every step costs, so a policy is worth −inf wherever it may never end."""
    mdp = random_mdp(seed, 6, 2, 2, 1.0, ending=0.1)
    stays = np.random.default_rng(seed).random((6, 2, 1)) < 0.4
    successors = np.where(stays, np.arange(6)[:, None, None], mdp.successors)
    mdp = dataclasses.replace(mdp, successors=successors, rewards=-1 - abs(mdp.rewards) % 1)
    moves, rewards = mdp.to_dense()
    best = np.full(6, -np.inf)
    for policy in itertools.product(*map(np.flatnonzero, np.asarray(mdp.available))):
        chain, reward = moves[range(6), policy, :6], rewards[range(6), policy]
        reach = np.linalg.matrix_power(np.eye(6) + chain, 6) > 0
        safe = ~(reach @ ~(reach @ (chain.sum(axis=1) < 1 - 1e-6)))
        values = np.full(6, -np.inf)
        values[safe] = np.linalg.solve((np.eye(6) - chain)[safe][:, safe], reward[safe])
        best = np.maximum(best, values)
    plan = jo.solve(mdp)
    np.testing.assert_allclose(plan.values, best, rtol=1e-2)
    np.testing.assert_allclose(jo.evaluate(mdp, plan.policy).values, best, rtol=1e-2)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="millions of tiny kernels")
def test_it_does_not_converge_even_where_float32_stops_counting():
    assert not jo.solve(self_loops([1], discount=1), max_iterations=2**25).converged


@pytest.mark.parametrize("rewards", [[1], [1, 0]])
def test_the_float32_error_bound_includes_rounding(rewards):
    # An action that terminates turns extrapolation off, so that the values stall below 1,000.
    ends = np.array(rewards).reshape(1, -1, 1) == 0
    plan = jo.solve(self_loops(rewards, discount=0.999, terminates=ends))
    assert plan.values.dtype == np.float32 and plan.converged
    assert abs(float(plan.values[0]) - 1000) <= plan.error_bound < 1


def test_a_large_slippery_grid(x64):
    world = jo.domains.open_grid(200, 200, slip="sideways", goal_reward=-1)
    mdp = world.task(world.state_at(199, 199), discount=0.99)
    assert float(jo.solve(mdp).values[0]) == pytest.approx(-99.275573, abs=2e-6)
    memory = jax.jit(jo.solve).lower(mdp).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 40_000**2 / 10


@given(st.integers(0, 1000))
def test_options_agree_with_a_plain_implementation(seed):
    with jax.enable_x64(True):
        mdp, options = random_mdp(seed), random_options(seed)
        plan, lists = jo.solve(mdp, options, tolerance=1e-11), plain.as_lists(mdp, options)
    np.testing.assert_allclose(plan.q, plain.optimal_q(lists, 3), atol=1e-9)


@pytest.mark.parametrize(("states", "actions", "outcomes"), [(6, 3, 3), (99, 9, 9), (20, 3, 20)])
@given(seed=st.integers(0, 1000), sweeps=st.integers(1, 80), ending=st.sampled_from([0, 0.1]))
def test_the_error_bound_holds_at_every_stage(states, actions, outcomes, seed, sweeps, ending):
    with jax.enable_x64(True):
        dense = random_mdp(seed, states, actions, outcomes, 0.95, ending).to_dense()
    truth = DiscreteDP(dense[1], dense[0], 0.95).solve().v[:states]
    mdp = random_mdp(seed, states, actions, outcomes, 0.95, ending)
    options = random_options(seed, states, actions)  # beside primitives they change no value
    early, late = (jo.solve(mdp, options, max_iterations=n) for n in (sweeps, 5000))
    assert early.iterations <= sweeps and late.converged and late.error_bound < 2e-3
    for plan in (early, late):
        assert abs(np.asarray(plan.values) - truth).max() <= plan.error_bound


def optimal_values(reward, transition):
    """Policy iteration by linear solves, on rewards [S, M] and discounted transitions [S, M, S]."""
    states, values = np.arange(len(reward)), np.zeros(len(reward))
    for _ in range(30):
        best = states, (reward + transition @ values).argmax(axis=1)
        values = np.linalg.solve(np.eye(len(states)) - transition[best], reward[best])
    return values


@pytest.mark.parametrize(
    ("shape", "form", "wide"),
    [
        ((120, 3, 6), "actions", False),
        ((120, 3, 6), "actions", True),
        ((110, 16, 20), "actions", False),  # more than one chunk
        ((32, 3, 32), "actions", True),
        ((6, 3, 3), "options", False),
        ((6, 3, 3), "model", False),
        ((6, 3, 3), "model", True),
    ],
)
def test_the_error_bound_holds_against_linear_solves(shape, form, wide):
    """Tasks end or don't, their values rise or fall, and most are cut off early."""
    states, actions, outcomes = shape
    cases = itertools.product([0, 0.01, 0.3], [0.5, 0.99], [-3, 0, 3])
    for seed, (ending, discount, bonus) in enumerate(cases):
        with jax.enable_x64(wide):
            mdp = random_mdp(seed, *shape, discount, ending)
            changes = {"rewards": np.asarray(mdp.rewards) + bonus, "available": None}
            if outcomes == states:
                changes["successors"] = np.broadcast_to(np.arange(states), shape)
            mdp = dataclasses.replace(mdp, **changes)
            options = None
            if form != "actions":
                options = dataclasses.replace(random_options(seed), _primitives=jnp.arange(3) < 1)
            problem = (jo.option_model(mdp, options),) if form == "model" else (mdp, options)
            limits = 1, 2, 7, 20, 45, 5000
            plans = jax.device_get([jo.solve(*problem, max_iterations=n) for n in limits])
            mdp = jax.device_get(mdp)
            if form == "model":
                model = jax.device_get(problem[0])
                reward, transition = np.float64(model.reward), np.float64(model.transition)
            elif form == "options":
                reward, transition, _ = plain.option_model(plain.as_lists(mdp, options), actions)
            else:
                chances, transition = np.float64(mdp.probabilities), np.zeros((*shape[:2], states))
                onward = float(mdp.discount) * chances * ~mdp.terminates
                np.add.at(transition, (*np.indices(shape)[:2], mdp.successors), onward)
                reward = (chances * mdp.rewards).sum(axis=2)
        truth = optimal_values(np.where(plans[0].q > -np.inf, reward, -np.inf), transition)
        for plan, limit in zip(plans, limits, strict=True):
            assert abs(plan.values - truth).max() <= plan.error_bound and plan.iterations <= limit
        assert plan.converged and plan.error_bound < (1e-7 if wide else 1e-3) * abs(truth).max()


def test_a_task_that_mixes_quickly_takes_few_sweeps_at_any_discount(x64):
    plan = jo.solve(random_mdp(0, 120, 3, 6, discount=0.9999, ending=0))
    assert plan.converged and plan.iterations < 100  # plain sweeps would take 180,000


def test_options_alone_leave_states_without_a_choice_at_zero():
    plan = jo.solve(corridor(), walk_to_the_end(primitives=False))
    np.testing.assert_allclose(plan.values, [0.6561, 0, 0, 0, 0, 0], rtol=1e-6)
    assert plan.q[0, 0] == -np.inf and plan.policy[0] == 1


@pytest.mark.parametrize("side", [3, 20])
def test_a_batch_of_tasks_gives_each_its_own_plan(side):
    world = jo.domains.open_grid(side, side)

    def plan(goal, discount):
        return jo.solve(world.task(goal, discount), tolerance=1e-3)

    with jax.numpy_rank_promotion("raise"):
        plans = jax.jit(jax.vmap(jax.vmap(plan, (0, None)), (None, 0)))
        grid = jax.device_get(plans(np.arange(3), np.array([0.5, 1])))
    one = jax.tree.map(lambda leaf: leaf[1, 2], grid)
    chex.assert_trees_all_close(one, plan(2, 1.0), atol=1e-4)
    assert grid.converged.all() and grid.error_bound[0].max() < 2e-3


@given(st.integers(0, 1000))
def test_evaluation_solves_the_policys_linear_system(seed):
    with jax.enable_x64(True):
        mdp, options = random_mdp(seed), random_options(seed)
        best = jo.solve(mdp, options)
        chances = np.random.default_rng(seed).random((6, 6)) * np.isfinite(best.q)
        chances /= chances.sum(axis=1, keepdims=True)
        mixed, greedy = (jo.evaluate(mdp, policy, options) for policy in (chances, best.policy))
        reward, transition, _ = plain.option_model(plain.as_lists(mdp, options), 3)
    moves = np.einsum("sm,smt->st", chances, transition)
    expected = np.linalg.solve(np.eye(6) - moves, (chances * reward).sum(axis=1))
    np.testing.assert_allclose(mixed.values, expected, atol=1e-6)
    np.testing.assert_allclose(greedy.values, best.values, atol=1e-6)


def test_chances_that_sum_to_just_under_1_do_not_make_an_evaluation_diverge(x64):
    plan = jo.evaluate(self_loops([1, 1, 1], discount=0.999999), np.full((1, 3), 0.333331))
    assert plan.converged
    np.testing.assert_allclose(plan.values, 0.999993 / (1 - 0.999999 * 0.999993), rtol=1e-7)


def test_a_policy_may_not_take_an_unavailable_slot():
    mdp, options, policy = corridor(), walk_to_the_end(), np.array([0, 1, 0, 0, 0, 0])
    with pytest.raises(ValueError, match="state 1, slot 1: the slot is unavailable"):
        jo.evaluate(mdp, policy, options)
    with pytest.raises(ValueError, match="state 1: 7 is not among the 2 slots"):
        jo.evaluate(mdp, 7 * policy, options)
    plan = jax.jit(lambda policy: jo.evaluate(mdp, policy, options))(policy)
    assert np.isnan(plan.values[1]) and not plan.converged


def test_near_optimal_slots():
    plan = jo.solve(self_loops([1, 0.95, 0.5, 1], available=[[1, 1, 1, 0]]))
    assert plan.near_optimal(0).tolist() == [[True, False, False, False]]
    assert plan.near_optimal(0.1).tolist() == [[True, True, False, False]]


@pytest.mark.parametrize(
    ("through", "states", "outcomes", "discount"),
    [
        ("solve", 6, 3, 0.9),
        ("solve", 20, 20, 1.0),
        ("model", 6, 3, 0.9),
        slow("model", 20, 20, 1.0),
        slow("evaluate", 6, 3, 0.9),
        ("evaluate", 20, 20, 1.0),
    ],
)
def test_gradients_match_finite_differences(x64, through, states, outcomes, discount):
    mdp = random_mdp(1, states, 3, outcomes, discount, ending=0.2)
    options = dataclasses.replace(random_options(1, states), _primitives=jnp.array([1, 0, 0], bool))
    policy = jo.solve(mdp, options).policy

    @jax.jit
    @jax.value_and_grad
    def value(numbers):
        task = dataclasses.replace(mdp, **numbers)
        if through == "evaluate":
            return jo.evaluate(task, policy, options, tolerance=1e-13).values @ mdp.start
        problem = (jo.option_model(task, options),) if through == "model" else (task, options)
        return jo.solve(*problem, tolerance=1e-13).values @ mdp.start

    numbers = {name: getattr(mdp, name) for name in ("rewards", "probabilities", "discount")}
    gradient = value(numbers)[1]
    for name, array in numbers.items():
        step = 1e-6 * jax.random.normal(KEY, array.shape)
        rise = value(numbers | {name: array + step})[0] - value(numbers | {name: array - step})[0]
        assert float(jnp.sum(gradient[name] * step)) == pytest.approx(float(rise) / 2, rel=1e-5)


def test_first_and_second_derivatives_of_a_geometric_series():
    def value(discount):
        return jo.solve(dataclasses.replace(self_loops([1]), discount=discount)).values[0]

    np.testing.assert_allclose(jax.vmap(jax.grad(value))(jnp.array([0.5, 0.9])), [4, 100], 1e-4)
    assert float(jax.jacfwd(jax.grad(value))(0.5)) == pytest.approx(16, rel=1e-4)


def test_gradients_pass_through_a_batch_of_large_tasks():
    def value(reward, goal):
        world = jo.domains.open_grid(1, 300, success=1, step_reward=reward, goal_reward=0)
        return jo.solve(world.task(goal, discount=1)).values[0]

    def total(reward):
        return jax.vmap(value, (None, 0))(reward, jnp.array([11, 21])).sum()

    assert jax.jit(jax.grad(total))(-1.0) == 10 + 20


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_macro_q_converges_to_the_planned_q(seed):
    mdp, options = random_mdp(seed, discount=0.7), random_options(seed)
    mdp = dataclasses.replace(mdp, start=np.full(6, 1 / 6))
    agent = jo.agents.MacroQ(alpha=lambda step: 200 / (400 + step), epsilon=1.0)
    q = jax.vmap(lambda key: jo.learn(key, mdp, agent, options, steps=60_000).q)(keys(16))
    np.testing.assert_allclose(q.mean(axis=0), jo.solve(mdp, options).q, atol=0.05)


def test_a_huge_penalty_on_a_bad_action_does_not_end_the_iteration_early():
    ends = np.array([False, True]).reshape(1, 2, 1)
    plan = jo.solve(self_loops([1, -1e9], discount=0.99, terminates=ends))
    assert plan.converged and abs(float(plan.values[0]) - 100) <= plan.error_bound < 0.1


@pytest.mark.parametrize("step", [0, -1])
@pytest.mark.parametrize("ends", [True, False])
@pytest.mark.parametrize("penalty", [-1e9, np.finfo(np.float32).min])
def test_pits_leave_no_trace_in_the_states_that_avoid_them(step, ends, penalty):
    """The task is large enough for greedy sweeps, and its first policy runs into the pits."""
    mdp, pits = random_mdp(0, 120, 3, 6, discount=0.99, ending=0), np.s_[:4]
    successors, rewards = np.array(mdp.successors), np.full((120, 3, 6), step, np.float32)
    successors[:, 2] = successors[:, 2].clip(4)
    terminates = np.zeros(rewards.shape, bool)
    rewards[pits], terminates[pits] = penalty, ends
    tables = {"successors": successors, "rewards": rewards, "terminates": terminates}
    plan = jo.solve(dataclasses.replace(mdp, **tables, available=None))
    assert plan.converged and plan.iterations < 2500
    np.testing.assert_allclose(plan.values[4:], step / (1 - 0.99), rtol=1e-4)


@pytest.mark.parametrize(("cost", "value"), [(-20, 0), (-4, 6)])
def test_a_free_loop_does_not_keep_a_gain_without_its_cost(cost, value):
    # State 0 can wait for nothing, or take 10 and then pay the cost.
    moves = np.zeros((3, 2, 3))
    moves[0, 0, 0] = moves[0, 1, 1] = moves[1:, :, 2] = 1
    mdp = jo.MDP.from_dense(moves, [[0, 10], [cost, cost], [0, 0]], 1.0, terminal=[0, 0, 1])
    for plan in (jo.solve(mdp), jo.solve(jo.option_model(mdp))):
        assert plan.converged and plan.values.tolist() == [value, cost, 0]


def test_a_gradient_takes_the_sweeps_that_its_discount_needs(x64):
    def value(discount):
        return jo.solve(self_loops([1], discount), max_iterations=100).values[0]

    assert float(jax.grad(value)(0.999)) == pytest.approx(1e6)


def steps_to_the_end(mdp, policy, state=0):
    """Along each action's likeliest outcome; None if that leads in a circle."""
    mdp, policy = jax.device_get((mdp, policy))
    for steps in range(1, mdp.num_states + 1):
        outcome = state, policy[state], mdp.probabilities[state, policy[state]].argmax()
        if mdp.terminates[outcome]:
            return steps
        state = mdp.successors[outcome]


@pytest.mark.parametrize(
    ("arguments", "discount"),
    [
        ({}, 0.5),
        ({"success": 1}, 0.5),
        ({"goal_reward": -1}, 0.5),
        ({"step_reward": 0, "goal_reward": 1}, 0.1),  # far values underflow to 0
    ],
)
def test_the_policy_arrives_from_where_far_values_tie(arguments, discount):
    mdp = jo.domains.open_grid(30, 30, **arguments).task(discount=discount)
    assert steps_to_the_end(mdp, jo.solve(mdp).policy) == 29 + 29


def test_a_pit_on_the_plateau_does_not_draw_the_policy():
    mdp = jo.domains.open_grid(30, 30).task(discount=0.5)
    falls = np.asarray(mdp.successors) == 4 * 30 + 1
    rewards, terminates = np.where(falls, -100, mdp.rewards), falls | np.asarray(mdp.terminates)
    mdp = dataclasses.replace(mdp, rewards=rewards, terminates=terminates)
    policy = jo.solve(mdp).policy
    assert {steps_to_the_end(mdp, policy, state) for state in (29, 29 * 30)} == {29}


def test_a_task_that_never_ends_heads_for_its_distant_reward():
    grid = jo.domains.open_grid(30, 30, success=1)
    mdp = dataclasses.replace(grid, episodic=False).task(discount=0.5)
    assert steps_to_the_end(grid.task(), jo.solve(mdp).policy) == 29 + 29


def test_a_tighter_tolerance_is_never_worse(x64):
    mdp = random_mdp(0)
    mdp = dataclasses.replace(mdp, rewards=1e6 * mdp.rewards)
    transitions, rewards = mdp.to_dense()
    truth = DiscreteDP(rewards, transitions, 0.8).solve().v[:6]
    tolerances = [1e-3, 1e-6, 1e-7, 1e-8]
    errors = [abs(jo.solve(mdp, tolerance=each).values - truth).max() for each in tolerances]
    assert errors == sorted(errors, reverse=True) and errors[-1] < 1e-7
