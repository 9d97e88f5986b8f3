"""Runs a sweep on Dask workers that Slurm starts. Adapt the job's sizes to your site.

It needs an extra: pip install ".[cluster]".
Usage, on a login node: python scripts/cluster/jobqueue.py SPEC.toml DIR [--jobs N] [--queue NAME]
"""

import argparse
import logging
import subprocess
import sys
import threading
import time

from dask_jobqueue import SLURMCluster

import jaxopts as jo

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("spec")
parser.add_argument("out")
parser.add_argument("--jobs", type=int, default=4, help="the number of Slurm jobs")
parser.add_argument("--cores", type=int, default=16, help="the cores of each")
parser.add_argument("--walltime", default="02:00:00", help="the time limit of each")
parser.add_argument("--queue", help="the partition")
parser.add_argument("--interface", help="the network interface that reaches the nodes, such as ib0")
arguments = parser.parse_args()
all_ended = threading.Event()


def close_after_the_jobs(cluster: SLURMCluster) -> None:
    """Dask would wait for ever for new workers, so this ends the sweep when no job is left."""
    jobs = {job.job_id for job in cluster.workers.values()}
    while True:
        listing = subprocess.run(["squeue", "--me", "-h", "-o%i"], capture_output=True, text=True)
        if listing.returncode == 0 and jobs.isdisjoint(listing.stdout.split()):
            all_ended.set()
            cluster.close()
            return
        time.sleep(10)


try:
    with SLURMCluster(
        n_workers=arguments.jobs * arguments.cores,  # submits at once, and fails if sbatch does
        queue=arguments.queue,
        interface=arguments.interface,
        cores=arguments.cores,
        processes=arguments.cores,  # one single-threaded worker for each core
        memory=f"{2 * arguments.cores}GB",
        walltime=arguments.walltime,
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    ) as cluster:
        threading.Thread(target=close_after_the_jobs, args=(cluster,), daemon=True).start()
        results = jo.sweeps.run(arguments.spec, arguments.out, scheduler=cluster.scheduler_address)
except (OSError, RuntimeError, ValueError) as error:
    ended = "the jobs have ended, as at their walltime; finished runs are kept, so run this again"
    sys.exit(f"error: {ended if all_ended.is_set() else str(error).strip()}")
print(f"{int(results.done.sum()):,} runs are in {arguments.out}")
