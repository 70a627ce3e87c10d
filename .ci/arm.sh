#!/usr/bin/env bash
# Runs a command with an Arm processor, under qemu, as its `cpu` device. .ci/run leaves this out, for its time.
#
#   .ci/arm.sh .venv/bin/kbuild specs/ --target cpu -B build/arm
set -euo pipefail
harness=$(realpath "$(dirname "$0")/../tests/platforms/qemu")
folder=$(mktemp --directory)
trap 'rm -rf "$folder"' EXIT

export CC=aarch64-linux-gnu-gcc QEMU_SERVER=$folder/server PYTHONPATH=$harness${PYTHONPATH:+:$PYTHONPATH}
"$CC" "$harness/server.c" -o "$QEMU_SERVER"
"$@"
