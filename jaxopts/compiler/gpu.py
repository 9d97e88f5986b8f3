"""The target for NVIDIA GPUs: a kernel of one lane becomes PTX, and each run gets a thread.

XLA launches it with a custom call of its own, so no handler or toolkit is needed. That call has no
manual. The paths in the comments are in XLA's source, and `test_xla_for_gpus.py` holds them
against the GPU compiler of whichever JAX is installed.
"""

import functools
import hashlib
from typing import Any

import jax

from jaxopts.compiler.kernel import Call, Kernel, Signature, write_kernel
from jaxopts.compiler.lanes import Target
from jaxopts.compiler.operations import Program
from jaxopts.compiler.processor import Processor
from jaxopts.compiler.unsupported import Unsupported, located

BLOCK = 64
"""The threads in a block. With so few, even a small batch spreads over many multiprocessors."""

_SECTOR = 32
"""The bytes that a GPU reads at once."""

_OLDEST = Processor("nvptx64-nvidia-cuda", "sm_75")
"""The oldest GPU of CUDA 13. The driver compiles its PTX for any later one."""

_MAX_BUFFERS = 4096 // 8
"""A kernel's parameters take at most 4 KB (CUDA C++ Programming Guide, "Function Parameters")."""

# The parameters are the operands' addresses and then the results', in order, with none left out
# (xla/codegen/emitters/kernel_arguments.cc, xla/backends/gpu/runtime/custom_kernel_thunk.cc).
# No result shares an operand's memory unless the call asks for it, and an operand that is `noalias`
# and `readonly` is read through the read-only cache. The alignment is the least of those in
# xla/service/gpu/gpu_constants.h.
_OPERAND, _RESULT = "ptr noalias readonly align 16", "ptr noalias align 16"

# XLA's threads on a CPU flush subnormal numbers to zero, so a GPU must too for the same bits.
_ENTRY = """
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()

define ptx_kernel void @runs({parameters}) #0 {{
  %buffers = alloca [{count} x ptr]
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %before = mul i32 %block, {block}
  %number = add i32 %before, %thread
  %runs = load i32, ptr %buffer0
  %real = icmp ult i32 %number, %runs
  br i1 %real, label %run, label %done
run:
  {listing}
  %first = zext i32 %number to i64
  %own = getelementptr [{scratch_bytes} x i8], ptr %buffer{count}, i64 %first
  call void @run_group(ptr %buffers, i64 %first, ptr %own) alwaysinline
  br label %done
done:
  ret void
}}

attributes #0 = {{ nounwind "denormal-fp-math-f32"="preserve-sign,preserve-sign" }}
"""


def call(signature: Signature, runs: int) -> Call:
    """The launch for a batch. Its one extra result is the scratch memory of each run."""
    if signature.buffers >= _MAX_BUFFERS:
        raise Unsupported(f"more than {_MAX_BUFFERS - 2} arrays on a GPU")
    _check_operations(signature.program)
    kernel = write_kernel(signature, Target(lanes=1, sector=_SECTOR))
    lowering = launch(_module_text(kernel, signature), blocks=-(-runs // BLOCK))
    return Call(lowering, [(runs, kernel.scratch_bytes)], kernel.lengths)


def launch(text: str, blocks: int) -> Any:
    """The lowering rule that runs a module's function `runs` on a grid of blocks."""
    name = f"jaxopts_{hashlib.sha256(text.encode()).hexdigest()[:16]}"  # for caches and profiles
    code = ptx(text.replace("@runs(", f"@{name}("))
    # xla/service/gpu/kernel_call.cc reads these keys from the text of an MLIR dictionary. It needs
    # them all, and the version of the call that passes its configuration as plain text.
    sizes = {"grid_x": blocks, "block_x": BLOCK, "shared_mem_bytes": 0}
    sizes |= dict.fromkeys(("grid_y", "grid_z", "block_y", "block_z"), 1)
    escaped = code.translate({ord(sign): f"\\{ord(sign):02X}" for sign in '\\"\n\t'})
    fields = ", ".join(f"{key} = {size}" for key, size in sizes.items())
    config = f'{{name = "{name}", kernel_type = "ptx", {fields}, kernel_data = "{escaped}"}}'
    plain_text: dict[str, Any] = {"backend_config": config, "api_version": 2}
    return jax.ffi.ffi_lowering("__gpu$xla.gpu.ptx", **plain_text)


@functools.lru_cache(maxsize=64)
def ptx(text: str) -> str:
    """The GPU's assembly language for a module."""
    return _OLDEST.assembly(text)


def _module_text(kernel: Kernel, signature: Signature) -> str:
    kinds = [_OPERAND] * (1 + len(signature.axes)) + [_RESULT] * (len(signature.kept) + 1)
    listing = [
        f"%at{n} = getelementptr ptr, ptr %buffers, i32 {n}\nstore ptr %buffer{n}, ptr %at{n}"
        for n in range(signature.buffers)
    ]
    return kernel.text + _ENTRY.format(
        parameters=", ".join(f"{kind} %buffer{n}" for n, kind in enumerate(kinds)),
        count=signature.buffers,
        block=BLOCK,
        listing="\n".join(listing),
        scratch_bytes=kernel.scratch_bytes,
    )


def _check_operations(program: Program) -> None:
    for op in program.operations:
        if op.name == "rem" and op.outputs[0].dtype.kind == "f":  # LLVM's is not exact there
            with located(op.sources):
                raise Unsupported("the remainder of floats on a GPU")
        for inner in op.programs:
            _check_operations(inner)
