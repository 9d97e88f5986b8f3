"""The cores and the memory that a process may use, on the host and on its GPUs."""

import contextlib
import ctypes
import os
import sys
from pathlib import Path
from typing import Any

import loky
import psutil

_PROC, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cores() -> int:
    """The cores that this process is pinned to, less any that its cgroup or Slurm withholds."""
    allotted = _number("SLURM_CPUS_PER_TASK") or _number("SLURM_CPUS_ON_NODE")
    return min(loky.cpu_count(), allotted or sys.maxsize)


def host_memory() -> int:
    """The machine's memory in bytes, or the lowest limit of a cgroup or of Slurm."""
    per_cpu = _number("SLURM_MEM_PER_CPU") * _number("SLURM_CPUS_ON_NODE")
    limits = [psutil.virtual_memory().total, 2**20 * (_number("SLURM_MEM_PER_NODE") or per_cpu)]
    for line in _PROC.read_text().splitlines() if _PROC.exists() else ():
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # versions 1 and 2
        for folder in (Path(group), *Path(group).parents):
            with contextlib.suppress(OSError, ValueError):  # no such controller, or "max"
                limits.append(int(Path(f"{_CGROUPS}/{controllers}{folder}", name).read_text()))
    return min(filter(None, limits))


def free_memory_of_gpus() -> list[int]:
    """The bytes that this process can still take on each of its GPUs."""
    import jax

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


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0
