#!/usr/bin/env bash
# Runs a sweep as a Slurm job array, in which job I computes the I-th of N parts.
# Usage: sbatch --array=1-N scripts/cluster/job_array.sh SPEC.toml DIR N
# If some jobs are cut short, submit them again with the same N, as with --array=7,13: each
# computes what its part still lacks.
#SBATCH --job-name=jaxopts
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=1G
#SBATCH --time=02:00:00
set -euo pipefail

if [[ $# -ne 3 || -z ${SLURM_ARRAY_TASK_ID-} ]]; then
  echo "error: give the number N of parts: sbatch --array=1-N job_array.sh SPEC.toml DIR N" >&2
  exit 2
fi
jaxopts run "$1" --out "$2" --part "$SLURM_ARRAY_TASK_ID/$3"
