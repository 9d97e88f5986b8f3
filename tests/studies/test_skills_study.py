"""The skills study: its verdicts on made-up measurements, and its means against the references."""

import csv

import jax
import numpy as np

import jaxopts as jo
from jaxopts.studies.skills import covering, deep_sea, louvain, subtasks
from jaxopts.studies.skills.deep_sea import EXTENDED, PLAIN
from jaxopts.studies.skills.results import Quantity, Waits, waited
from jaxopts.studies.skills.subtasks import Planning
from jaxopts.studies.study import joined, run_study
from jaxopts.studies.workspace import Workspace

NOISE = np.random.default_rng(0).normal(0, 0.1, (3, 2, 8, 100))


def waits(mean, limit=1000):
    """Nine runs, whose standard error is 1 / √12."""
    return Waits(
        Quantity("world", "agent", "none", "steps"), mean + np.repeat([-1, 0, 1], 3), limit
    )


def made_up():
    plans = {"primitives": 50, "shortest-path": 40, "reward-respecting": 10}
    plans = {"fast": plans, "slow": plans | {"shortest-path": 5}}
    measured = [
        {"primitives": NOISE[0], "flat": NOISE[1] + 2, "nested": NOISE[2] + 1},
        {
            world: {name: Planning(waits(mean), None, None) for name, mean in means.items()}
            for world, means in plans.items()
        },
        {
            "covering eigenoptions": waits(100),
            "random walk": waits(100.1),
            "random walk, never reset": waits(50),
        },
        {
            (EXTENDED, 10): waits(10),
            (PLAIN, 10): waits(np.nan),
            (EXTENDED, 20): waits(160),
            (PLAIN, 20): waits(np.nan),
        },
    ]
    sections = louvain, subtasks, covering, deep_sea
    return joined(*(each.findings(own) for each, own in zip(sections, measured, strict=True)))


def test_the_verdicts_follow_the_measurements():
    claims = made_up().claims
    verdicts = ["holds", "fails", "holds", "fails", "undecided", "holds", "fails"]
    assert [claim.verdict for claim in claims] == verdicts
    assert "10.00 ± 0.67 episodes against > 1,000" in claims[-2].evidence
    assert "N^4.00" in claims[-1].evidence


def test_all_sections_write_rows_with_the_same_columns():
    (rows,) = made_up().csv.values()
    assert len(rows) == 9 + 6 + 3 + 4 and len({tuple(row) for row in rows}) == 1
    assert [rows[-1][name] for name in ("runs", "unfinished", "mean")] == [9, 9, 1000]


def test_a_run_that_is_still_waiting_counts_as_the_limit():
    result = waits(np.array([1] * 8 + [np.nan]), limit=12).result
    assert (result.unfinished, result.text[:6]) == (1, "≥ 2.11")  # (0·3 + 1·3 + 2·2 + 12) / 9


def test_only_the_runs_that_are_still_waiting_get_a_larger_budget():
    needs, spent = np.array([50, 3, 500, 7]), []

    def run(keys, budgets):
        spent.append(budgets.sum())
        return np.where(needs[keys] <= budgets, needs[keys], np.nan)

    np.testing.assert_array_equal(waited(run, np.arange(4), [10, 100]), [50, 3, np.nan, 7])
    assert spent == [40, 202]


def test_deep_sea_pays_only_for_going_right_all_the_way():
    sea = deep_sea.deep_sea(4)
    q = jax.device_get(jo.solve(sea).q)[np.argmax(sea.start)]
    np.testing.assert_allclose(q, [0, 0.99**3 - 0.0025 * (1 - 0.99**4) / 0.01], atol=1e-5)


def test_the_quick_study_meets_the_reference_values_and_writes_its_files(tmp_path):
    found = run_study("skills", {"quick": True}, Workspace(tmp_path, None, None))
    assert "fails" not in {claim.verdict for claim in found.claims}
    with (tmp_path / "table.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["reference"]]
    assert len(rows) == 9 + 8 + 3 + 2
    for row in rows:
        names = "mean", "high", "reference", "reference_error"
        mean, high, reference, error = (float(row[name]) for name in names)
        assert abs(mean - reference) < 2 * np.hypot(high - mean, 2 * error) + 0.005, row
        assert row["unfinished"] == "0"
    for stem in ("louvain", "subtasks", "cover-time", "deep-sea"):
        assert (tmp_path / f"{stem}.png").exists()
