"""Discovery from a family of tasks, and the two-phase learner."""

import dataclasses

import jax
import numpy as np
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import KEY, random_mdp

import jaxopts as jo
from jaxopts import discovery


def sparse_family(seed, size):
    """Tasks that differ in rewards and in dynamics."""
    base, rng = random_mdp(seed, states=8, outcomes=2, ending=0.03), np.random.default_rng(seed)
    return [
        dataclasses.replace(
            base,
            rewards=base.rewards + rng.normal(size=(8, 3, 2)),
            successors=np.where(rng.random((8, 3, 2)) < 0.1, rng.integers(8), base.successors),
        )
        for _ in range(size)
    ]


@given(st.integers(0, 10_000), st.sampled_from([1, 4]))
def test_discovery_ends_and_no_task_can_strand_an_agent_that_follows_its_options(seed, size):
    family = sparse_family(seed, size)
    options = discovery.pac(KEY, family[0], family, epsilon=1e-4)
    offered = np.broadcast_to(options.primitives, (8, 3))
    for task in family:
        m, good = plain.as_lists(task, options), np.asarray(jo.solve(task).near_optimal(1e-4))
        seen, waiting = set(), list(np.flatnonzero(m.start))
        while waiting:
            seen.add(state := waiting.pop())
            own = [
                ends
                for slot, (action, option) in plain.choices(m, state).items()
                if option is not None or offered[state, action]
                if (ends := optimal_ends(m, good, state, action, option)) is not None
            ]
            assert own, state
            waiting += set.intersection(*own) - seen


def optimal_ends(m, good, start, first, option):
    """Where a choice can end, or None if it may take an action that isn't good."""
    ends, seen, waiting = set(), set(), [(start, first)]
    while waiting:
        state, action = waiting.pop()
        if not good[state, action]:
            return None
        for onward, over in zip(
            m.successors[state][action], m.terminates[state][action], strict=True
        ):
            if over or onward in seen:
                continue
            seen.add(onward)
            if option is None or m.termination[option][onward]:
                ends.add(onward)
            else:
                waiting.append((onward, m.policy[option][onward]))
    return ends


def test_pruning_keeps_just_the_actions_that_some_task_needs():
    world = jo.domains.open_grid(1, 5, success=1)
    options = discovery.pruned(KEY, world, [world.task(0), world.task(4)])
    assert options.num_options == 0
    assert options.primitives[1:4].tolist() == [[False, False, True, True]] * 3


def test_policy_blocks_finds_the_stretch_that_policies_share():
    world = jo.domains.open_grid(1, 6, success=1)
    family = jax.vmap(world.task)(np.array([4, 5]))
    options = discovery.policy_blocks(KEY, world, family, blocks=1)
    model = jo.option_model(world.dynamics, options)
    assert model.duration[:4, 4].tolist() == pytest.approx([4, 3, 2, 1])
    assert not model.available[:4, :4].any()


def only_one_choice(key, world, family):
    nothing = dict.fromkeys(("initiation", "policy", "termination"), np.zeros((0, 6)))
    return jo.OptionSet.from_arrays(**nothing, primitives=np.eye(1, 24, 3).reshape(6, 4))


@pytest.mark.parametrize(
    ("method", "accepted"),
    [(discovery.pac, True), (only_one_choice, True), (discovery.small_world, False)],
)
def test_the_lifelong_learner_keeps_a_set_only_if_it_lowers_the_bound(method, accepted):
    world = jo.domains.open_grid(2, 3, step_reward=0, goal_reward=1)
    sizes = {"tasks": 3, "steps": 2000, "explore_tasks": 8, "explore_steps": 3000, "explore_c": 30}
    run = jo.learn_lifelong(KEY, world, method=method, **sizes)
    assert run.accepted == accepted == (run.bound <= run.primitive_bound)
    assert not run.stranded.any()
    assert len(run.family) == 8 and run.total_reward.shape == (3,) and run.total_reward.min() > 300


def test_equation_2_rejects_a_small_set_that_loses_too_much():
    world = jo.domains.open_grid(2, 3, step_reward=0, goal_reward=1)
    sizes = {"tasks": 3, "steps": 2000, "explore_tasks": 8, "explore_steps": 3000, "explore_c": 30}
    run = jo.learn_lifelong(KEY, world, method=only_one_choice, max_loss=0.01, **sizes)
    assert run.bound < run.primitive_bound and not run.accepted
    offered = np.ones((6, 4), bool)
    offered[0, :3] = False
    for task, loss in zip(run.family, run.loss, strict=True):
        kept = jo.solve(dataclasses.replace(task, available=task.available & offered)).values
        assert loss == pytest.approx(float((jo.solve(task).values - kept).max()), abs=1e-3)


def test_no_option_relies_on_a_tasks_goal_to_end_it():
    world = jo.domains.open_grid(2, 3, step_reward=0, goal_reward=1)
    for method in (discovery.pac, discovery.policy_blocks):
        options = method(KEY, world, [world.task(goal) for goal in (0, 0, 2, 5)])
        assert not jo.analysis.audit(world, options).warnings


@pytest.mark.usefixtures("in_process")
def test_a_spec_gets_its_family_from_phase_1(tmp_path):
    spec = {
        "steps": 2000,
        "seeds": 2,
        "domain": {"name": "open-grid", "rows": 2, "cols": 3},
        "agent": {"name": "r-max", "c": 3},
        "options": {"name": "pruned", "tasks": 20, "steps": 3000, "c": 30},
    }
    results = jo.sweeps.run(spec, tmp_path, workers=1)
    assert (
        results.done.all() and not results.stranded.any() and results.total_reward.mean() > 10_000
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: jax.jit(discovery.pac)(KEY, w), "pac runs on the host"),
        (lambda w: discovery.pac(KEY, w, []), "family must be a list"),
        (lambda w: discovery.pac(KEY, w, [random_mdp(0)]), "task 0 of the family has the shape"),
        (lambda w: jo.learn_lifelong(KEY, w, method="pac"), "method must be a function"),
        (lambda w: jo.learn_lifelong(KEY, w, explore_c=0), "explore_c must be"),
        (lambda w: jo.learn_lifelong(KEY, w, max_loss=-1), "max_loss must be"),
        (lambda w: discovery.hand_coded(KEY, w), "for the domain lifelong-rooms"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(jo.domains.open_grid(2, 2))
