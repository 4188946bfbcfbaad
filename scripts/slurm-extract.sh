#!/usr/bin/env bash
# Extracts on all of the job's nodes, with a standalone Spark that lives as long as the job.
# Usage, from the checkout: sbatch --nodes N scripts/slurm-extract.sh SOURCE DATASET [options of extract]
# With LIPREADING_JOB=jobs/align.py or jobs/predict.py in the environment, it runs that job, and takes its arguments.
#SBATCH --job-name=lipreading-extract
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=24G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Slurm runs a copy of this script, so $0 is not inside the checkout.
[ -x scripts/submit.sh ] || { echo "Run sbatch from the checkout, on storage that every node reaches." >&2; exit 1; }
command -v spark-class >/dev/null || { echo "spark-class is not on the PATH. Run: . .venv/bin/activate" >&2; exit 1; }

directory=$(mktemp -d "$PWD/.spark-XXXXXX")
pids=()
trap 'kill ${pids[@]+"${pids[@]}"} 2>/dev/null || true; wait; rm -rf "$directory"' EXIT
trap 'exit 143' TERM

exit_with_log() {
    tail -n 40 "$directory/$1.log" >&2
    echo "$2" >&2
    exit 1
}

# Other users reach these ports, so Spark gets a secret. It goes in a private file, since ps shows arguments to all.
settings=$directory/spark.conf
site=${SPARK_CONF_DIR:-${SPARK_HOME:-}/conf}/spark-defaults.conf
[ ! -f "$site" ] || cat "$site" >"$settings"
cat >>"$settings" <<END

spark.authenticate true
spark.authenticate.secret $(python3 -c 'import secrets; print(secrets.token_hex())')
spark.master.rest.enabled false
spark.ui.killEnabled false
END

host=$(hostname)
port=$(python3 -c 'import socket, sys; print(socket.create_server((sys.argv[1], 0)).getsockname()[1])' "$host")
spark-class org.apache.spark.deploy.master.Master --properties-file "$settings" \
    --host "$host" --port "$port" --webui-port 0 >"$directory/master.log" 2>&1 &
pids+=($!)
until (: <>"/dev/tcp/$host/$port") 2>/dev/null; do
    if ! kill -0 "${pids[0]}" 2>/dev/null || [ "$SECONDS" -gt 300 ]; then
        exit_with_log master "Spark's master did not start on $host."
    fi
    sleep 0.5
done

# srun does not inherit --cpus-per-task in every version of Slurm.
srun --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    spark-class org.apache.spark.deploy.worker.Worker "spark://$host:$port" --properties-file "$settings" \
    --cores "$SLURM_CPUS_PER_TASK" --webui-port 0 --work-dir "$directory/work" >"$directory/workers.log" 2>&1 &
pids+=($!)

scripts/submit.sh --master "spark://$host:$port" --deploy-mode client --properties-file "$settings" \
    --conf "spark.driver.host=$host" "${LIPREADING_JOB:-jobs/extract.py}" "$@" &
pids+=($!)

# With no worker left, Spark would wait until the job's time limit.
while kill -0 "${pids[2]}" 2>/dev/null; do
    kill -0 "${pids[1]}" 2>/dev/null || exit_with_log workers "Spark's workers have stopped."
    sleep 1
done
wait "${pids[2]}"
