"""A stand-in for a GPU: the CPU runs the IR of a GPU's kernel, once for each thread of its grid."""

import contextlib
import importlib.metadata
import re
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxopts.compiler import cpu, gpu, guard, primitive
from jaxopts.compiler.kernel import Call, Kernel

_THREAD = """
define internal void @run_group(ptr %buffers, i64 %number, ptr %unused) #0 {{
  %narrow = trunc i64 %number to i32
  %block = udiv i32 %narrow, {block}
  %thread = urem i32 %narrow, {block}
  {loads}
  call void @runs(i32 %block, i32 %thread, {arguments})
  ret void
}}
"""


def toolkit():
    """NVIDIA's assembler and its library, from their package."""
    try:
        return importlib.metadata.distribution("nvidia-cuda-nvcc-cu12").locate_file(
            "nvidia/cuda_nvcc"
        )
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("ptxas is installed only on Linux")


def assemble(ptx, architecture, optimisation=0):
    """What ptxas reports of a kernel."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        flags = ["--verbose", f"-arch={architecture}", f"-O{optimisation}"]
        line = [toolkit() / "bin/ptxas", *flags, "kernel.ptx"]
        result = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr


def launch_on_host(text, blocks):
    """Like `gpu.launch`. The thread's registers become parameters, and nothing else changes."""
    count = re.search(r"@runs\(.*", text)[0].count("%buffer")
    text = re.sub(r"declare .*nvvm.*|attributes #0.*|ptx_kernel", "", text)
    text = re.sub(r"call i32 @llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x\(\)", r"add i32 %\1, 0", text)
    text = text.replace("@runs(", "@runs(i32 %ctaid, i32 %tid, ").replace("@run_group", "@one_run")
    loads = [
        f"%at{n} = getelementptr ptr, ptr %buffers, i32 {n + 1}\n%p{n} = load ptr, ptr %at{n}"
        for n in range(count)
    ]
    arguments = ", ".join(f"ptr %p{n}" for n in range(count))
    text += _THREAD.format(block=gpu.BLOCK, loads="\n".join(loads), arguments=arguments)
    lowering = jax.ffi.ffi_lowering(cpu.register(Kernel(text, lanes=1, scratch_bytes=0)))
    call, threads = Call(lowering, [(8 * (count + 16),), (2, 1)]), np.int32([blocks * gpu.BLOCK])
    return lambda context, *operands: primitive._lower_call(context, operands, call, threads)


@contextlib.contextmanager
def as_gpu(launch=launch_on_host):
    """Inside, the default device counts as a GPU. A CPU that is asked for by name is a CPU."""
    call_on = primitive._call_on

    def on_gpu(platform, *arguments):
        return call_on("cpu" if jax.config.jax_default_device else "cuda", *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(primitive, "_call_on", on_gpu)
        patch.setattr(gpu, "launch", launch)
        patch.setattr(guard, "gpu", lambda: jax.devices("cpu")[0])
        yield
