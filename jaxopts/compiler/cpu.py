"""The CPU target: turns a kernel into machine code, and makes it known to XLA."""

import contextlib
import ctypes
import functools
import hashlib
import os
import threading
from importlib import resources
from pathlib import Path

import jax
import llvmlite.binding as llvm

from jaxopts.compiler import interrupts
from jaxopts.compiler.kernel import Call, Kernel, Signature, write_kernel
from jaxopts.compiler.lanes import Target
from jaxopts.compiler.processor import Processor

_JOB_WORDS = 8
"""The 64-bit words of the handler's `%Job` that come before its addresses."""

_registered: set[str] = set()
_lock = threading.Lock()
llvm.add_symbol("jaxopts_interrupts", ctypes.addressof(interrupts.count))


@functools.cache
def host() -> Processor:
    """The processor of this machine. Where XLA is told not to optimise, LLVM is too."""
    level = 0 if "--xla_backend_optimization_level=0" in os.environ.get("XLA_FLAGS", "") else 2
    features = llvm.get_host_cpu_features().flatten()
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, level)


def cores() -> int:
    """The threads of XLA's pool, which has one for each core unless it is told otherwise."""
    if (given := os.environ.get("PJRT_NPROC", "")).isdecimal():
        return max(1, int(given))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def lanes_for(runs: int) -> int:
    """The runs in a group: fewer than is best for one core, if others would then stay idle."""
    return min(host().lanes, 1 << (-(-runs // cores()) - 1).bit_length())


def call(signature: Signature, runs: int) -> Call:
    """The custom call for a batch, whose extra results `handler.ll` describes."""
    interrupts.listen()
    kernel = write_kernel(signature, Target(lanes_for(runs), host().permutes, stops=True))
    workers = min(cores(), -(-runs // kernel.lanes))
    job_bytes = 8 * (_JOB_WORDS + signature.buffers + 2)
    lowering = jax.ffi.ffi_lowering(register(kernel))
    return Call(lowering, [(job_bytes,), (workers, kernel.scratch_bytes)], kernel.lengths)


def register(kernel: Kernel) -> str:
    """Compiles a kernel once, and gives the name by which XLA calls it.

    The name is a hash of all that decides the code, so JAX's persistent cache can't mix two up.
    """
    text = module_text(kernel)
    content = repr((host(), llvm.llvm_version_info)) + text
    name = f"jaxopts_{hashlib.sha256(content.encode()).hexdigest()[:32]}"
    with _lock:
        if name not in _registered:
            handler = ctypes.CFUNCTYPE(None)(host().load(_object_code(name, text), "handler"))
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
            _registered.add(name)
    return name


def _object_code(name: str, text: str) -> bytes:
    """Where JAX keeps a cache, the code is kept too, after its checksum. A bad file costs time."""
    settings = jax.config.values
    folder = settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]
    if not folder or "://" in folder:
        return host().object_code(text)
    path = Path(folder, "jaxopts", name)
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            return content[32:]
    code = host().object_code(text)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(code).digest() + code)
    return code


def module_text(kernel: Kernel) -> str:
    """A kernel and its handler."""
    handler = resources.files(__package__).joinpath("handler.ll").read_text(encoding="utf-8")
    return f"{kernel.text}@lanes = internal constant i64 {kernel.lanes}\n{handler}"
