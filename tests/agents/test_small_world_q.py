"""Options on the fly, in a corridor whose distances and values are known."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from scipy import stats
from support import keys

import jaxopts as jo
from jaxopts.agents.small_world_q import SmallWorldQ
from jaxopts.engine.experience import setting_of

LENGTH, RUNS, ACTIONS, LEFT, RIGHT = 8, 200, 4, 2, 3
CORRIDOR = jo.domains.open_grid(1, LENGTH, success=1.0)
AGENT = SmallWorldQ(alpha=1.0, epsilon=0.0, r=1.5, room=2)
AWAY = 7 - np.arange(LENGTH)
VALUES = np.where(AWAY, 61 * 0.9 ** (AWAY - 1) - 10, 51)  # −1 a step, and 51 into state 7


@jax.jit
@functools.partial(jax.vmap, in_axes=(0, None, None, 0, None, None))
def _learn(key, mdp, agent, memory, episodes, limit):
    limits = {"steps": 600, "points": 1, "episodes": episodes, "episode_limit": limit}
    return jo.learn(key, mdp, agent, memory=memory, backend="xla", **limits)


def task(goal):
    return CORRIDOR.task(np.array([goal], np.int32))


def stuck():
    """A task in which every step leads to state 0, and none ends the episode."""
    mdp = task(7)
    nowhere, never = np.zeros_like(mdp.successors), np.zeros_like(mdp.terminates)
    return dataclasses.replace(mdp, successors=nowhere, terminates=never)


def learn(goal, memory, episodes=600, limit=600, mdp=None):
    return _learn(keys(RUNS), mdp or task(goal), AGENT, memory, episodes, limit)


@pytest.fixture(scope="module")
def blank():
    def first(_):
        return AGENT.init(setting_of(task(7), jo.OptionSet.room(AGENT.room, LENGTH, ACTIONS)))

    return jax.jit(jax.vmap(first))(np.arange(RUNS))


@pytest.fixture(scope="module")
def first(blank):
    return learn(7, blank)


@pytest.fixture(scope="module")
def second(first):
    """The state one step into a second task, at the end of an episode."""
    return learn(0, first.state.memory, episodes=1, limit=1).state


@pytest.fixture(scope="module")
def planned(blank):
    """The memory after a task that was learnt exactly, without the cost of compiling a run."""
    memory = jax.tree.map(np.array, blank)
    (actions, steps, payoffs), q = memory._notes, memory.q
    q[:, :7, RIGHT], actions[:, :7, RIGHT], steps[:], payoffs[:, 7] = VALUES[:7], RIGHT, AWAY, 51
    q[:, :7, LEFT] = 99  # never tried, so to be ignored
    memory._draws[:] = np.random.default_rng(0).random((RUNS, 2))
    return jax.device_get(jax.jit(jax.vmap(AGENT.plan))(memory))


def test_each_state_draws_a_target_as_kleinberg_does_and_keeps_one_that_is_worth_more(planned):
    targets, hops = planned.targets[:, 0], abs(np.arange(LENGTH) - 2)
    counts, weights = np.bincount(targets[:, 2], minlength=LENGTH), hops[hops > 1] ** -1.5
    assert not counts[hops < 2].any()
    assert stats.chisquare(counts[hops > 1], RUNS * weights / weights.sum()).pvalue > 1e-3
    uphill = targets > np.arange(LENGTH)
    np.testing.assert_array_equal(planned.q[..., ACTIONS], np.where(uphill, 0, -np.inf))
    np.testing.assert_array_equal(planned.options.menu[..., 0] == 0, uphill)
    assert (planned.options.policy[:, 0, :7] == RIGHT).all() and not planned.q[..., :ACTIONS].any()


def test_it_ends_only_its_own_options_at_their_targets_or_when_their_time_is_up(planned):
    memory = jax.tree.map(lambda leaf: leaf[0], planned)
    target, states = memory.targets[0, 0], np.arange(LENGTH)
    ends = jax.jit(jax.vmap(AGENT.interrupts, (None, None, None, 0)))
    for elapsed, expected in ((2 * target - 2, states >= target), (2 * target - 1, states >= 0)):
        memory = dataclasses.replace(memory, _elapsed=np.int32(elapsed))
        np.testing.assert_array_equal(ends(memory, 0, ACTIONS, states), expected)
        assert not ends(memory, 0, ACTIONS - 1, states).any()


def test_it_has_no_options_until_a_task_is_solved(blank, first):
    assert (first.q[..., ACTIONS:] == -np.inf).all() and (first.decisions == 600).all()
    unsolved = learn(7, blank, mdp=stuck()).state.memory
    assert not learn(0, unsolved).state.memory.solved.any()


def test_a_new_task_starts_q_afresh_with_options_that_climb_the_old_values(second):
    second = jax.device_get(second.memory)
    np.testing.assert_allclose(second.heights[:, 0], np.tile(VALUES, (RUNS, 1)), rtol=1e-5)
    uphill = second.targets[:, 0] > np.arange(LENGTH)
    np.testing.assert_array_equal(second.q[..., ACTIONS] > -np.inf, uphill)
    np.testing.assert_array_equal(second.options.initiation[:, 0], uphill)
    assert (second.options.policy[:, 0, :7] == RIGHT).all()
    assert ((second.q != 0) & (second.q > -np.inf)).sum(axis=(1, 2)).max() <= 1


def test_an_option_ends_at_its_target_or_after_twice_the_steps_that_it_should_take(second):
    @jax.jit
    @functools.partial(jax.vmap, in_axes=(0, None, 0, 0))
    def decisions(key, mdp, state, steps):
        limits = {"steps": 99, "points": 1, "episodes": 1, "episode_limit": steps}
        return jo.learn(key, mdp, AGENT, state=state, backend="xla", **limits).decisions

    # Every run is in state 0, and prefers the option there.
    memory = dataclasses.replace(second.memory, q=second.q.at[:, 0, ACTIONS].add(1000))
    state = dataclasses.replace(second, memory=memory, position=0 * second.position)
    hops = np.asarray(memory.targets[:, 0, 0])
    for mdp, steps, runs in ((task(7), hops, hops < 7), (stuck(), 2 * hops, hops > 0)):
        assert (decisions(keys(RUNS), mdp, state, steps)[runs] == 1).all()
        assert (decisions(keys(RUNS), mdp, state, steps + 1)[runs] == 2).all()


def test_the_oldest_task_gives_way(second):
    third = learn(7, learn(0, second.memory).state.memory, episodes=1, limit=1).state.memory
    # The step that `second` took may have solved a task as well.
    for solved, place in ((2, 1), (3, 0)):
        policies = third.options.policy[third.solved == solved, place]
        assert len(policies) and (policies[:, 1:] == LEFT).all()


@pytest.mark.usefixtures("in_process")
def test_in_a_compiled_sweep_it_is_macro_q_until_it_has_options(tmp_path):
    spec = {"steps": 6000, "points": 3, "tasks": 8, "backend": "compiled"}
    spec |= {"domain": {"name": "open-grid", "rows": 5, "cols": 5}}
    spec |= {
        "agent": ["macro-q", SmallWorldQ()],
        "transfer": {"steps": 2000, "keep": [True, False]},
    }
    results = jo.sweeps.run(spec, tmp_path, workers=1)
    plain_kept, kept, plain_reset, reset = results.curve.values
    np.testing.assert_array_equal(reset, plain_reset)
    np.testing.assert_array_equal(kept[..., 0], plain_kept[..., 0])
    assert (results.decisions[1] < 6000).all() and (results.decisions[[0, 2, 3]] == 6000).all()


def test_bad_arguments_are_refused():
    for name, value in (("room", 0), ("room", 1.5), ("r", np.nan)):
        with pytest.raises(ValueError, match=f"{name} must be"):
            SmallWorldQ(**{name: value})
