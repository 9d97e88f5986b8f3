"""The workers that a sweep can count on, and the sizes that suit their device."""

import dataclasses
import importlib.util
import json
import os
import subprocess
import sys

import psutil

_PROBE = """
import jax, json
devices = jax.local_devices()
total = (devices[0].memory_stats() or {}).get("bytes_limit", 0)
print(json.dumps([devices[0].platform, len(devices), total]))
"""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Workforce:
    """Some workers of one kind.

    Attributes:
        workers: how many.
        memory: the bytes that each can use.
        gpus: the GPUs among which they are dealt, or 0.
    """

    workers: int
    memory: int
    gpus: int = 0

    @property
    def best_batch(self) -> int:
        """The batch past which a run gets no faster."""
        return 2**17 if self.gpus else 256

    @property
    def batch_bytes(self) -> int:
        """The memory that a batch may take."""
        return self.memory // 2 if self.gpus else min(self.memory // 2, 2**28)

    @property
    def shard_steps(self) -> int:
        """The steps in a shard: about two seconds' worth, which is all that a crash can lose."""
        return 4 * 10**9 if self.gpus else 15 * 10**7


def local_workforce(workers: int | None, most: int) -> Workforce:
    """This machine's workers: by default one for each GPU, or else each core, up to `most`."""
    gpus, memory = _gpus()
    if gpus:
        workers = workers or min(gpus, most)
        return Workforce(workers=workers, memory=memory // -(-workers // gpus), gpus=gpus)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = workers or min(cores or 1, most)
    return Workforce(workers=workers, memory=psutil.virtual_memory().total // workers)


def _gpus() -> tuple[int, int]:
    """The number of GPUs and the memory of each. Another process looks, so this one stays off."""
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not importlib.util.find_spec("jax_plugins"):
        return 0, 0
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    environment.pop("XLA_PYTHON_CLIENT_ALLOCATOR", None)  # not all of them know their limit
    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, env=environment)
    if probe.returncode:
        reason = probe.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ValueError(f"JAX can't start ({reason}); set JAX_PLATFORMS=cpu to use the CPU")
    platform, count, memory = json.loads(probe.stdout.splitlines()[-1])
    return (count, memory) if platform == "gpu" else (0, 0)
