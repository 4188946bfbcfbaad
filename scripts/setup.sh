#!/usr/bin/env bash
# Builds a virtual environment from the lock, with Java and the landmark model. CI and the images run this too.
# Usage: scripts/setup.sh [DIRECTORY] [EXTRAS]    EXTRAS defaults to "train,dev"; "" installs only extraction.
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
venv=${1:-$checkout/.venv}
extras=${2-train,dev}

is_supported_python() {
    "$1" -c 'import sys, venv; sys.exit(sys.version_info[:2] != (3, 14))' 2>/dev/null
}

find_supported_python() {
    for name in ${PYTHON:-python3 python3.14 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.14*/bin/python}; do
        if is_supported_python "$name"; then
            echo "$name"
            return
        fi
    done
    echo "This needs Python 3.14, the newest that TensorFlow and LiteRT are built for, and it was not found." >&2
    echo "Get one with 'uv python install 3.14' or 'pyenv install 3.14', or specify its path: make setup PYTHON=path" >&2
    return 1
}

# The locked Spark supports Java 17 to 25. Without a JAVA_HOME argument, this checks the java on the PATH.
is_supported_java() {
    local version
    version=$("${1:+$1/bin/}java" -version 2>&1 | sed -n 's/.* version "\([0-9]*\).*/\1/p') || true
    [ "${version:-0}" -ge 17 ] && [ "$version" -le 25 ]
}

find_installed_java() {
    for home in /usr/lib/jvm/* /Library/Java/JavaVirtualMachines/*/Contents/Home \
        {/opt/homebrew,/usr/local}/opt/openjdk@{17,21,25}/libexec/openjdk.jdk/Contents/Home; do
        is_supported_java "$home" && echo "$home" && return
    done
    return 1
}

# Installs the first available package. Fails without a password prompt if apt is missing or not permitted.
install_apt_package() {
    local as_root=()
    command -v apt-get >/dev/null || return 1
    if [ "$(id -u)" != 0 ]; then
        sudo -n true 2>/dev/null || return 1
        as_root=(sudo)
    fi
    "${as_root[@]}" apt-get update -qq || return 1
    for package in "$@"; do
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$package" && return
    done
    return 1
}

python=$(find_supported_python)
if [ -e "$venv/pyvenv.cfg" ] && ! is_supported_python "$venv/bin/python"; then
    echo "$venv was created with a Python other than 3.14. Remove that directory, and run this again." >&2
    exit 1
fi
is_supported_java "${JAVA_HOME:-}" || find_installed_java >/dev/null || install_apt_package openjdk-17-jre-headless openjdk-21-jre-headless openjdk-25-jre-headless || true
if ! is_supported_java "${JAVA_HOME:-}"; then
    # A newer Java stays the default after an older one is installed.
    if home=$(find_installed_java); then
        echo "Spark needs Java 17, 21 or 25, and would not get it from JAVA_HOME or the PATH. Run: export JAVA_HOME=$home" >&2
    else
        echo "Spark needs Java 17, 21 or 25: install openjdk-17-jre-headless (apt) or openjdk@17 (brew), or without root run scripts/bundle.sh." >&2
    fi
    exit 1
fi
[ -e /usr/share/dlib/shape_predictor_68_face_landmarks.dat ] || install_apt_package libdlib-data || true
if [[ $extras =~ align|transcribe|dev ]]; then
    command -v cc >/dev/null || install_apt_package build-essential || true # PocketSphinx has no wheel for this Python
fi
[[ $extras != *dev* ]] || command -v espeak-ng >/dev/null || install_apt_package espeak-ng || true # synthesizes speech for the tests

if [ ! -x "$venv/bin/pip" ]; then
    "$python" -c 'import ensurepip' 2>/dev/null || install_apt_package python3-venv || true
    "$python" -m venv "$venv"
fi
echo "Installing the locked packages into $venv" >&2
editable=()
[[ $extras != *dev* ]] || editable=(--editable)
"$venv/bin/pip" install --quiet --constraint "$checkout/requirements.txt" ${editable[@]+"${editable[@]}"} "$checkout${extras:+[$extras]}"
"$venv/bin/python" -c 'from lipreading.vision.landmarks.download import install_landmark_model; install_landmark_model()'
if [[ $extras =~ litert|serve|train|gpu|dev ]]; then
    # The copy serves every user of the environment, whereas the download is cached in this user's home directory.
    "$venv/bin/python" -c 'from lipreading.vision.landmarks.download import install_landmark_model; install_landmark_model("mediapipe", copy=True)'
fi
