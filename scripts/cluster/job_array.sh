#!/usr/bin/env bash
# Runs a sweep as a Slurm job array. Usage: sbatch scripts/cluster/job_array.sh SPEC.toml DIR [N]
# Job I computes the I-th of N shares. If some are cut short, submit the array again, or only those,
# as with --array=7,13: each computes what its share still lacks.
#SBATCH --job-name=jaxopts
#SBATCH --array=1-20
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=1G
#SBATCH --time=02:00:00
set -euo pipefail

# An array from 0 or 1 without gaps has a job for each share. Any other is a part of the one above.
shares=20
if ((SLURM_ARRAY_TASK_MIN <= 1 &&
  SLURM_ARRAY_TASK_MAX - SLURM_ARRAY_TASK_MIN + 1 == SLURM_ARRAY_TASK_COUNT)); then
  shares=$SLURM_ARRAY_TASK_COUNT
fi
jaxopts run "$1" --out "$2" --part "$SLURM_ARRAY_TASK_ID/${3:-$shares}"
