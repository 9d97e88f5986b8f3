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


def sweeps(seeds: int) -> None:
    """Whole commands: long runs, and as many short ones, for which the host has the same work."""
    for steps, target in ((10**6, "; the target is 300 s"), (workload.STEPS, ""), (100, "")):
        seconds = sweep(1, steps=steps, tasks=100, seeds=seeds, alphas=0.1)[0].seconds
        print(f"a sweep of {100 * seeds:,} runs × {steps:,} steps: {seconds:.0f} s{target}")


def rates(most: int) -> None:
    """The kernel by the size of the batch, and beside XLA, which is given fewer steps."""
    print(f"{'runs':>9}{'M steps/s':>11}{'XLA':>9}{'ratio':>7}{'compile s':>11}")
    steps = {"compiled": workload.STEPS, "xla": workload.STEPS // 10}
    for runs in (most // 1000, most // 100, most // 10, most):
        times = race({b: WORK.ensemble(runs, n, backend=b) for b, n in steps.items()}, rounds=2)
        ours, theirs = (runs * n / times[backend].warm / 1e6 for backend, n in steps.items())
        compiling = times["compiled"].compiling
        print(f"{runs:9,}{ours:11,.0f}{theirs:9,.0f}{ours / theirs:7.1f}{compiling:11.1f}")
    print("the targets for the last line are 10,000 M steps/s, and a ratio of 20")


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
    sweeps(10**4)  # before this process has taken much of the GPU's memory
    rates(10**6)
    sys.exit(not same)
