// What the front end knows of CUDA and HIP. With KBUILD_LAUNCHES a kernel can be launched, and else called.
#ifdef KBUILD_SYSTEM_HEADERS
// The host's half alone: clang takes the device's maths functions for clashes with the C library's.
#undef __CUDACC__
#include <cuda_runtime.h>
#include <device_launch_parameters.h>
#define __CUDACC__
#undef __device__
#undef __host__
#undef __global__
#undef __shared__
#undef __constant__
#undef __launch_bounds__
#undef __cluster_dims__
#undef __maxnreg__
#undef __grid_constant__
#else
#ifdef __CUDACC__
#define CUDA_VERSION 13000
#define CUDART_VERSION 13000
#endif
#define __managed__
#define __forceinline__ inline
#define __inline_hint__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__ __align__

#define KBUILD_STRUCTS(name, X) \
  struct name##1 { X x; }; \
  struct __align__(2 * sizeof(X)) name##2 { X x, y; }; \
  struct name##3 { X x, y, z; }; \
  struct __align__(sizeof(X) < 4 ? 4 * sizeof(X) : 16) name##4 { X x, y, z, w; };
KBUILD_STRUCTS(char, signed char) KBUILD_STRUCTS(uchar, uchar) KBUILD_STRUCTS(short, short)
KBUILD_STRUCTS(ushort, ushort) KBUILD_STRUCTS(int, int) KBUILD_STRUCTS(uint, uint) KBUILD_STRUCTS(long, long)
KBUILD_STRUCTS(ulong, ulong) KBUILD_STRUCTS(longlong, long long) KBUILD_STRUCTS(ulonglong, unsigned long long)
KBUILD_STRUCTS(float, float) KBUILD_STRUCTS(double, double)
struct dim3 {
  uint x, y, z;
  constexpr dim3(uint x = 1, uint y = 1, uint z = 1) : x(x), y(y), z(z) {}
};
extern const uint3 threadIdx, blockIdx;
extern const dim3 blockDim, gridDim;
constexpr int warpSize = 32;

#define KBUILD_NARROW(name, X) \
  struct name { X bits; name() = default; constexpr name(double); constexpr operator float() const; };
KBUILD_NARROW(__half, short) KBUILD_NARROW(__nv_bfloat16, short) KBUILD_NARROW(hip_bfloat16, short)
KBUILD_NARROW(__nv_fp8_e4m3, char) KBUILD_NARROW(__nv_fp8_e5m2, char)
struct __align__(4) __half2 { __half x, y; };
struct __align__(4) __nv_bfloat162 { __nv_bfloat16 x, y; };
typedef __half half;
typedef __half2 half2;
typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;
typedef hip_bfloat16 __hip_bfloat16;
typedef struct CUstream_st *cudaStream_t, *hipStream_t;
typedef int cudaError_t, hipError_t;
typedef unsigned long long cudaTextureObject_t, cudaSurfaceObject_t, hipTextureObject_t;
#endif

extern "C" int cudaConfigureCall(dim3, dim3, size_t = 0, void * = 0);
#ifdef KBUILD_LAUNCHES
// The warning at each use of a kernel names the instance, even from within other templates.
#define __global__ __attribute__((global, deprecated("kbuild"))) KBUILD_MARK("kernel")
#else
#define __global__ KBUILD_MARK("kernel")
#endif
#define __host__
#define __device__ KBUILD_MARK("device")
#define __constant__ KBUILD_MARK("constant")
#define __shared__ KBUILD_MARK("shared")
#define __launch_bounds__(...) KBUILD_MARK("__launch_bounds__(" #__VA_ARGS__ ")")
#define __cluster_dims__(...) KBUILD_MARK("__cluster_dims__(" #__VA_ARGS__ ")")
#define __maxnreg__(...) KBUILD_MARK("__maxnreg__(" #__VA_ARGS__ ")")
#define __grid_constant__
