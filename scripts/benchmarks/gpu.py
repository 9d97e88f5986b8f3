"""A GPU's targets: a CPU's bits, its rate, its lead over XLA, and whole sweeps."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the sweep's worker needs the GPU too

import jax
import numpy as np
import workload
from commands import command
from sweeps import SPEC
from timing import race

import jaxopts as jo

WORK = workload.small_world(None)

Targets = dict[str, bool]


def bits(most: int, steps: int) -> Targets:
    """Whether the GPU learns the CPU's curves and tables, from the same option sets."""

    def one(key: jax.Array, options: jo.OptionSet) -> tuple[jax.Array, jax.Array]:
        mdp, agent = WORK.world.sample_task(key), workload.MACRO_Q
        run = jo.learn(key, mdp, agent, options, steps=steps, backend="compiled")
        return run.curve, run.q

    keys = jax.random.split(workload.KEY, min(most, 10_001))
    inputs, results = (keys, jax.jit(jax.vmap(WORK.draw))(keys)), []
    for device in (jax.devices()[0], jax.devices("cpu")[0]):
        with jax.default_device(device):
            results.append(jax.jit(jax.vmap(one))(*jax.device_put(inputs, device)))
    return {f"the CPU's bits in {len(keys):,} runs": all(map(np.array_equal, *results))}


def rates(most: int, steps: int) -> Targets:
    """The kernel's rate by the size of the batch, and its lead over XLA at a tenth of the steps."""
    speeds, leads = {}, {}
    for runs in filter(None, (most, most // 10, most // 100, most // 1000)):
        whole = race({"": WORK.ensemble(runs, steps, backend="compiled")}, rounds=1)[""]
        speeds[runs] = runs * steps / whole.warm
        print(f"{runs:9,} runs: {speeds[runs]:.2e} steps/s, compiled in {whole.compiling:.1f} s")
        short = {b: WORK.ensemble(runs, steps // 10, backend=b) for b in ("compiled", "xla")}
        times = race(short, rounds=1)
        leads[runs] = times["xla"].warm / times["compiled"].warm
        print(f"{runs:9,} runs: {leads[runs]:.1f} times XLA's rate")
    return {"10¹⁰ steps a second": speeds[most] >= 1e10, "20× XLA": leads[most] >= 20}


def sweep(most: int, steps: int) -> Targets:
    """A whole command, and how fast its shards reach the disk, beside the kernel alone."""
    runs, batch = 25 * most, max(1, most // 4)
    with tempfile.TemporaryDirectory() as scratch:
        spec, out, cache = (Path(scratch, name) for name in ("spec.toml", "out", "cache"))
        spec.write_text(SPEC.format(steps=steps, tasks=25, seeds=most, alphas=workload.ALPHA))
        seconds = command("run", spec, "--out", out, "--workers", 1, cache=cache).seconds
        times = [shard.stat().st_mtime for shard in out.glob("shards/*.nc")]
    print(f"a sweep of {runs:,} runs × {steps:,} steps: {seconds:.0f} s")
    learning = race({"": WORK.ensemble(batch, steps)}, rounds=2)[""].warm * runs / batch
    busy = learning * (1 - 1 / len(times)) / max(np.ptp(times), 1e-9)
    print(f"from its first shard to its last, the device is busy {busy:.0%} of the time")
    return {"10¹² steps in five minutes": seconds < 300}


STAGES = {"bits": bits, "rates": rates, "sweep": sweep}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", nargs="?", choices=STAGES, help="by default, all")
    parser.add_argument("--rehearse", action="store_true", help="few short runs, on any device")
    arguments = parser.parse_args()
    if jax.default_backend() != "gpu" and not arguments.rehearse:
        sys.exit('error: JAX finds no GPU; pip install ".[cuda]"')
    print(f"\nMacroQ on {jax.devices()[0].device_kind}, with JAX {jax.__version__}: four rooms,")
    print("with a small-world set and a goal for each run")
    missed = False
    for name in [arguments.stage] if arguments.stage else STAGES:
        sizes = (8, 1000) if arguments.rehearse else (10**6, workload.STEPS)
        for target, met in STAGES[name](*sizes).items():
            if name == "bits" or not arguments.rehearse:  # a rehearsal says nothing of speed
                print(f"{'met' if met else 'MISSED':8}{target}")
                missed |= not met
    sys.exit(missed)
