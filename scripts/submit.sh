#!/usr/bin/env bash
# Runs spark-submit with this project's spark-defaults.conf, which the site's settings and the command line override.
# Usage: scripts/submit.sh [options of spark-submit] jobs/extract.py SOURCE DATASET [options]
#        scripts/submit.sh [options of spark-submit] jobs/align.py SOURCE TABLE [options]
#        scripts/submit.sh [options of spark-submit] jobs/predict.py MODEL SOURCE --table TABLE [options]
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
command -v spark-submit >/dev/null || { echo "spark-submit is not on the PATH. Run: . .venv/bin/activate" >&2; exit 1; }

# Spark ranks Java's system properties below the site's file. --conf would outrank that file, and --properties-file hide it.
defaults=
while read -r key value || [ -n "$key" ]; do
    # With --listen or align, task time grows with the video's length, so speculation would duplicate healthy tasks.
    [[ $key != spark.speculation || ( " $* " != *" --listen "* && " $* " != *[/\ ]"align.py "* ) ]] || continue
    [[ $key != spark.* ]] || defaults+="\"-D$key=$value\" "
done <"$checkout/spark-defaults.conf"
export SPARK_SUBMIT_OPTS=$defaults${SPARK_SUBMIT_OPTS:-}
exec spark-submit "$@"
