"""Real processes that are killed and disturbed must end with the bits of an undisturbed run."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import xarray as xr
from support import JAXOPTS, invoke, slow, workers_in_process, write

import jaxopts as jo

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and limits")

SPEC = """
steps = 1500
seeds = 14
points = 5
[domain]
map = "office.txt"
step_reward = -0.137
[agent]
alpha = [0.1, 0.3, 0.5, 0.7]
[[options]]
name = "small-world"
"""
OFFICE = "..........\n" * 2 + "####.#####\n" + "..........\n" * 3


@pytest.fixture(scope="module", autouse=True)
def _on_the_cpu():
    """A GPU would take the whole sweep as one shard."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_PLATFORMS", "cpu")
        yield


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spec")
    write(folder / "office.txt", OFFICE)
    return write(folder / "sweep.toml", SPEC)


@pytest.fixture(scope="module")
def undisturbed(spec):
    with workers_in_process():
        return jo.sweeps.run(spec, spec.parent / "out", workers=1)


@pytest.fixture
def start():
    """Starts processes, and ends whatever is left of them after the test."""
    started = []

    def start(*command, **arguments):
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        # Tests that run as a background job would pass on their deafness to Ctrl-C.
        pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        started.append(
            psutil.Popen([*map(str, command)], start_new_session=True, **pipes | arguments)
        )
        return started[-1]

    yield start
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def running(start, spec, undisturbed, tmp_path):
    """A sweep on two workers that has just stored its first shard."""
    sweep = start(*JAXOPTS, "run", spec, "--out", tmp_path, "--workers", 2)
    wait_until(lambda: shards(tmp_path))
    return sweep, [child for child in sweep.children() if "LokyProcess" in str(child.cmdline())]


def shards(folder):
    return sorted(Path(folder).glob("shards/*.nc"))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_resumes(spec, folder, undisturbed, workers):
    assert len(workers) == 2
    wait_until(lambda: all(map(is_gone, workers)), seconds=10)
    kept, done = shards(folder), jo.sweeps.load(folder).done
    assert done.any() and not done.all()
    with workers_in_process():
        xr.testing.assert_equal(jo.sweeps.run(spec, folder, workers=1), undisturbed)
    assert set(kept) < set(shards(folder))
    assert sum(xr.load_dataset(path).sizes["run"] for path in shards(folder)) == done.size


@pytest.mark.parametrize("kill", [slow(os.killpg), os.kill], ids=["all", "coordinator"])
def test_kill_9(running, spec, undisturbed, tmp_path, kill):
    sweep, workers = running
    kill(sweep.pid, signal.SIGKILL)
    assert_resumes(spec, tmp_path, undisturbed, workers)


def test_ctrl_c(running, spec, undisturbed, tmp_path):
    sweep, workers = running
    os.killpg(sweep.pid, signal.SIGINT)
    errors = sweep.communicate(timeout=20)[1]
    assert sweep.returncode == 130 and "Interrupted" in errors and "Traceback" not in errors
    assert_resumes(spec, tmp_path, undisturbed, workers)


def test_a_disk_that_takes_no_more(running, spec, undisturbed, tmp_path):
    sweep, workers = running
    sweep.rlimit(psutil.RLIMIT_FSIZE, (1000, 1000))
    errors = sweep.communicate(timeout=60)[1]
    assert sweep.returncode == 1 and "free some space" in errors and "Traceback" not in errors
    assert not list(tmp_path.rglob("*.tmp"))
    assert_resumes(spec, tmp_path, undisturbed, workers)


def test_the_death_of_one_worker(running, undisturbed, tmp_path):
    sweep, workers = running
    workers[0].kill()
    assert "a worker died" in sweep.communicate(timeout=120)[1] and sweep.returncode == 0
    xr.testing.assert_equal(jo.sweeps.load(tmp_path), undisturbed)


def test_two_parts_at_once_and_then_damaged_shards(start, spec, undisturbed, tmp_path):
    run = (*JAXOPTS, "run", spec, "--out", tmp_path, "--workers", 1)
    parts = [start(*run, "--part", f"{index}/2") for index in (1, 2)]
    assert [part.wait(timeout=120) for part in parts] == [0, 0]
    xr.testing.assert_equal(jo.sweeps.load(tmp_path), undisturbed)
    assert (tmp_path / "table.csv").read_bytes() == (spec.parent / "out/table.csv").read_bytes()

    truncated, flipped = shards(tmp_path)[:2]
    truncated.write_bytes(truncated.read_bytes()[:5000])
    flipped.write_bytes(flipped.read_bytes()[:-1] + bytes([flipped.read_bytes()[-1] ^ 1]))
    with pytest.warns(UserWarning, match="is damaged"):
        assert not jo.sweeps.load(tmp_path).done.all()
    with workers_in_process(), pytest.warns(UserWarning, match="computed again") as caught:
        invoke(*run[len(JAXOPTS) :])
    errors = str([str(warning.message) for warning in caught])
    assert f"{truncated} is damaged" in errors and f"{flipped} is damaged" in errors
    xr.testing.assert_equal(jo.sweeps.load(tmp_path), undisturbed)


def test_a_dask_cluster_that_loses_a_worker(start, spec, undisturbed, tmp_path):
    pytest.importorskip("distributed")
    dask, card = (sys.executable, "-m", "dask"), tmp_path / "scheduler.json"
    # Without explicit hosts Dask looks up its address by aiming a socket at a public one.
    local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    quiet = {"cwd": tmp_path, "stderr": subprocess.DEVNULL}
    start(*dask, "scheduler", *local, "--port", 0, "--scheduler-file", card, **quiet)
    wait_until(lambda: card.exists() and card.read_text().endswith("}"))
    address = json.loads(card.read_text())["address"]
    worker = (*dask, "worker", address, *local, "--nthreads", 1, "--no-nanny")
    workers = [start(*worker, **quiet) for _ in range(2)]
    sweep = start(*JAXOPTS, "run", spec, "--out", tmp_path / "out", "--scheduler", address)
    wait_until(lambda: shards(tmp_path / "out"))
    workers[0].kill()
    assert sweep.poll() is None and sweep.wait(timeout=120) == 0, sweep.stderr.read()
    xr.testing.assert_equal(jo.sweeps.load(tmp_path / "out"), undisturbed)


def test_bad_flags_are_refused(spec, tmp_path):
    with pytest.raises(ValueError, match="from 0 to 2, not 3"):
        invoke("run", spec, "--out", tmp_path, "--part", "3/2")
