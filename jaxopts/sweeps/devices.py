"""The workers that a sweep can count on, and the sizes that suit their device."""

import ctypes
import dataclasses
import importlib.util
import json
import os
import subprocess
import sys
from typing import Any

import jax
import psutil

_PROBE = """
import json
from jaxopts.sweeps.devices import free_memory_of_gpus
print(json.dumps(free_memory_of_gpus()))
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
        # An H100 runs about 120,000 threads at once. Of several waves, only the last is part empty.
        return 2**19 if self.gpus else 256

    @property
    def batch_bytes(self) -> int:
        """The memory that a batch may take."""
        return self.memory // 2 if self.gpus else min(self.memory // 2, 2**28)

    @property
    def shard_steps(self) -> int:
        """The steps in a shard: about two seconds' worth, which is all that a crash can lose."""
        return 2 * 10**10 if self.gpus else 15 * 10**7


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
    """The number of GPUs and their least free memory. Another process looks, and then ends."""
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not importlib.util.find_spec("jax_plugins"):
        return 0, 0
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    environment["PYTHONPATH"] = os.pathsep.join(path or os.curdir for path in sys.path)
    environment.pop("XLA_PYTHON_CLIENT_ALLOCATOR", None)  # not all of them know their limit
    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, env=environment)
    if probe.returncode:
        reason = probe.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ValueError(f"JAX can't start ({reason}); set JAX_PLATFORMS=cpu to use the CPU")
    memories = json.loads(probe.stdout.splitlines()[-1])
    return len(memories), min(memories, default=0)


def free_memory_of_gpus() -> list[int]:
    """The bytes that this process can still take on each of its GPUs."""
    return [_free_memory(device) for device in jax.local_devices() if device.platform == "gpu"]


def _free_memory(device: Any) -> int:
    """JAX's limit is a share of the whole memory, so only NVIDIA's driver knows of other users."""
    stats = device.memory_stats() or {}
    ours = stats.get("pool_bytes", 0) - stats.get("bytes_in_use", 0)
    allowed = stats.get("bytes_limit", sys.maxsize) - stats.get("bytes_in_use", 0)
    if "cuda" not in device.client.platform_version.lower():
        return allowed
    driver, number, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    failed = (  # the CUDA Driver API, in which each call gives 0 for success
        driver.cuDeviceGet(ctypes.byref(number), device.local_hardware_id)
        or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), number)
        or driver.cuCtxPushCurrent_v2(context)
        or driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        or driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    )
    if failed:
        raise ValueError(f"the driver can't tell the free memory of {device} (error {failed})")
    return min(allowed, free.value + ours)
