"""Checks a sweep's kernel on a GPU, by computing a few runs of its first batch in another way."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxopts.agents.loop import curve_steps
from jaxopts.compiler.primitive import Backend

_RUNS, _STEPS = 16, 4000

Learn = Callable[..., dict[str, np.ndarray]]
"""Computes a batch on a `backend`, or if they are given, only some `runs` for some `steps`."""


def tried(learn: Learn, backend: Backend, steps: int) -> tuple[dict[str, np.ndarray], Backend]:
    """The results of a batch, and the back end that later batches can trust."""
    try:
        results = learn(backend)
        if _agrees(learn, results["curve"], steps):
            return results, backend
        problem = "gave other results than XLA"
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            raise
        problem = f"failed ({str(error).splitlines()[0][:200]})"
    if backend == "compiled":
        raise ValueError(f'the GPU\'s kernel {problem}; use backend = "auto"')
    warnings.warn(f"the GPU's kernel {problem}, so these runs use XLA, which is slow", stacklevel=1)
    return learn("xla"), "xla"


def _agrees(learn: Learn, curves: np.ndarray, steps: int) -> bool:
    """Whether runs from all over the batch have the right total at an early point of their curves.

    XLA rounds in its own way, which can break a tie and so send a run elsewhere. The CPU's kernel
    rounds as the GPU's does, so it has the last word. It is also the only judge of a curve whose
    first point is far off, which XLA would take minutes to reach.
    """
    marks = curve_steps(steps, curves.shape[1])
    point = max(0, int(np.searchsorted(marks, _STEPS, "right")) - 1)
    runs = np.linspace(0, len(curves) - 1, _RUNS).round().astype(int)
    judges: list[tuple[Backend, Any]] = [("xla", None)] if marks[point] <= _STEPS else []
    for backend, device in [*judges, ("auto", jax.devices("cpu")[0])]:
        with jax.default_device(device):
            totals = learn(backend, runs, int(marks[point]))["total_reward"]
        if np.allclose(curves[runs, point], totals, rtol=1e-5, atol=0, equal_nan=True):
            return True
    return False
