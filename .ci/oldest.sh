#!/usr/bin/env bash
# Runs the tests of PyTorch and JAX under the oldest release of each that kbuild supports, in an environment under
# the folder that it is given. .ci/run leaves this out, for its time. Other arguments go to pytest.
set -euo pipefail
prefix=$(realpath --canonicalize-missing "$1")/oldest
shift
cd "$(dirname "$0")/.."

# PyPI's build of this PyTorch needs gigabytes of NVIDIA's libraries.
if ! ls "$prefix"/conda-meta/pytorch-[0-9]*.json >/dev/null 2>&1; then
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge \
        python=3.11 pip 'numpy=2.2' 'pytorch=2.4.*=cpu_generic*'
fi
"$prefix/bin/python" -m pip install --quiet --editable . jax==0.6.1 absl-py flatbuffers pytest pytest-xdist

"$prefix/bin/python" -m pytest -m 'not gpu' -k 'torch or jax or frameworks' "$@" \
    tests/runtime tests/gradients tests/existing/test_calls.py tests/platforms/test_framework_releases.py
