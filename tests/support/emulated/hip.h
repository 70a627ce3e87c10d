// What hipRTC has built in, as far as kbuild's tests use it.
#pragma once
#include <math.h>
#include <string.h>

#include "threads.h"

#define __device__
#define __global__
#define __shared__ static
#define __forceinline__ inline
#define __launch_bounds__(...)
#define threadIdx emulated::thread
#define blockIdx emulated::group
#define blockDim emulated::threads
#define gridDim emulated::groups
#define __syncthreads emulated::wait_for_group

template <class T> static T __shfl_xor(T value, int mask) {
  static T lanes[emulated::MAX_THREADS];
  const unsigned lane = emulated::current;
  static emulated::barrier pairs[emulated::MAX_THREADS / 64];
  const auto meet = [&] { mask < 32 ? emulated::waves[lane / 32].wait(32) : pairs[lane / 64].wait(64); };
  lanes[lane] = value;
  meet();
  value = lanes[lane ^ mask];
  meet();
  return value;
}

template <class T> static T min(T a, T b) { return a < b ? a : b; }
template <class T> static T max(T a, T b) { return a > b ? a : b; }
static inline float rsqrtf(float x) { return 1 / sqrtf(x); }
static inline double rsqrt(double x) { return 1 / sqrt(x); }
static inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
static inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

extern "C" int printf(const char *, ...);

// A fiber is never interrupted, so plain updates are atomic.
template <class T> static T atomicAdd(T *place, T value) { T old = *place; *place += value; return old; }
template <class T> static T atomicAnd(T *place, T value) { T old = *place; *place &= value; return old; }
template <class T> static T atomicOr(T *place, T value) { T old = *place; *place |= value; return old; }
template <class T> static T atomicXor(T *place, T value) { T old = *place; *place ^= value; return old; }
template <class T> static T atomicMin(T *place, T value) { T old = *place; *place = min(*place, value); return old; }
template <class T> static T atomicMax(T *place, T value) { T old = *place; *place = max(*place, value); return old; }
template <class T> static T atomicExch(T *place, T value) { T old = *place; *place = value; return old; }
template <class T> static T atomicCAS(T *place, T expected, T value) {
  const T seen = *place;
  if (seen == expected) *place = value;
  return seen;
}
