"""The experiment of *PAC-inspired Option Discovery in Lifelong RL* (Brunskill and Li 2014, §6)."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxopts import discovery
from jaxopts.analysis.bounds import pair_bound
from jaxopts.core.options import OptionSet
from jaxopts.core.options.building import no_options
from jaxopts.discovery.lifelong.family import explore
from jaxopts.domains.built_in.lifelong_rooms import lifelong_rooms
from jaxopts.domains.domain import Domain
from jaxopts.planning.option_model import option_model
from jaxopts.planning.solve import solve
from jaxopts.plots.maps import choices
from jaxopts.plots.means import scores
from jaxopts.results.statistics import Estimate, estimate
from jaxopts.results.summary import Row, Summary, interval, paired_test
from jaxopts.studies import study
from jaxopts.studies.lifelong import next_steps as lifelong_next_steps
from jaxopts.studies.lifelong import replacing as lifelong_replacing
from jaxopts.studies.study import Claim, Table, cells, plus_minus, verdict_of


class Published(NamedTuple):
    """The paper's figures for one option set."""

    pairs: int | None = None
    bound: int | None = None
    reward: int | None = None


PUBLISHED = {
    "pac": Published(550, 511_605, 13_145),
    "none": Published(832, 832_000, 10_470),
    "hand-coded": Published(189, 85_765, 14_178),
    "policy-blocks": Published(985, 942_450, 11_229),
    "pruned": Published(),
}


class Variant(NamedTuple):
    """A form of phase 2, with the values of c to search in a full run and in a quick one."""

    refresh: bool
    noise: float
    search: list[int]
    quick_search: list[int]


_VARIANTS = {
    "frozen": Variant(False, 0.1, [2, 3, 4, 5, 7, 10, 14, 17, 20, 25, 30], [7, 17]),
    "refreshed": Variant(True, 0.1, [1, 2, 4], [2]),
    "noiseless": Variant(False, 0.0, [2, 3, 5, 7, 10], [5]),
}


class Best(NamedTuple):
    """A set's best c in a sweep, and its total reward [tasks] there."""

    c: int
    totals: np.ndarray

    @property
    def score(self) -> Estimate:
        """The mean over the tasks."""
        return _mean(self.totals)


def measure(folder: Path, quick: bool = False, seed: int = 0) -> dict[str, Any]:
    """§3.2, and phase 1. A folder keeps its saved sets, so that its sweeps can go on."""
    world, paths = lifelong_rooms(), {n: folder / f"{n}.npz" for n in PUBLISHED if n != "none"}
    if not all(path.exists() for path in paths.values()):
        key = jax.random.key(seed)
        family = explore(key, world)
        discovery.hand_coded(key, world).save(paths["hand-coded"])
        for method in (discovery.pac, discovery.pruned, discovery.policy_blocks):
            method(key, world, family).save(paths[method.__name__.replace("_", "-")])
    primitives = no_options(world.dynamics)
    sets = {n: OptionSet.load(paths[n]) if n in paths else primitives for n in PUBLISHED}
    return {"sets": sets, "offers": lifelong_replacing.measure(seed, runs=2 if quick else 6)}


def specs(quick: bool = False, seed: int = 0) -> study.Specs:
    """Phase 2, its ablations and the next steps. A quick run has 16 tasks, and few c."""
    variants = {
        variant: {
            "steps": 200_000,
            "tasks": 16 if quick else 100,
            "seed": seed,
            "points": 20,
            "domain": {"name": "lifelong-rooms", "reward_noise": noise},
            "agent": {"name": "r-max", "c": quick_search if quick else search, "refresh": refresh},
            "options": [
                name if name == "none" else {"file": f"{name}.npz"}
                for name in (["pac", "none"] if quick and variant != "frozen" else PUBLISHED)
            ],
        }
        for variant, (refresh, noise, search, quick_search) in _VARIANTS.items()
    }
    return variants | lifelong_next_steps.specs(variants["frozen"], quick)


def findings(
    datasets: study.Datasets,
    sets: Mapping[str, OptionSet],
    offers: Mapping[str, lifelong_replacing.Offer],
) -> study.Findings:
    """The sets' sizes and bounds, and their rewards at each one's best c."""
    world, summaries = lifelong_rooms(), {name: Summary(datasets[name]) for name in _VARIANTS}
    best = {variant: _best(summary) for variant, summary in summaries.items()}
    facts = {name: _facts(world, sets[name], datasets["frozen"].goal.values) for name in sets}
    rewards = {variant: _reward_rows(bests) for variant, bests in best.items()}
    table = [row | {"published": PUBLISHED[row["options"]].reward} for row in rewards["frozen"]]
    set_rows = [_set_row(name, *facts[name]) for name in sets]
    figures = {
        f"reward-against-c-{variant}": partial(scores, summary, against="agent.c", best=False)
        for variant, summary in summaries.items()
        if summary.swept
    }
    for name in sets.keys() - {"none"}:
        figures[f"options-{name}"] = partial(choices, world, sets[name], name)
    totals = (best["frozen"][name].totals for name in ("none", "pac"))
    replacing = lifelong_replacing.findings(offers)
    next_steps = lifelong_next_steps.findings(datasets, *totals)
    return study.Findings(
        tables=[*_tables(set_rows, table, best), *replacing.tables, *next_steps.tables],
        claims=[*_claims(set_rows, facts["pac"][-1], best), *replacing.claims, *next_steps.claims],
        csv={
            "table": table,
            "sets": set_rows,
            "search": [{"variant": v} | row for v in summaries for row in summaries[v].rows],
            "ablations": [{"variant": v} | row for v in rewards for row in rewards[v]],
            "differences": _differences(best),
            **replacing.csv,
            **next_steps.csv,
        },
        figures=figures,
    )


