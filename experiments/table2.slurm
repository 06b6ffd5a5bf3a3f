#!/usr/bin/env bash
# Table 2 as an array of 17 jobs, one for each row. Submit it again to resume.
#
#     sbatch experiments/table2.slurm
#
#SBATCH --job-name=table2
#SBATCH --array=0-16
#SBATCH --gpus=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=12:00:00
# SIGTERM makes a job save and stop, here five minutes before its time is up.
#SBATCH --signal=B:TERM@300

exec nnr-jax study --config=table2 --workdir=runs/table2 \
    --shard="$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" "$@"
