"""A rehearsal of `scripts/check-gpu`, so that a short slot on a GPU is not lost to a slip in it."""

import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import slow

SCRIPT = Path(__file__).parents[2] / "scripts" / "check-gpu"


def check(folder, *arguments):
    """It has one wheel, with a module that every process of the check imports as it starts."""
    (folder / "wheels").mkdir()
    with zipfile.ZipFile(folder / "wheels" / "mark-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("sitecustomize.py", f"open({str(folder / 'mark')!r}, 'w').close()")
        wheel.writestr("mark-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: mark\nVersion: 1")
        wheel.writestr("mark-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("mark-1.dist-info/RECORD", "")
    places = {"PYTHON": sys.executable, "WHEELS": folder / "wheels", "LOGS": folder / "logs"}
    line = [SCRIPT, "--rehearse", *arguments]
    return subprocess.run(line, env=os.environ | places, capture_output=True, text=True)


@pytest.mark.parametrize("stages", [["bits"], slow(["rates", "sweep", "tests", "table"])])
def test_each_stage_runs_from_the_wheels_and_leaves_its_log(stages, tmp_path):
    result = check(tmp_path, *stages)
    assert result.returncode == 0, result.stdout + result.stderr
    assert (tmp_path / "mark").exists()
    logs = [(tmp_path / "logs" / f"{stage}.txt").read_text() for stage in stages]
    assert result.stdout.startswith("".join(logs)) and all(log.count("\n") > 1 for log in logs)


def test_an_unknown_stage_is_refused_before_any_work(tmp_path):
    result = check(tmp_path, "bits", "speed")
    assert result.returncode == 1 and "no stage speed" in result.stderr and not result.stdout


def stand_in(folder, stage):
    """The variables of a check whose Python has all packages, and runs some shell for a stage."""
    python = folder / "python"
    python.write_text(f'#!/bin/sh\n[ "$1" = -c ] && exit\n{stage}\n')
    python.chmod(0o700)
    return os.environ | {"PYTHON": python, "WHEELS": folder / "none", "LOGS": folder / "logs"}


def test_a_stage_that_fails_is_named_and_the_next_one_runs(tmp_path):
    line, variables = [SCRIPT, "--rehearse", "bits", "rates"], stand_in(tmp_path, "[ $2 = rates ]")
    result = subprocess.run(line, env=variables, capture_output=True, text=True)
    assert result.returncode == 1 and "time: bits;" in result.stderr and "rates" in result.stdout


def test_an_interrupt_ends_the_stage_and_removes_its_files(tmp_path):
    variables = stand_in(tmp_path, "echo $$ $(mktemp); exec sleep 60")
    with subprocess.Popen([SCRIPT, "--rehearse"], env=variables, stdout=subprocess.PIPE) as script:
        _, (stage, file) = script.stdout.readline(), script.stdout.readline().decode().split()
        script.send_signal(signal.SIGTERM)
        assert not script.stdout.read()
    assert not Path("/proc", stage).exists() and not Path(file).exists()
