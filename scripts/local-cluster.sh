#!/usr/bin/env bash
# Runs a Spark standalone master and two one-core workers on loopback, until Ctrl-C or SIGTERM.
# Usage: scripts/local-cluster.sh [PORT] [DIRECTORY for logs and work]
set -euo pipefail

port=${1:-7077}
directory=${2:-$(mktemp -d)}
master=spark://127.0.0.1:$port
mkdir -p "$directory"
cd "$directory"
export SPARK_LOCAL_IP=127.0.0.1
command -v spark-class >/dev/null || { echo "spark-class is not on the PATH. Run: . .venv/bin/activate" >&2; exit 1; }

pids=()
trap 'kill "${pids[@]}" 2>/dev/null; wait' EXIT
trap 'exit 0' INT TERM

SPARK_MASTER_OPTS="-Dspark.master.rest.enabled=false" spark-class org.apache.spark.deploy.master.Master \
    --host 127.0.0.1 --port "$port" --webui-port 0 >master.log 2>&1 &
pids+=($!)

wait_for_log_line() {
    for _ in $(seq 240); do
        grep -qs "$1" "$2" && return
        kill -0 "${pids[@]}" 2>/dev/null || break
        sleep 0.5
    done
    echo "Spark did not start: see $directory/$2" >&2
    exit 1
}

wait_for_log_line "Starting Spark master at $master" master.log
# Two names for loopback, because Spark speculates only on another host.
hosts=([1]=127.0.0.1 [2]=localhost)
for worker in 1 2; do
    spark-class org.apache.spark.deploy.worker.Worker "$master" \
        --host "${hosts[worker]}" --cores 1 --memory 2g --webui-port 0 --work-dir "worker-$worker" >"worker-$worker.log" 2>&1 &
    pids+=($!)
done
wait_for_log_line "Successfully registered" worker-1.log
wait_for_log_line "Successfully registered" worker-2.log
echo "Ready: --master $master (logs in $directory)"
wait
