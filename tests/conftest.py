import dataclasses
import functools
import gc
import os
import platform
import tempfile
import threading

import hypothesis
import jax
import loky
import pytest
from jax._src.interpreters import mlir
from jaxlib.mlir import ir

# Test processes and their workers share a GPU, if there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# The processes already fill the cores. And where the CPU stands in for a GPU, the guard's callbacks
# could take up all threads of a pool that they wait for.
os.environ.setdefault("PJRT_NPROC", "1")

# The tests are mostly compilation, which is five times as fast unoptimised. `as_users_run` and
# `optimised` undo this, and so does `XLA_FLAGS= scripts/test`. Plain AVX has no fused
# multiply-add, which unoptimised code would use in some batches and not in others.
_QUICKLY = "--xla_backend_optimization_level=0 --xla_cpu_max_isa=AVX"
_QUICKLY += " --xla_cpu_parallel_codegen_split_count=1"
if jax.__version_info__ < (0, 11):
    _QUICKLY += " --xla_cpu_use_fusion_emitters=false"
if platform.machine() == "x86_64":
    os.environ.setdefault("XLA_FLAGS", _QUICKLY)
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(500_000, 10, 1000)

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=20, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    """All processes of a run share one compilation cache, which is new and not the user's."""
    if "PYTEST_XDIST_WORKER" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="jaxopts-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def pytest_collection_modifyitems(items):
    """The guard's tests empty JAX's caches, so they run before anything is in them.

    The longest files come next, so that no process is still busy with one when the others are done.
    """
    first = ["test_gpu_guard", "leaderboard", "test_docs", "tour", "test_studies", "test_recovery"]
    places = {stem: place for place, stem in enumerate(first)}
    items.sort(key=lambda item: places.get(item.path.stem, len(first)))


def pytest_runtest_logfinish():
    """What outlives a test is mostly in JAX's caches, which the collector need not search again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def _one_ir_context():
    """JAX would load all of MLIR's dialects anew for each function that it lowers.

    A lowering that starts inside another, or in another thread, still needs a context of its own.
    """
    new, shared = mlir.make_ir_context, functools.cache(mlir.make_ir_context)

    def context():
        is_main = threading.current_thread() is threading.main_thread()
        return shared() if is_main and not ir.Context.current else new()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mlir, "make_ir_context", context)
        yield


@pytest.fixture
def in_process():
    """For a test of a sweep that isn't about its processes."""
    from support import workers_in_process

    with workers_in_process():
        yield


@pytest.fixture(scope="session")
def optimised():
    """Calls a function in a process that compiles as users do, and that the tests share."""
    variables = {"XLA_FLAGS": "", "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
    start = {"initializer": gc.set_threshold, "initargs": gc.get_threshold()}
    with loky.ProcessPoolExecutor(1, env=variables, **start) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


@pytest.fixture
def optimising(monkeypatch):
    """Kernels as users get them, for the tests of the compiler itself."""
    from jaxopts.compiler import cpu

    host = dataclasses.replace(cpu.host(), level=2)
    monkeypatch.setattr(cpu, "host", lambda: host)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
