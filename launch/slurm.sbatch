#!/usr/bin/env bash
# With termrise's environment active:   sbatch --nodes=16 launch/slurm.sbatch RECIPE [KEY=VALUE]...
# Add your partition and account. The working directory and run.dir must be on a file system that all nodes share.
#SBATCH --job-name=termrise
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=48:00:00
#SBATCH --signal=TERM@900
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
status=0
# Each node starts one rank for every GPU that the recipe does not give to vLLM.
srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_ON_NODE" \
    termrise train "$@" --nodes "$SLURM_JOB_NUM_NODES" --meet-at "$head:$((20000 + SLURM_JOB_ID % 10000))" || status=$?
# 143 is a run that saved on SIGTERM, 15 minutes before the time limit. scancel ends this script too, so it ends there.
if ((status == 143)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
