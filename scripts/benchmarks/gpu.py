"""The GPU's four targets: its rate, its lead over XLA, a CPU's bits, and a sweep of 10¹² steps."""

import os
import sys

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the sweep's worker needs the GPU too

import jax
import numpy as np
import workload
from sweeps import sweep
from timing import race

import jaxopts as jo

WORK = workload.small_world(None)


def sweeps(seeds: int) -> float:
    """Whole commands. With short runs, the host's drawing and storing are nearly all there is."""
    seconds = []
    for steps in (10**6, workload.STEPS, 100):
        seconds.append(sweep(1, steps=steps, tasks=100, seeds=seeds, alphas=0.1)[0].seconds)
        print(f"a sweep of {100 * seeds:,} runs × {steps:,} steps: {seconds[-1]:.0f} s")
    return seconds[0]


def rates(most: int) -> tuple[float, float]:
    """The kernel's rate by the size of the batch, and its lead over XLA at a tenth of the steps."""
    print(f"{'runs':>9}{'M steps/s':>11}{'× XLA':>7}{'compile s':>11}")
    for runs in (most // 1000, most // 100, most // 10, most):
        short = {b: WORK.ensemble(runs, workload.STEPS // 10, backend=b) for b in ("auto", "xla")}
        times = race(short | {"whole": WORK.ensemble(runs, backend="compiled")}, rounds=2)
        rate, lead = (
            runs * workload.STEPS / times["whole"].warm,
            times["xla"].warm / times["auto"].warm,
        )
        print(f"{runs:9,}{rate / 1e6:11,.0f}{lead:7.1f}{times['whole'].compiling:11.1f}")
    return rate, lead


def bits(runs: int) -> bool:
    """Whether the GPU learns the CPU's curves and tables, from the same option sets."""

    def one(key: jax.Array, options: jo.OptionSet) -> tuple[jax.Array, jax.Array]:
        mdp, agent = WORK.world.sample_task(key), workload.MACRO_Q
        run = jo.learn(key, mdp, agent, options, steps=workload.STEPS, backend="compiled")
        return run.curve, run.q

    keys = jax.random.split(workload.KEY, runs)
    inputs, results = (keys, jax.vmap(WORK.draw)(keys)), []
    for device in (jax.devices()[0], jax.devices("cpu")[0]):
        with jax.default_device(device):
            results.append(jax.jit(jax.vmap(one))(*jax.device_put(inputs, device)))
    same = all(map(np.array_equal, *results))
    print(f"{runs:,} runs have {'the same bits as' if same else 'OTHER BITS THAN'} on the CPU")
    return same


if __name__ == "__main__":
    if jax.default_backend() != "gpu":
        sys.exit('error: JAX finds no GPU; pip install ".[cuda]"')
    print(f"\nMacroQ on {jax.devices()[0].device_kind}, with JAX {jax.__version__}: four rooms,")
    print("with a small-world set and a goal for each run")
    same = bits(1001)
    seconds = sweeps(10**4)  # before this process has taken much of the GPU's memory
    rate, lead = rates(10**6)
    targets = {"10¹⁰ steps a second": rate >= 1e10, "20× XLA": lead >= 20, "the CPU's bits": same}
    targets["10¹² steps in five minutes"] = seconds < 300
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED':8}{target}")
    sys.exit(not all(targets.values()))
