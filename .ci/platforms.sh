#!/usr/bin/env bash
# Installs, under the folder that it is given, the other releases that tests/platforms/ run kbuild with.
# They would clash with those in .venv. Set KBUILD_PLATFORMS_DIR to the folder. What is already there is kept.
set -euo pipefail
folder=$(realpath --canonicalize-missing "$1")
cd "$(dirname "$0")/.."

# The first argument names a folder, which appears once it is whole.
install_wheels() {
    place="$folder/$1"
    shift
    if [ ! -d "$place" ]; then
        python3 -m pip install --quiet --no-deps --no-compile --upgrade --target "$place.partial" "$@"
        mv "$place.partial" "$place"
    fi
}

mapfile -t extra < <(python3 -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["cuda12"], sep="\n")')
install_wheels cuda12 "${extra[@]}"
# All that PyTorch 2.4 brings of these, and the oldest that the extra allows.
install_wheels cuda12.1 'nvidia-cuda-nvrtc-cu12==12.1.*' 'nvidia-cuda-runtime-cu12==12.1.*'
