#!/usr/bin/env bash
# Extracts on one node, trains on all of the job's, and requeues itself shortly before its time limit.
# Usage: sbatch scripts/slurm-job.sh SOURCE DATASET RUN [options of train]
#SBATCH --job-name=lipreading
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=24G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail

source=$1
dataset=$2
run=$3
shift 3
step=
launcher=()

requeue_job() {
    # The trainer saves on SIGTERM, and extraction loses about 30 seconds of work per core.
    if [ ${#launcher[@]} -gt 0 ]; then
        scancel --signal=TERM "$SLURM_JOB_ID" || true # srun itself would respond to SIGTERM by killing its tasks
    else
        kill -TERM "$step" 2>/dev/null || true
    fi
    wait "$step" || true
    scontrol requeue "$SLURM_JOB_ID"
    exit 0
}
trap requeue_job USR1

# In the background, because bash defers a trap until a foreground command ends.
lipreading extract "$source" "$dataset" --master "local[${SLURM_CPUS_PER_TASK:-*},4]" &
step=$!
wait "$step"
if [ "${SLURM_JOB_NUM_NODES:-1}" != 1 ]; then # Requesting several nodes is the choice to train on a cluster.
    launcher=(srun --ntasks-per-node=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}")
    set -- "$@" --distributed
fi
${launcher[@]+"${launcher[@]}"} lipreading train "$dataset" "$run" "$@" &
step=$!
wait "$step"
launcher=()
lipreading evaluate "$run" "$dataset" &
step=$!
wait "$step"
