"""A run that goes on from a state, with another problem than the one that it began on."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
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


def fork(successor, places=1):
    """State 0 leads to state 1, which pays 0, or to state 2, which pays 4."""
    shape = 3, 1, places
    return jo.MDP(
        successors=np.broadcast_to([[[successor]], [[0]], [[0]]], shape),
        probabilities=np.broadcast_to(np.eye(places)[0], shape),
        rewards=np.broadcast_to([[[0.0]], [[0.0]], [[4.0]]], shape),
        terminates=np.broadcast_to([[[False]], [[True]], [[True]]], shape),
        start=[1, 0, 0],
        discount=0.5,
    )


@pytest.mark.parametrize(("way", "places"), [("state", 1), ("memory", 2)])
@pytest.mark.parametrize(
    "agent", [agents.DynaQ(), agents.E3(c=3), agents.RMax(c=3, refresh=True)], ids=type
)
def test_a_model_follows_a_world_that_has_changed(agent, way, places):
    state = jo.learn(KEY, fork(1, places), agent, steps=400).state
    run = jo.learn(KEY, fork(2, places), agent, steps=400, **{way: state})
    assert run.q[0, 0] == pytest.approx(2.0, abs=1e-3)


def test_e3_plans_again_for_new_rewards():
    state = jo.learn(KEY, fork(2), agents.E3(c=3), steps=400).state
    doubled = dataclasses.replace(fork(2), rewards=2 * fork(2).rewards)
    for _ in range(9):
        state = jo.learn(KEY, doubled, agents.E3(c=3), steps=400, state=state).state
    assert state.q[0, 0] == pytest.approx(0.5 * (200 * 4 + 1336 * 8) / 1536, rel=1e-3)


def line_of(labels):
    return dataclasses.replace(LINE, labels=labels, cells=None, shape=None)


def test_nothing_is_carried_to_other_states(tmp_path):
    world, other, agent = line_of([*"abcde"]), line_of([*"abdce"]), agents.MacroQ()
    run = jo.learn(KEY, world.task(4), agent, steps=0, points=1)
    jo.discovery.subgoals(KEY, world, [2]).save(tmp_path / "set.npz")
    options = jo.OptionSet.load(tmp_path / "set.npz")
    for carried in (
        {"state": run.state},
        {"memory": run.state},
        {"memory": run.state.memory},
        {"options": options},
        {"options": always(2) + options},
    ):
        with pytest.raises(ValueError, match="states have other labels or cells"):
            jo.learn(KEY, other.task(4), agent, steps=0, points=1, **carried)
    own_values = run.q + 1
    assert jo.learn(KEY, other.task(4), agent, steps=0, points=1, memory=own_values).q[0, 0] == 1


def test_states_are_told_apart_by_their_cells_and_not_by_the_order_of_a_set():
    options = jo.discovery.subgoals(KEY, LINE, [2])
    with pytest.raises(ValueError, match="other labels or cells"):
        jo.solve(jo.domains.open_grid(5, 1).task(), options)
    one, other = (line_of([frozenset(held), 1, 2, 3, 4]) for held in ([0, 8], [8, 0]))
    assert repr(one.labels[0]) != repr(other.labels[0])
    assert jo.solve(other.task(), jo.discovery.subgoals(KEY, one, [2])).converged


def test_the_values_of_one_option_are_never_taken_for_anothers():
    mdp, agent = LINE.task(4), agents.MacroQ(epsilon=0.5)
    state = jo.learn(KEY, mdp, agent, always(3), steps=200).state
    with pytest.raises(ValueError, match="slot 4: the memory's values are those of another option"):
        jo.learn(KEY, mdp, agent, always(2), steps=0, memory=state.memory)
    same, other = (jo.learn(KEY, mdp, agent, always(a), steps=0, state=state).q for a in (3, 2))
    assert (same == state.q).all() and state.q[:, 4].any()
    assert (other[:, :4] == state.q[:, :4]).all() and not other[:, 4].any()


def test_a_traced_run_that_would_be_refused_cannot_pass_for_right():
    mdp, agent = LINE.task(4), agents.MacroQ()
    go_on = jax.jit(lambda mdp, state: jo.learn(KEY, mdp, agent, steps=100, state=state))
    state = jo.learn(KEY, mdp, agent, steps=0, points=1).state
    last, late = (dataclasses.replace(state, step=jnp.int32(2**31 - n)) for n in (101, 100))
    assert np.isfinite(go_on(mdp, last).total_reward)
    for run in (go_on(mdp, late), go_on(jo.domains.open_grid(5, 1, success=1).task(4), state)):
        assert np.isnan(run.curve).all() and np.isnan(run.q).all() and run.episodes == -1
        assert np.isnan(go_on(mdp, run.state).total_reward)


@pytest.mark.parametrize("episodic", [True, False])
def test_a_traced_goal_that_is_no_state_gives_nan(episodic):
    world = dataclasses.replace(LINE, episodic=episodic)

    def results(goal):
        mdp = world.task(goal)
        plan, run = jo.solve(mdp), jo.learn(KEY, mdp, agents.MacroQ(), steps=1, points=1)
        return jnp.stack([plan.values[0], run.total_reward, jo.step(KEY, mdp, 0, 0)[1]])

    for goals in ([4, 5, -1], [[4, -1], [4, 5], [-1, -1]]):
        assert np.isnan(jax.vmap(results)(jnp.array(goals))).tolist() == [
            [False] * 3,
            *[[True] * 3] * 2,
        ]


class SpanReader(NamedTuple):
    def init(self, setting):
        return setting.q

    def choose(self, q, state, draws, step):
        return agents.epsilon_greedy(q[state], 1.0, draws)

    def update(self, q, e):
        return q.at[e.spans[-1].state, e.spans[-1].slot].add(e.spans[-1].finished)


def test_every_experience_has_its_spans():
    jo.sweeps.check_agent(SpanReader())
    problem = KEY, LINE.task(4), SpanReader(), always(3)
    state = jo.learn(*problem, steps=200).state
    for way in ("state", "memory"):
        assert jo.learn(*problem, steps=200, **{way: state}).q[:, 4].sum() > state.q[:, 4].sum() > 0