def _best(summary: Summary) -> dict[str, Best]:
    return {
        summary.configs[n].options: Best(
            summary.configs[n].parameters["agent.c"], summary.totals[n, :, 0]
        )
        for n in sorted(
            summary.bests(), key=lambda n: [*PUBLISHED].index(summary.configs[n].options)
        )
    }


def _facts(world: Domain, options: OptionSet, goals: np.ndarray) -> tuple[Any, ...]:
    """The pairs, the multi-step ones, the bound, and the percentage lost at the start state."""
    model = jax.device_get(option_model(world.dynamics, options))

    def loss(goal: jax.Array) -> jax.Array:
        task = world.task(goal)
        kept, best = (solve(task, offer).values[task.start.argmax()] for offer in (options, None))
        return 100 * (1 - kept / best)

    losses = np.asarray(jax.lax.map(loss, np.asarray(world.goal_sets)[goals])).round(3) + 0.0
    longer = int((model.duration > 1 + 1e-6).sum())
    bound = round(float(pair_bound(world.dynamics, options)))
    return int(model.available.sum()), longer, bound, _mean(losses)


def _set_row(name: str, pairs: int, longer: int, bound: int, loss: Estimate) -> Row:
    return {
        "options": name,
        "pairs": pairs,
        "multi_step": longer,
        "published_pairs": PUBLISHED[name].pairs,
        "bound": bound,
        "published_bound": PUBLISHED[name].bound,
        "loss_percent": float(loss.mean),
    }


def _reward_rows(bests: Mapping[str, Best]) -> list[Row]:
    return [
        {"domain": "lifelong-rooms", "agent": "r-max", "options": name, "agent.c": best.c}
        | {"metric": "total_reward", "runs": len(best.totals)}
        | interval(best.score)
        for name, best in bests.items()
    ]


def _differences(best: Mapping[str, Mapping[str, Best]]) -> list[Row]:
    return [
        {"variant": variant, "config": "pac", "baseline": name, "pairs": len(other.totals)}
        | paired_test(_gap(bests["pac"], other))
        for variant, bests in best.items()
        for name, other in bests.items()
        if name != "pac"
    ]


def _tables(
    sets: list[Row], table: list[Row], best: Mapping[str, Mapping[str, Best]]
) -> list[Table]:
    def cell(variant: str, name: str) -> str:
        found = best[variant].get(name)
        return f"{plus_minus(found.score)} (c = {found.c})" if found else ""

    return [
        Table(
            "The option sets, with the true dynamics",
            ["options", "pairs", "multi-step", "published", "bound", "published", "loss, %"],
            cells(sets, *sets[0]),
        ),
        Table(
            "Table 1: total reward in phase 2, at each set's best c",
            ["options", "c", "tasks", "measured", "low", "high", "published"],
            cells(table, "options", "agent.c", "runs", "mean", "low", "high", "published"),
        ),
        Table(
            "Ablations: estimates refreshed as counts double, and no reward noise in phase 2",
            ["options", *_VARIANTS],
            [[name, *(cell(variant, name) for variant in _VARIANTS)] for name in PUBLISHED],
        ),
    ]


def _claims(sets: list[Row], loss: Estimate, best: Mapping[str, Mapping[str, Best]]) -> list[Claim]:
    frozen, by_name = best["frozen"], {row["options"]: row for row in sets}

    def wins(source: str, winner: str, *losers: str, variant: str = "frozen") -> Claim:
        gaps = {name: _gap(best[variant][winner], best[variant][name]) for name in losers}
        when = "" if variant == "frozen" else f"In the {variant} ablation, "
        return study.beats(source, f"{when}{winner} beats {', '.join(losers)}", gaps)

    def earns(percent: int, other: str) -> Claim:
        gap = _mean(frozen["pac"].totals - percent / 100 * frozen[other].totals)
        share = f"it earns {frozen['pac'].score.mean / frozen[other].score.mean:.0%}"
        claim = f"pac earns at least {percent}% of the reward of {other}"
        return Claim(
            "§6", claim, verdict_of(gap), f"{share}; the surplus is {plus_minus(gap, '+')}"
        )

    def smaller(what: str, low: str, high: str) -> Claim:
        values = by_name[low][what], by_name[high][what]
        evidence = "{:,} against {:,}".format(*values)
        claim = f"{low} has a smaller {what.replace('pairs', 'number of pairs')} than {high}"
        return Claim("§6", claim, study.exact_verdict(values[0] < values[1]), evidence)

    return [
        smaller("pairs", "pac", "none"),
        smaller("bound", "pac", "none"),
        smaller("bound", "none", "policy-blocks"),
        Claim(
            "§6",
            "Planning with pac loses at most 3% at the start state",
            verdict_of(loss._replace(mean=3 - loss.mean)),
            f"it loses {plus_minus(loss)}%",
        ),
        wins("Table 1", "hand-coded", "pac", "policy-blocks", "none"),
        wins("Table 1", "pac", "policy-blocks", "none"),
        wins("Table 1", "policy-blocks", "none"),
        earns(125, "none"),
        earns(116, "policy-blocks"),
        earns(93, "hand-coded"),
        wins("ablation", "pac", "pruned"),
        wins("ablation", "pac", "none", variant="refreshed"),
        wins("ablation", "pac", "none", variant="noiseless"),
    ]


def _gap(first: Best, second: Best) -> Estimate:
    return _mean(first.totals.astype(float) - second.totals)


def _mean(by_task: np.ndarray) -> Estimate:
    return estimate(by_task[:, None], drawn_tasks=True)
