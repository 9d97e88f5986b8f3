"""Whole `jaxopts reproduce` commands: by default the main job, or else those named."""

import sys
import tempfile
from pathlib import Path

from commands import Cost, command


def reproduce(study: str, cache: str) -> Cost:
    """Runs a study into a new folder."""
    with tempfile.TemporaryDirectory() as out:
        return command("reproduce", study, "--out", out, cache=Path(cache))


print("\nStudies, with an empty compilation cache")
for study in sys.argv[1:] or ["small-world"]:
    with tempfile.TemporaryDirectory() as cache:
        cost = reproduce(study, cache)
        print(f"{study:24}{cost.seconds:5.0f} s{cost.memory / 1e6:8,.0f} MB")
        if study == "small-world":
            print(f"with a warm cache{reproduce(study, cache).seconds:12.0f} s")
