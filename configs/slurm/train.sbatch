#!/bin/bash
# Trains to the end, through pre-emptions and time limits. Submit it from an environment that has `launcher`:
#   sbatch --ntasks-per-node=4 --gpus-per-node=4 configs/slurm/train.sbatch --recipe R --run-dir DIR [key=value]...
#SBATCH --job-name=launcher
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

# SLURM pre-empts with SIGTERM, to this shell too. It must outlive srun, whose tasks are saving.
trap true TERM

srun launcher train --resume "$@"
status=$?

# SLURM requeues a pre-empted job by itself, and a cancelled one must stay cancelled. A time limit is ours to requeue.
if [ "$status" -eq 75 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
