"""Chooses each method's best configuration on half of a sweep's runs, and scores it on the rest."""

import dataclasses

import numpy as np

from jaxopts.analysis.statistics import Estimate, estimate, holm
from jaxopts.analysis.summary import Row, Summary, paired_test

POINTS = 10
METRICS = ("early_reward", "final_reward", "total_reward")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    """An agent and a method at their best.

    Attributes:
        agent: the agent's label.
        options: the method's.
        setting: the columns that name it.
        rewards: each metric's held-out runs [tasks, seeds].
        shares_sets: whether each of its option sets serves every task.
        discovery_steps: the steps behind one set.
    """

    agent: str
    options: str
    setting: Row
    rewards: dict[str, np.ndarray]
    shares_sets: bool
    discovery_steps: int

    @property
    def runs(self) -> int:
        """The number of held-out runs."""
        return self.rewards["total_reward"].size

    def score(self, metric: str) -> Estimate:
        """A metric's mean."""
        return self._mean(self.rewards[metric])

    def gain(self, baseline: "Entry", metric: str) -> Estimate:
        """The mean by which a metric passes that of an entry without options, run by run."""
        return self._mean(self.rewards[metric] - baseline.rewards[metric])

    def _mean(self, values: np.ndarray) -> Estimate:
        return estimate(values, drawn_tasks=True, shared_sets=self.shares_sets)


def tuned(summary: Summary) -> list[Entry]:
    """The entry of each agent and method, at the α and ε with the highest total reward."""
    dataset, entries = summary.dataset, []
    tune, held_out = halves(dataset.goal.values, dataset.sizes["seed"])
    curves = dataset.curve.values.astype(float)
    for number in sorted(summary.bests(by=[curve[tune][..., -1].mean() for curve in curves])):
        curve, (domain, agent, options, _, own) = curves[number][held_out], summary.configs[number]
        rewards = curve[..., 0], curve[..., -1] - curve[..., -2], curve[..., -1]
        rates = {name: own[name] for name in ("agent.alpha", "agent.epsilon")}
        entry = Entry(
            agent=agent,
            options=options,
            setting={"domain": domain, "agent": agent, "options": options} | rates,
            rewards=dict(zip(METRICS, rewards, strict=True)),
            shares_sets=dataset.one_set_per.values[number] == "seed",
            discovery_steps=int(dataset.discovery_steps[number]),
        )
        entries.append(entry)
    return entries


def with_baselines(baseline: str, board: list[Entry]) -> list[tuple[Entry, Entry]]:
    """Each other entry, and the same agent's tuned entry with the options called `baseline`."""
    plain = {entry.agent: entry for entry in board if entry.options == baseline}
    return [(entry, plain[entry.agent]) for entry in board if entry.options != baseline]


def gains_over(baseline: str, board: list[Entry]) -> list[Row]:
    """Paired tests against a baseline. Each metric's p-values are adjusted for their number."""
    rows: list[Row] = []
    for metric in METRICS:
        tests: list[Row] = [
            entry.setting | {"metric": metric} | paired_test(entry.gain(plain, metric))
            for entry, plain in with_baselines(baseline, board)
        ]
        for row, p in zip(tests, holm(np.array([row["p"] for row in tests])), strict=True):
            effect = "helps" if row["mean"] > 0 else "hurts"
            rows.append(row | {"p_holm": float(p), "effect": effect if p < 0.05 else "unclear"})
    return rows


def halves(goals: np.ndarray, seeds: int) -> list[tuple[np.ndarray, ...]]:
    """Two indices into [tasks, seeds] that share no goal, or with one goal, no seed."""
    if len(goals) == 1:
        return [np.ix_(np.arange(1), np.arange(half, seeds, 2)) for half in (0, 1)]
    ranks = np.unique(goals, return_inverse=True)[1]
    return [np.ix_(np.flatnonzero(ranks % 2 == half), np.arange(seeds)) for half in (0, 1)]
