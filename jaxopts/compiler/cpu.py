"""The CPU target: turns a kernel into machine code, and makes it known to XLA."""

import ctypes
import dataclasses
import functools
import hashlib
import os
import threading
from importlib import resources
from typing import Any

import jax
import llvmlite.binding as llvm

from jaxopts.compiler.kernel import Kernel

JOB_WORDS = 7
"""The 64-bit words of the handler's `%Job` that come before its addresses."""

_registered: set[str] = set()
_lock = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Processor:
    """What code is generated for, in LLVM's terms."""

    triple: str
    name: str
    features: str = ""

    @property
    def lanes(self) -> int:
        """The runs that are best stepped together: a vector of float32, and at least 8."""
        return 16 if "+avx512f" in self.features.split(",") else 8

    def machine(self) -> Any:
        """LLVM's code generator for it."""
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.name, self.features, jit=True)


@functools.cache
def host() -> Processor:
    """The processor of this machine."""
    features = llvm.get_host_cpu_features().flatten()
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def cores() -> int:
    """The threads of XLA's pool, which has one for each core unless it is told otherwise."""
    if (given := os.environ.get("PJRT_NPROC", "")).isdecimal():
        return max(1, int(given))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def lanes_for(runs: int) -> int:
    """The runs in a group: fewer than is best for one core, if others would then stay idle."""
    return min(host().lanes, 1 << (-(-runs // cores()) - 1).bit_length())


def optimised(kernel: Kernel, machine: Any) -> Any:
    """The LLVM module of a kernel and its handler, ready for a code generator."""
    module = llvm.parse_assembly(_module_text(kernel), llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The code is vectorised already.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)
    return module


def register(kernel: Kernel) -> str:
    """Compiles a kernel once, and gives the name by which XLA calls it.

    The name is a hash of all that decides the code, so JAX's persistent cache can't mix two up.
    """
    content = repr((host(), llvm.llvm_version_info)) + _module_text(kernel)
    name = f"jaxopts_{hashlib.sha256(content.encode()).hexdigest()[:32]}"
    with _lock:
        if name not in _registered:
            machine = host().machine()
            module = optimised(kernel, machine)
            engine = llvm.create_mcjit_compiler(module, machine)
            engine.finalize_object()
            handler = ctypes.CFUNCTYPE(None)(engine.get_function_address("handler"))
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
            engine.detach()  # never freed, since XLA may call it at any later time
            _registered.add(name)
    return name


def _module_text(kernel: Kernel) -> str:
    handler = resources.files(__package__).joinpath("handler.ll").read_text(encoding="utf-8")
    return f"{kernel.text}@lanes = internal constant i64 {kernel.lanes}\n{handler}"
