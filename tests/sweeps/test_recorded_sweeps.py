"""Records and changing goals in sweeps."""

import shutil

import jax
import numpy as np
import pytest
from own_methods import Bumps
from support import STORED, workers_in_process

import jaxopts as jo
from jaxopts.engine.transfer import Goals
from jaxopts.sweeps.plan.recordings import concatenated
from jaxopts.sweeps.plan.sources import RUNS, run_words
from jaxopts.sweeps.running.runner import open_sweep

RING = {"steps": 60, "points": 6, "tasks": [2], "record": ["episodes"]}


def ring():
    """One action, which goes round ten states from state 0. A goal pays 100."""

    def outcomes(state, action):
        yield 1.0, (state + 1) % 10, 0.0, False

    return jo.domains.from_function(outcomes, [0], ["on"], goals=range(1, 10), goal_reward=100)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    spec = {"steps": 200, "episodes": 5, "points": 4, "tasks": [0], "seeds": 2}
    spec |= {"domain": {"name": "open-grid", "rows": [2, 3], "cols": 2}}
    spec |= {"record": ["Episodes", "visits", "q", Bumps(2)]}
    with workers_in_process():
        jo.sweeps.run(spec, folder, workers=1)
    return spec, folder


def test_a_sweep_stores_the_records_that_learn_gives(recorded):
    key = jax.random.wrap_key_data(run_words(0, RUNS, 0, [0], [1])[0])
    record = jo.records.Episodes(5), jo.records.Visits(), Bumps(2)
    task = jo.domains.open_grid(2, 2).task(0)
    run = jo.learn(key, task, jo.agents.MacroQ(), steps=200, points=4, episodes=5, record=record)
    dataset = jo.sweeps.load(recorded[1])
    stored = dataset.isel(config=0, task=0, seed=1, state=slice(4))
    for name, values in (run.records | {"q": run.q, "steps": run.steps}).items():
        np.testing.assert_array_equal(stored[name], values, err_msg=name)
    assert dataset.q.dims[3:] == ("state", "slot")
    assert dataset.episode.values.tolist() == [1, 2, 3, 4, 5]
    assert dataset.visits.notnull().sum("state").values.ravel().tolist() == [4, 4, 6, 6]


@pytest.mark.usefixtures("in_process")
def test_runs_are_missing_only_if_they_lack_a_record_that_is_asked_for(recorded):
    spec, folder = recorded
    assert not open_sweep(spec | {"record": ["q"]}, folder).todo.any()
    assert open_sweep(spec | {"record": ["q", "cover"]}, folder).todo.all()
    assert open_sweep(spec | {"record": [{"name": "episodes", "count": 3}]}, folder).todo.all()
    with pytest.raises(ValueError, match="different experiment, with episodes = 5"):
        open_sweep(spec | {"episodes": 6}, folder)


@pytest.mark.usefixtures("in_process")
def test_a_folder_of_version_1_gains_a_record_and_keeps_its_scores(tmp_path):
    shutil.copytree(STORED / "version-1", tmp_path, dirs_exist_ok=True)
    spec, before = tmp_path / "sweep.toml", jo.sweeps.load(tmp_path / "results")
    spec.write_text('record = ["visits"]\n' + spec.read_text())
    with pytest.warns(UserWarning, match="computed with jaxopts 0.1.0 and"):
        jo.sweeps.run(spec, tmp_path / "results", workers=1)
    after = jo.sweeps.load(tmp_path / "results")
    assert (after.visits.sum("state") == after.step[-1]).all()
    np.testing.assert_array_equal(after.curve, before.curve)


def test_batches_of_sets_that_differ_in_width_are_padded():
    joined = concatenated(np.ones((1, 2, 1)), np.ones((1, 2, 2)))
    np.testing.assert_array_equal(joined[:, 0], [[1, np.nan], [1, 1]])


@pytest.mark.usefixtures("in_process")
def test_a_goal_changes_by_episodes_and_the_memory_is_kept_or_reset(tmp_path):
    spec = RING | {"domain": ring(), "episodes": 7, "record": ["episodes", "q"]}
    spec |= {"transfer": {"episodes": 2, "goals": [5, 2, 3], "keep": [True, False]}}
    results = jo.sweeps.run(spec | {"agent": {"alpha": 0.5}}, tmp_path, workers=1).squeeze()
    assert results["transfer.keep"].values.tolist() == [True, False]
    assert results.episode_length.values.tolist() == [[2, 2, 3, 3, 5, 5, 2]] * 2
    # After a reset, the one episode to state 2 has taught only its last step.
    assert results.q[1, :5].values.tolist() == [0, 50, 0, 0, 0] and results.q[0, 4] == 75


@pytest.mark.usefixtures("in_process")
def test_a_change_by_steps_cuts_the_episode_off_and_recorders_follow_the_task(tmp_path):
    spec = RING | {"domain": ring(), "transfer": {"steps": 15, "goals": [4]}}
    results = jo.sweeps.run(
        spec | {"record": ["episodes", "rollouts"]}, tmp_path, workers=1
    ).squeeze()
    assert results.episode_length.dropna("episode").values.tolist() == [2] * 7 + [1] + [4] * 11
    assert results.rollout_length.values.tolist() == [2, 4, 4, 4, 4, 4]
    assert results.curve.values.tolist() == [500, 800, 1000, 1300, 1500, 1800]


def test_a_drawn_goal_is_any_other_with_equal_chances():
    goals, bits = (
        Goals(jax.numpy.array([4, 7, 9]), False),
        np.arange(6, dtype=np.uint32) * (2**32 // 6) + 9,
    )
    after = jax.vmap(goals.after, (None, 0))
    assert sorted(after(7, bits).tolist()) == [4, 4, 4, 9, 9, 9]
    assert after(5, bits).tolist() == [4, 4, 7, 7, 9, 9]


class Clashing(Bumps):
    def result(self, count, state):
        return {"curve": count}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"record": ["vists"]}, 'unknown recorder "vists" in record; did you mean "visits"'),
        ({"record": ["q", "Q"]}, "record has q twice"),
        ({"record": [{"name": "episodes", "count": [1, 2]}]}, "can't be swept"),
        ({"record": [{"name": "episodes", "count": 0}]}, "record episodes: count must be"),
        ({"record": [Clashing()]}, 'cannot hold a record or an axis called "curve"'),
        ({"transfer": {"keep": True}}, "needs either steps or episodes"),
        ({"transfer": {"step": 5}}, r'in \[transfer\]; did you mean "steps"'),
        (
            {"transfer": {"steps": 5, "goals": [99]}},
            r"\[transfer\]: a goal must be between 0 and 9",
        ),
        ({"transfer": {"steps": 5, "goals": [2]}}, "no other goal to change to"),
    ],
)
@pytest.mark.usefixtures("in_process")
def test_a_bad_spec_is_refused_before_any_work(changes, words, tmp_path):
    with pytest.raises(ValueError, match=words):
        open_sweep(RING | {"domain": ring()} | changes, tmp_path)
