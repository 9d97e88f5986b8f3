"""Wide menus, intra-option learning and planning with options, on one core beside numba."""

import functools

import numpy as np
from numba_peer import numba_macro_q
from option_peers import numba_intra_option_q, numba_sarsa, numba_smdp_r_max
from own_agents import SarsaLambda
from timing import race
from workload import KEY, STEPS, Workload

import jaxopts as jo
from jaxopts import agents, discovery

RUNS = 64
ROOMS, GRID = jo.domains.four_rooms(), jo.domains.open_grid(20, 20)


def measure(name: str, world: jo.Domain, options: object, agent: object, peer=None, record=()):
    """Prints a row. All runs have the goal 17 and share one set, as the peer's do."""
    work = Workload(world, 17, lambda _: options)
    contenders = {"ours": work.ensemble(RUNS, agent=agent, record=record)}
    if peer:
        contenders["numba"] = peer(*work.example, RUNS, STEPS)
    ours, *others = race(contenders).values()
    row = f"{name:48}{RUNS * STEPS / ours.warm / 1e6:10.2f}{ours.compiling:11.1f}"
    for theirs in others:
        row += f"{theirs.warm / ours.warm:9.2f}"
        for totals in (ours.result, theirs.result):
            row += f"{np.mean(totals):12,.0f} ± {np.std(totals) / RUNS**0.5:5,.0f}"
    print(row, flush=True)


if __name__ == "__main__":
    print(f"\nOptions on one core: {RUNS} runs × {STEPS:,} steps")
    print(f"{'':48}{'M steps/s':>10}{'compile s':>11}{'× numba':>9}{'reward':>20}{'numba':>20}")
    macro, intra, r_max = agents.MacroQ(), agents.IntraOptionQ(), agents.RMax(c=3)
    worlds, eigen = {"four rooms": ROOMS, "20 × 20": GRID}, discovery.eigenoptions(KEY, GRID, 64)
    for count in (16, 32):
        options = discovery.eigenoptions(KEY, ROOMS, count)
        measure(f"MacroQ, four rooms, {count} eigenoptions", ROOMS, options, macro, numba_macro_q)
    measure("MacroQ, 20 × 20, 64 eigenoptions", GRID, eigen, macro, numba_macro_q)
    options = discovery.small_world(KEY, ROOMS)
    measure("IntraOptionQ, four rooms, small-world", ROOMS, options, intra, numba_intra_option_q)
    measure("IntraOptionQ, 20 × 20, 64 eigenoptions", GRID, eigen, intra, numba_intra_option_q)
    for name, world in worlds.items():
        peer, options = functools.partial(numba_smdp_r_max, c=3), discovery.small_world(KEY, world)
        measure(f"RMax(c=3), {name}, small-world", world, options, r_max, peer)
    options = discovery.betweenness(KEY, ROOMS)
    measure("SARSA(λ), four rooms, betweenness", ROOMS, options, SarsaLambda(), numba_sarsa)
    for name, world in worlds.items():
        measure(
            f"IntraOptionQ, {name}, nested Louvain", world, discovery.louvain(KEY, world), intra
        )
    measure("DynaQ, four rooms, doors", ROOMS, discovery.doors(KEY, ROOMS), agents.DynaQ())
    measure("MacroQ, four rooms, Greedy", ROOMS, None, macro, record=(jo.records.Greedy(),))
