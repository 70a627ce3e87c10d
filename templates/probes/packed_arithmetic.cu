// arithmetic.okl, on pairs of 16-bit floats.
#include "packed.cuh"

__device__ unsigned multiply_add(unsigned a, unsigned b, unsigned c) {
#if __CUDA_ARCH__ >= 800
  if (!IS_F16) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
  }
#endif
  if (IS_F16) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
  }
  const auto low = [](unsigned bits) { return __uint_as_float(bits << 16); };
  const auto high = [](unsigned bits) { return __uint_as_float(bits & 0xffff0000u); };
  return pack(fmaf(low(a), low(b), low(c)), fmaf(high(a), high(b), high(c)));
}

__global__ void kbuild_arithmetic(int groups, int iterations, float scale, float shift, T *results) {
  constexpr int PAIRS = CHAINS * VEC / 2;
  const int first = (blockIdx.x * INNER_X + threadIdx.x) * 2 * PAIRS;
  const unsigned scales = pack(scale, scale), shifts = pack(shift, shift);
  unsigned pairs[PAIRS];
#pragma unroll
  for (int pair = 0; pair < PAIRS; ++pair) pairs[pair] = pack((first + 2 * pair) % 13, (first + 2 * pair + 1) % 13);
#pragma unroll 16
  for (int iteration = 0; iteration < iterations; ++iteration) {
#pragma unroll
    for (int pair = 0; pair < PAIRS; ++pair) pairs[pair] = multiply_add(pairs[pair], scales, shifts);
  }
#pragma unroll
  for (int pair = 0; pair < PAIRS; ++pair) reinterpret_cast<unsigned *>(results + first)[pair] = pairs[pair];
}
