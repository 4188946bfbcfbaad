#!/usr/bin/env bash
# Installs Python, Java, the packages and the landmark model in one directory, without root. After this, nothing is downloaded.
# Usage: scripts/bundle.sh DIRECTORY [EXTRAS] [ARCHIVE.tar.gz]
#   EXTRAS defaults to "train,align"; "gpu" adds CUDA, "litert" adds LiteRT and MediaPipe's face models, and "" installs only extraction. ARCHIVE is for spark-submit --archives.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
directory=${1:?Usage: scripts/bundle.sh DIRECTORY [EXTRAS] [ARCHIVE.tar.gz]}
extras=${2-train,align}
archive=${3:-}

conda=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "This needs micromamba, mamba or conda. None needs root: see https://mamba.readthedocs.io, or 'module avail conda'." >&2
    exit 1
}
mkdir -p "$(dirname "$directory")"
directory=$(cd "$(dirname "$directory")" && pwd)/$(basename "$directory")
[ -d "$directory/conda-meta" ] ||
    "$conda" create --yes --quiet --prefix "$directory" --override-channels --channel conda-forge python=3.14 pip openjdk=17
JAVA_HOME=$directory/lib/jvm "$directory/bin/python" -s -m pip install --quiet --constraint "$checkout/requirements.txt" "$checkout${extras:+[$extras]}"
"$directory/bin/python" -c 'from lipreading.vision.landmarks.download import install_landmark_model; install_landmark_model(copy=True)'
[[ ! $extras =~ litert|serve|train|gpu ]] || "$directory/bin/python" -c 'from lipreading.vision.landmarks.download import install_landmark_model; install_landmark_model("mediapipe", copy=True)'
if [ -n "$archive" ]; then
    tar -C "$directory" -c . | gzip -1 >"$archive"
fi
echo "Ready. On any node: export PATH=\"$directory/bin:\$PATH\" JAVA_HOME=\"$directory/lib/jvm\""
