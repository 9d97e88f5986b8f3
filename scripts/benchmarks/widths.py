"""The rate of MacroQ against the width of the menu, beside numba. It draws widths.png."""

import matplotlib.pyplot as plt
import numpy as np
from numba_peer import numba_macro_q
from timing import race
from workload import KEY, STEPS, Workload

import jaxopts as jo

RUNS, SLOTS = 32, (5, 8, 16, 24, 32, 33, 48, 64, 128, 256, 512, 1000)

world = jo.domains.four_rooms()
paths = jo.discovery.subgoals(KEY, world, np.random.default_rng(0).permutation(104))
rates: dict[str, list[float]] = {"jaxopts": [], "numba": []}
print("\nMacroQ on four rooms, with paths to random states")
print(f"{'slots':>6}{'M steps/s':>11}{'numba':>7}")
for slots in SLOTS:
    chosen = np.arange(slots - 4) % paths.num_options
    options = jo.OptionSet.from_arrays(
        initiation=paths.initiation[chosen],
        policy=paths.policy[chosen],
        termination=paths.termination[chosen] > 0,
        width=slots - 4,
    )
    work = Workload(world, 17, lambda _, options=options: options)
    contenders = {
        "jaxopts": work.ensemble(RUNS),
        "numba": numba_macro_q(*work.example, RUNS, STEPS),
    }
    for name, timing in race(contenders).items():
        rates[name].append(RUNS * STEPS / timing.warm / 1e6)
    print(f"{slots:6}{rates['jaxopts'][-1]:11.1f}{rates['numba'][-1]:7.1f}", flush=True)

figure, axes = plt.subplots(figsize=(5, 3.2), layout="constrained")
for name, found in rates.items():
    axes.loglog(SLOTS, found, marker="o", label=name)
axes.set(xlabel="slots in a state", ylabel="million steps a second")
for axis in (axes.xaxis, axes.yaxis):
    axis.set_major_formatter("{x:g}")
axes.legend(frameon=False)
figure.savefig("widths.png", dpi=120)
