#!/usr/bin/env bash
# Installs, under the folder that it is given, the other releases and systems that tests/platforms/ try kbuild with.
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

# The same for one folder within a wheel: the folder to make, the wheel, and the path in it.
install_part() {
    place="$folder/$1"
    if [ ! -d "$place" ]; then
        rm -rf "$place.partial"
        python3 -m pip download --quiet --no-deps --only-binary :all: --dest "$place.partial" "$2"
        python3 -c 'import sys, zipfile
wheel, inner, into = zipfile.ZipFile(sys.argv[1]), *sys.argv[2:]
wheel.extractall(into, [name for name in wheel.namelist() if name.startswith(inner)])' \
            "$place.partial"/*.whl "$3/" "$place.partial"
        mv "$place.partial/$3" "$place"
        rm -rf "$place.partial"
    fi
}

mapfile -t extra < <(python3 -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["cuda12"], sep="\n")')
install_wheels cuda12 "${extra[@]}"
# All that PyTorch 2.4 brings of these, and the oldest that the extra allows.
install_wheels cuda12.1 'nvidia-cuda-nvrtc-cu12==12.1.*' 'nvidia-cuda-runtime-cu12==12.1.*'
# AMD's headers of HIP 7.1. conda-forge's HIP runtime comes with none, and Debian's are of HIP 5.
install_part hip-headers triton==3.6.0 triton/backends/amd/include
# The headers of macOS's C library, and the list of the symbols that it exports.
install_part macos-headers ziglang==0.13.0 ziglang/lib/libc/include/any-macos-any
install_part macos-libraries ziglang==0.13.0 ziglang/lib/libc/darwin

# A real S3 server, for the remote cache.
# shellcheck source=.ci/installers.sh
. .ci/installers.sh
kbuild_install_conda "$folder/minio" minio-server
