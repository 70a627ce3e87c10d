# Source this to install the OpenCL, HIP and SYCL toolchains on Debian and to tell kbuild where they are.
# It leaves PATH alone, so the system's cc and python stay in use. What is already there is kept.
#
#   KBUILD_HIP_PREFIX   where hipRTC goes (default /opt/kbuild-hip, 0.5 GB)
#   KBUILD_SYCL_PREFIX  where DPC++ and its CPU runtime go (default /opt/kbuild-sycl, 3.4 GB)

KBUILD_HIP_PREFIX="${KBUILD_HIP_PREFIX:-/opt/kbuild-hip}"
KBUILD_SYCL_PREFIX="${KBUILD_SYCL_PREFIX:-/opt/kbuild-sycl}"

# shellcheck source=.ci/installers.sh
. "$(dirname "${BASH_SOURCE[0]}")/installers.sh"

kbuild_install_debian clang g++ oclgrind pocl-opencl-icd &&
    kbuild_install_conda "$KBUILD_HIP_PREFIX" hip-runtime-amd=6.3 rocm-comgr rocm-device-libs &&
    kbuild_install_conda "$KBUILD_SYCL_PREFIX" dpcpp_linux-64=2025.3 intel-opencl-rt &&
    export ROCM_PATH="$KBUILD_HIP_PREFIX" CMPLR_ROOT="$KBUILD_SYCL_PREFIX"
