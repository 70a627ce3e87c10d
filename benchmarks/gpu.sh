#!/usr/bin/env bash
# Runs the GPU tests and the benchmarks on a machine with an NVIDIA GPU: benchmarks/gpu.sh [STEP...]
# Beside kbuild it needs PyTorch, Triton, CuPy, JAX, nvcc, nvidia-ml-py, Kernel Tuner, liger-kernel, transformers
# and the extras.
set -u
cd "$(dirname "$0")/.." || exit
python=${PYTHON:-python3}
build=${BUILD:-build}
targets=${TARGETS:---target cuda --target wgpu --target opencl --target cpu}

# shellcheck disable=SC2086
step() {
  case $1 in
    tests) $python -m pytest -q -m gpu -n 8 ;;
    build) $python -m kbuild specs/ -B "$build" $targets ;;
    kernels | retime | views | training) $python "benchmarks/$1.py" "$build" ;;
    contractions)
      $python -m kbuild benchmarks/contraction_specs -B "$build/contractions" --target cuda --target wgpu --target cpu &&
        $python benchmarks/contractions.py "$build/contractions" ;;
    llm) $python benchmarks/llm.py "${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}" --random ;;
    *) $python "benchmarks/$1.py" ;;
  esac
}

status=0
for name in ${*:-tests build kernels contractions llm views training retime peaks tuning launch build_speed fleet}; do
  echo "== $name"
  step "$name" || status=1
done
exit $status
