"""Runs a sweep on Dask workers that Slurm starts. Adapt the job's sizes to your site.

The cluster admits only those who have its key, which lies in your home folder while it runs.
It needs an extra: pip install ".[cluster]".
Usage, on a login node: python scripts/cluster/jobqueue.py SPEC.toml DIR [--jobs N] [--queue NAME]
"""

import argparse
import logging
import os
import shlex
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import dask
from dask_jobqueue import SLURMCluster

import jaxopts as jo
from jaxopts.sweeps.running.cluster import write_credentials

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("spec")
parser.add_argument("out")
parser.add_argument("--jobs", type=int, default=4, help="the number of Slurm jobs")
parser.add_argument("--cores", type=int, default=16, help="the cores of each")
parser.add_argument("--walltime", default="02:00:00", help="the time limit of each")
parser.add_argument("--queue", help="the partition")
parser.add_argument("--interface", help="the network interface that reaches the nodes, such as ib0")
arguments = parser.parse_args()
name, all_ended = f"jaxopts-{os.getpid()}", threading.Event()


def close_after_the_jobs(cluster: SLURMCluster) -> None:
    """Dask would wait for ever for new workers, so this ends the sweep when no job is left."""
    while not all_ended.wait(10):
        listing = subprocess.run(["squeue", "--noheader", "--name", name], capture_output=True)
        if listing.returncode == 0 and not listing.stdout.strip():
            all_ended.set()
            logging.disable()  # Dask would log its lost connections, with tracebacks
            cluster.close()


private = tempfile.TemporaryDirectory(prefix=".jaxopts-", dir=Path.home())
credentials = Path(private.name, "cluster-key.json")
write_credentials(credentials)
dask.config.refresh(paths=[*dask.config.paths, str(credentials)])
prologue = dask.config.get("jobqueue.slurm.job-script-prologue") or []
flags = dask.config.get("jobqueue.slurm.worker-extra-args") or []

with (
    private,
    SLURMCluster(
        job_name=name,
        protocol="tls",
        job_script_prologue=[*prologue, f"export DASK_CONFIG={shlex.quote(str(credentials))}"],
        queue=arguments.queue,
        interface=arguments.interface,
        cores=arguments.cores,
        processes=arguments.cores,  # one single-threaded worker for each core
        memory=f"{2 * arguments.cores}GB",
        walltime=arguments.walltime,
        worker_extra_args=[*flags, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster,
):
    # Dask submits in the background, where a refusal would go unnoticed.
    script = cluster.job_script()
    trial = subprocess.run(["sbatch", "--test-only"], input=script, capture_output=True, text=True)
    if trial.returncode:
        sys.exit(f"error: Slurm refuses the job: {' '.join(trial.stderr.split())}")
    cluster.scale(jobs=arguments.jobs)
    threading.Thread(target=close_after_the_jobs, args=(cluster,), daemon=True).start()
    try:
        results = jo.sweeps.run(arguments.spec, arguments.out, scheduler=cluster.scheduler_address)
    except (OSError, ValueError, jo.sweeps.SweepError) as error:
        ended = "the jobs have ended, as at their walltime; finished runs are kept, so run it again"
        sys.exit(f"error: {ended if all_ended.is_set() else error}")
print(f"{int(results.done.sum()):,} runs are in {arguments.out}")
