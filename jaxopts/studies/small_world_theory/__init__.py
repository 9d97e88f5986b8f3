"""§3 of *Learning in a Small World*: Theorem 1, Lemma 1, and Figures 2 and 3."""

import math
from functools import partial

import jax
import numpy as np

from jaxopts.agents.macro_q import MacroQ
from jaxopts.discovery.small_world import small_world
from jaxopts.domains.built_in.four_rooms import four_rooms
from jaxopts.engine.learn import learn
from jaxopts.results.statistics import unpaired_difference
from jaxopts.results.summary import Row, interval
from jaxopts.studies.small_world_theory import figures
from jaxopts.studies.small_world_theory.hops import (
    EPSILON,
    EXPONENTS,
    SIDES,
    SUCCESS,
    Hops,
    Lattice,
    measure_hops,
)
from jaxopts.studies.small_world_theory.value_gaps import Grid, failures
from jaxopts.studies.study import (
    Claim,
    Findings,
    Study,
    Table,
    exact_verdict,
    plus_minus,
    verdict_of,
)
from jaxopts.studies.workspace import Workspace


class SmallWorldTheory(Study):
    """Takes 2,048 routes in each case; a quick run takes 512, and simulates only one MDP."""

    def run(self, workspace: Workspace) -> Findings:
        """The routing tables, the verdicts on the theorem and the lemma, and the figures."""
        key, routes, world = jax.random.key(self.seed), 512 if self.quick else 2048, four_rooms()
        (options_key, run_key), goal = jax.random.split(key), world.state_at(9, 9)
        options = small_world(options_key, world)
        q = np.asarray(learn(run_key, world.task(goal), MacroQ(), options, steps=40_000).q)
        hops, grid = measure_hops(key, routes, 1 if self.quick else 3), Grid()
        broken = failures(grid)
        return Findings(
            tables=_tables(hops),
            claims=_routing_claims(hops) + _lemma_claims(broken),
            csv={"table": _rows(hops, routes), "lemma-1": broken},
            figures={
                "routing": partial(figures.routing, hops, noisy=False),
                "decisions": partial(figures.routing, hops, noisy=True),
                "lemma-1": partial(figures.value_gaps, grid),
                "figure-2": figures.taxi_graph,
                "figure-3": partial(figures.preferred_options, world, goal, options, q),
            },
        )


def _rows(hops: Hops, routes: int) -> list[Row]:
    """The rows of `table.csv`."""
    return [
        {"domain": "open-grid" if case.simulated else "lattice", "agent": "greedy"}
        | {"options": "small-world", "domain.dimensions": case.dimensions, "domain.side": case.side}
        | {"domain.success": case.success, "agent.epsilon": case.epsilon, "options.r": case.r}
        | {"metric": "decisions" if case.success < 1 else "hops"}
        | {"runs": routes // 16 if case.simulated else routes}
        | interval(value)
        | {"published": None}
        for case, value in hops.items()
    ]


def _tables(hops: Hops) -> list[Table]:
    """The routing table, and that of the noisy MDP."""

    def cell(case: Lattice) -> str:
        return plus_minus(hops[case]) if case in hops else ""

    def scaled(case: Lattice) -> str:
        return f"{hops[case].mean / case.log_squared:.3f}"

    lattices = [
        [
            str(d),
            f"{side:,}",
            *(cell(Lattice(d, side, r)) for r in EXPONENTS),
            cell(Lattice(d, side, d, EPSILON)),
            scaled(Lattice(d, side, d)),
        ]
        for d, sides in SIDES.items()
        for side in sides
    ]
    noisy = [
        [
            f"{case.side:,}",
            *(cell(case._replace(r=r, simulated=real)) for r in (0, 2) for real in (True, False)),
            scaled(case),
        ]
        for case in hops
        if case.success < 1 and case.r == 2 and not case.simulated
    ]
    exponents, ratio = [f"r = {r}" for r in EXPONENTS], "÷ (ln |V|)²"
    return [
        Table(
            "Theorem 1: greedy hops on a lattice of D dimensions",
            ["D", "side", *exponents, f"r = D, ε = {EPSILON}", f"r = D, {ratio}"],
            lattices,
            0,
        ),
        Table(
            f"Decisions with path options, where a move succeeds with {SUCCESS}: in the simulated "
            "MDP, and on a lazy lattice",
            ["side", "r = 0, MDP", "lazy", "r = 2, MDP", "lazy", ratio],
            noisy,
            0,
        ),
    ]


def _routing_claims(hops: Hops) -> list[Claim]:
    """That the hops grow polylogarithmically, and that r = D is the best exponent in the end."""

    def polylogarithmic(source: str, subject: str, case: Lattice) -> Claim:
        small, large = (case._replace(side=side) for side in SIDES[case.dimensions][-2:])
        growth = math.log(large.side, small.side)
        power = math.log(hops[large].mean / hops[small].mean, growth)
        claim = f"{subject} grow more slowly than (log |V|)³ between the two largest lattices"
        verdict = verdict_of(unpaired_difference(hops[small], hops[large], growth**3))
        return Claim(source, claim, verdict, f"they grow like (log |V|)^{power:.2f}")

    def fastest(d: int) -> Claim:
        best, others = Lattice(d, SIDES[d][-1], d), [r for r in EXPONENTS if r != d]
        gaps = {r: unpaired_difference(hops[best._replace(r=r)], hops[best]) for r in others}
        extra = "; ".join(f"r = {r} takes {plus_minus(g, '+')} hops" for r, g in gaps.items())
        claim = f"On the largest lattice of dimension {d}, r = {d} is the fastest"
        return Claim("§3", claim, verdict_of(*gaps.values()), extra)

    return [
        *(
            polylogarithmic("Theorem 1", f"With r = D = {d} and ε = {e}, hops", Lattice(d, 0, d, e))
            for e in (0, EPSILON)
            for d in SIDES
        ),
        *map(fastest, SIDES),
        polylogarithmic("§3", "With noisy moves, decisions", Lattice(2, 0, 2, success=SUCCESS)),
    ]


def _lemma_claims(broken: list[Row]) -> list[Claim]:
    """Each bound, over all goals and pairs."""

    def judge(column: str, claim: str) -> Claim:
        shares = np.array([row[column] for row in broken])
        evidence = f"it fails for {shares.mean():.1%} of the pairs, and by goal for "
        evidence += f"{shares.min():.1%} to {shares.max():.1%}"
        if not shares.any():
            evidence = f"no pair breaks it, for any of {len(shares)} goals"
        return Claim("Lemma 1", claim, exact_verdict(not shares.any()), evidence)

    return [
        judge("upper", "The upper bound holds for all pairs of states"),
        judge("lower", "The lower bound holds for all pairs of states"),
        judge("lower_on_the_way", "It holds where v lies on a shortest path from u to the goal"),
    ]
