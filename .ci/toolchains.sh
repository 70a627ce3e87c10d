# Source this to install the OpenCL, HIP and SYCL toolchains on Debian and to tell kbuild where they are.
# It leaves PATH alone, so the system's cc and python stay in use. What is already there is kept.
#
#   KBUILD_HIP_PREFIX   where hipRTC goes (default /opt/kbuild-hip, 0.5 GB)
#   KBUILD_SYCL_PREFIX  where DPC++ and its CPU runtime go (default /opt/kbuild-sycl, 3.4 GB)

KBUILD_HIP_PREFIX="${KBUILD_HIP_PREFIX:-/opt/kbuild-hip}"
KBUILD_SYCL_PREFIX="${KBUILD_SYCL_PREFIX:-/opt/kbuild-sycl}"

kbuild_as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

kbuild_install_debian() {
    for package in "$@"; do
        if ! dpkg-query --show --showformat='${Status}' "$package" 2>/dev/null | grep -q 'ok installed'; then
            kbuild_as_root apt-get update -qq &&
                kbuild_as_root env DEBIAN_FRONTEND=noninteractive \
                    apt-get install -qq --yes --no-install-recommends "$@"
            return
        fi
    done
}

# The first argument is the prefix. An install that was cut short has no record of its last package.
kbuild_install_conda() {
    prefix="$1"
    shift
    for package in "$@"; do
        if ! ls "$prefix/conda-meta/${package%%=*}"-[0-9]*.json >/dev/null 2>&1; then
            if ! command -v micromamba >/dev/null; then
                echo "toolchains.sh: $package comes from conda-forge; install micromamba" >&2
                return 1
            fi
            if [ -d "$prefix/conda-meta" ]; then action=install; else action=create; fi
            micromamba "$action" --quiet --yes --prefix "$prefix" --channel conda-forge "$@"
            return
        fi
    done
}

kbuild_install_debian clang g++ oclgrind pocl-opencl-icd &&
    kbuild_install_conda "$KBUILD_HIP_PREFIX" hip-runtime-amd=6.3 rocm-comgr rocm-device-libs &&
    kbuild_install_conda "$KBUILD_SYCL_PREFIX" dpcpp_linux-64=2025.3 intel-opencl-rt &&
    export ROCM_PATH="$KBUILD_HIP_PREFIX" CMPLR_ROOT="$KBUILD_SYCL_PREFIX"
