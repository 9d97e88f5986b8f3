"""The leaderboard: what is held out, who gets what, its statistics, and its folder."""

import inspect
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from support import STORED, invoke, write

import jaxopts as jo
from jaxopts.discovery.search.racing import HEAT, Track, race
from jaxopts.results.statistics import estimate
from jaxopts.studies import leaderboard, workspace
from jaxopts.studies.leaderboard import entry as leaderboard_entry
from jaxopts.studies.leaderboard.entry import (
    BOARDS,
    CONTENDERS,
    METRICS,
    Contender,
    Effort,
    Entry,
    board_named,
)
from jaxopts.studies.leaderboard.standings import without_task_effects
from jaxopts.sweeps.running.executors import Processes
from jaxopts.sweeps.spec.names import AGENTS, METHODS

SMALL = Effort(settings=3, tuning=6, heats=1)
MINE = """
import jaxopts as jo

calls = []

@jo.sweeps.traits(one_set_per="seed", learnt=True)
def straight(key, world, budget=2_000_000):
    calls.append((key, world))
    return jo.discovery.repeat(key, world)
"""


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr(leaderboard_entry, "STEPS", 500)


@pytest.fixture
def mine(tmp_path, monkeypatch):
    write(tmp_path / "board_guest.py", MINE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("board_guest")
    del sys.modules["board_guest"]


@pytest.mark.parametrize("name", BOARDS)
def test_the_halves_of_a_board_share_no_goal_unless_it_has_one(name):
    training, held_out, *_ = board_named(name)
    shared = np.intersect1d(training.goals, held_out.goals)
    assert len(shared) == (name == "taxi")
    task = held_out.task()
    paid = np.unique(task.rewards[task.probabilities > 0]).tolist()
    assert (paid == [0, 1]) == name.startswith("sparse") == np.isclose(task.discount, 0.99)


def test_every_contender_has_a_parameter_that_exists_and_thirty_trials():
    for each in CONTENDERS:
        owner = AGENTS[each.agents[0]] if each.method == "none" else METHODS[each.method]
        assert each.arguments(each.values[0]).keys() <= inspect.signature(owner).parameters.keys()
        assert each.takes_family == ("family" in inspect.signature(owner).parameters)
        assert Effort().settings % len(each.values) == 0
    left_out = METHODS.keys() - {each.method for each in CONTENDERS}
    assert left_out == {"hand-coded", "subgoals"}


def test_discovery_and_tuning_never_meet_a_scored_goal(mine, short_runs, monkeypatch):
    heats, heat = [], Track.heat
    monkeypatch.setattr(Track, "heat", lambda *a: heats.append(a[0].world) or heat(*a))
    contender = Contender("board_guest:straight", agents=("intra-option-q",))
    result = Entry(board="four-rooms", contender=contender, effort=SMALL, seed=0)()
    parities = [np.unique(world.goals % 2).tolist() for world in heats]
    assert parities == [[0]] * 6 + [[1]] * 16
    assert all(np.all(world.goals % 2 == 0) for _, world in mine.calls)
    assert len({jax.random.key_data(key).tobytes() for key, _ in mine.calls}) == 16
    assert result.discovery_steps == 2_000_000
    assert result.training_reward[0, 0] == result.training_reward.max()


def test_option_critic_is_tried_at_its_default_which_the_table_names():
    (contender,) = (each for each in CONTENDERS if each.agents == ("option-critic",))
    assert jo.agents.OptionCritic().temperature in contender.values
    totals = np.random.default_rng(0).normal(size=(16, 4))
    critic = result("none", totals + 9).assign_coords(agent=["option-critic"])
    critic = critic.assign(value=critic.value * np.nan).assign_attrs(parameter="temperature")
    found = leaderboard.findings([critic, result("none", totals), result("moving", totals)])
    assert found.tables[0].rows[0][:3] == ["none", "option-critic", "temperature = None"]


def test_a_shared_phase_one_gives_the_sets_that_a_method_finds_alone(monkeypatch):
    brief = {"tasks": 2, "steps": 3000, "c": 3}
    monkeypatch.setattr(leaderboard_entry, "explore", lambda *a: jo.explore(*a, **brief))
    contender = next(each for each in CONTENDERS if each.method == "pruned")
    entry = Entry(board="four-rooms", contender=contender, effort=SMALL, seed=7)
    world = board_named("four-rooms").training
    alone = jo.discovery.pruned(leaderboard_entry._key(7, 2, 1), world, epsilon=0.5, **brief)
    np.testing.assert_array_equal(entry._set(0.5, 1).primitives, alone.primitives)
    leaderboard_entry._phase_one.cache_clear()


@pytest.mark.parametrize(("goals", "set_spread"), [(27, 0), (52, 1), (200, 0), (200, 1)])
def test_intervals_cover_the_mean_over_all_goals_and_ignore_their_spread(goals, set_spread):
    rng, tasks = np.random.default_rng(0), np.arange(768).reshape(16, 48) % goals
    truth = rng.normal(scale=100, size=goals)
    noises = rng.normal(size=(1000, 16, 48)) + rng.normal(scale=set_spread, size=(1000, 16, 1))
    means = np.array([without_task_effects(truth[tasks] + n, tasks).mean(axis=1) for n in noises])
    found = estimate(means.T[None])
    assert 0.92 < np.mean(abs(found.mean - truth.mean()) < found.margin) < 0.98


def result(options, totals, steps=0):
    rewards = np.broadcast_to(totals, (1, 3, *totals.shape))
    trials = ("value", "alpha", "epsilon", "training_reward", "training_runs")
    return xr.Dataset(
        {name: (("agent", "trial"), [[1]]) for name in trials}
        | {"reward": (("agent", "metric", "replicate", "run"), rewards)}
        | {"goal": (("replicate", "run"), np.zeros(totals.shape, int))}
        | {"size": ("agent", [options not in ("none", "moving")])}
        | {"discovery_steps": ("agent", [steps])},
        {"agent": ["macro-q"], "metric": [*METRICS]},
        {"domain": "taxi", "options": options, "parameter": ""},
    )


def test_gains_are_paired_over_replicates_and_discovery_is_charged():
    rng = np.random.default_rng(0)
    plain = 20_000 + rng.normal(scale=3000, size=(16, 1000))
    totals = {"none": plain} | {
        name: plain + gain + 100 * stats.zscore(rng.normal(size=(16, 1)))
        for name, gain in {"moving": 1000, "doors": 500, "searched": 1010}.items()
    }
    steps = {"searched": 8_000_000}
    found = leaderboard.findings([result(n, t, steps.get(n, 0)) for n, t in totals.items()])
    rows = {(row["options"], row["metric"]): row for row in found.csv["differences"]}
    test = stats.ttest_rel(totals["doors"].mean(axis=1), plain.mean(axis=1))
    doors = rows["doors", "total_reward"]
    np.testing.assert_allclose([doors["low"], doors["high"]], test.confidence_interval(), 1e-5)
    assert (doors["p"], doors["effect"]) == (pytest.approx(test.pvalue, 1e-2, 0), "helps")
    charge = rows["searched", "total_reward"]["mean"] - rows["searched", "charged_reward"]["mean"]
    assert charge == pytest.approx(plain.mean() / 4000 * 8_000_000 / 1000)
    assert rows["searched", "charged_reward"]["effect"] == "hurts"
    assert [claim.verdict for claim in found.claims] == ["holds", "undecided", "undecided"]
    assert "held-out" not in found.tables[0].title  # Taxi has a single goal


def test_the_figure_ranks_the_methods_whichever_agent_leads():
    noise = np.random.default_rng(0).normal(size=(16, 4))
    gains = {"none": 0, "moving": 50, "doors": 20, "repeat": 10}
    results = [result(name, gain + noise) for name, gain in gains.items()]
    for name, gain in {"doors": 30, "repeat": 60}.items():
        results.append(result(name, gain + noise).assign_coords(agent=["intra-option-q"]))
    rows = leaderboard.findings(results).figures["leaderboard-taxi"]().axes[0].get_yticklabels()
    assert [row.get_text() for row in rows] == ["repeat", "moving", "doors"]


def test_a_folder_keeps_the_built_in_entries_and_redoes_a_users(
    mine, short_runs, in_process, monkeypatch
):
    few = [each for each in CONTENDERS if each.method in ("none", "moving", "doors")]
    monkeypatch.setattr(leaderboard, "CONTENDERS", few)
    monkeypatch.setattr(leaderboard, "_quick_effort", lambda board: SMALL)
    command = "reproduce", "leaderboard", "--quick", "--out", "board"
    assert "moving" in invoke(*command)

    before = pd.read_csv("board/table.csv")
    kept = Path("board", "four-rooms-entries", "doors-macro-q.nc")
    written = kept.stat().st_mtime_ns
    for _ in range(2):
        mine.calls.clear()
        invoke(*command, "--method", "board_guest:straight")
        assert len(mine.calls) >= 16
    after = pd.read_csv("board/table.csv")
    own = after.options == "board_guest:straight"
    assert kept.stat().st_mtime_ns == written
    pd.testing.assert_frame_equal(after[~own].reset_index(drop=True), before)
    assert after[own].query("metric == 'discovery_steps'")["mean"].tolist() == [2_000_000] * 2
    trials = pd.read_csv("board/search.csv").groupby(["options", "agent"]).size()
    assert set(trials) == {2 * SMALL.settings}
    data, rewards = kept.read_bytes(), xr.load_dataset(kept).reward.values.tobytes()
    for damaged in (data[: len(data) // 2], data.replace(rewards, rewards[::-1])):
        kept.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"doors-macro-q\.nc is damaged"):
            invoke(*command)


def test_an_entry_of_other_steps_or_other_code_is_computed_again(tmp_path, monkeypatch, in_process):
    def runs_to_do():
        entry = Entry(board="taxi", contender=Contender("none"), effort=SMALL, seed=0)
        schedule = workspace.Jobs({tmp_path / "entry.nc": entry}, Processes(1, 1))
        schedule.carry_out()
        return schedule.runs

    monkeypatch.setattr(Entry, "__call__", lambda self: result("none", np.ones((2, 2))))
    assert runs_to_do() and not runs_to_do()
    monkeypatch.setattr(leaderboard_entry, "STEPS", 500)
    assert runs_to_do() and not runs_to_do()
    monkeypatch.setattr(workspace, "package_checksum", lambda: "edited")
    assert runs_to_do() and not runs_to_do()
    shutil.copy(STORED / "entries-version-1/none-macro-q.nc", tmp_path / "entry.nc")
    assert runs_to_do()


def test_stranded_runs_earn_nothing_and_lose_their_race():
    world = jo.domains.open_grid(2, 2)
    nothing = dict.fromkeys(("initiation", "policy", "termination"), np.zeros((0, 4), int))
    sets = [jo.OptionSet.from_arrays(**nothing, primitives=[each] * 4) for each in (False, True)]
    track = Track(key=jax.random.key(0), world=world, steps=20)
    totals = [track.heat(0, jo.agents.MacroQ(), options).sum() for options in sets]
    assert np.isnan(totals).tolist() == [True, False]
    assert race([0, 1], lambda number, heat: totals[number], 2) == [1, 0]


def test_a_stranded_entry_comes_last_with_no_score():
    noise = np.random.default_rng(0).normal(size=(16, 4))
    gains = {"doors": 900, "none": 0, "moving": 50, "searched": 70}
    totals = {name: gain + noise * (1 + gain / 100) for name, gain in gains.items()}
    totals["doors"][3, 1] = np.nan
    found = leaderboard.findings([result(name, own) for name, own in totals.items()])
    rows = found.tables[0].rows
    assert [row[0] for row in rows] == ["searched", "moving", "none", "doors"]
    assert rows[-1][7:10] == ["no mean", "no mean", "stranded"] and "stranded" in found.remark
    assert [claim.verdict for claim in found.claims] == ["holds"] * 3


def test_a_method_that_fails_on_a_later_key_is_named_with_its_board(mine, short_runs):
    mine.straight = lambda key, world: jo.discovery.repeat(key, world, mine.calls.pop())
    mine.calls.append(0.1)
    entry = Entry(
        board="four-rooms", contender=Contender("board_guest:straight"), effort=SMALL, seed=0
    )
    with pytest.raises(ValueError, match="board_guest:straight on four-rooms raised IndexError"):
        entry()


def test_a_quick_score_has_two_runs_of_every_goal():
    for entry in leaderboard.Leaderboard(quick=True, domain=["Open_Grid", "ROOMS"]).entries:
        runs = entry.effort.replicates * entry.effort.heats * HEAT
        assert runs >= 2 * len(board_named(entry.board).held_out.goals)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"domain": ["moon"]}, "moon"),
        ({"method": ["random"]}, "module:attribute"),
        ({"method": ["math:sqrt"], "quick": True}, "math:sqrt on four-rooms"),
    ],
)
def test_bad_choices_are_refused(flags, words):
    with pytest.raises(ValueError, match=words):
        leaderboard.Leaderboard(**flags)
