// Tensor cores through mma.sync. Each iteration adds 16 products of `scale` and `shift` to every result.
#include "packed.cuh"

#define MMA(shape, type, d, operands, ...)                                                       \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, " \
               operands ", {%0, %1, %2, %3};"                                                    \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : __VA_ARGS__)

__device__ void accumulate(float (&d)[4], unsigned a, unsigned b, float product) {
#if __CUDA_ARCH__ >= 800
  if (IS_F16) MMA("m16n8k16", "f16", d, "{%4, %4, %4, %4}, {%5, %5}", "r"(a), "r"(b));
  else MMA("m16n8k16", "bf16", d, "{%4, %4, %4, %4}, {%5, %5}", "r"(a), "r"(b));
#else
  // Before Ampere there are tensor cores for f16 alone, 8 deep. For bf16 this is what the FMA units give.
  for (int half = 0; half < 2 && IS_F16; ++half) MMA("m16n8k8", "f16", d, "{%4, %4}, {%5}", "r"(a), "r"(b));
  for (int term = 0; term < 64 && !IS_F16; ++term) d[term % 4] += product;
#endif
}

__global__ void kbuild_tensor(int groups, int iterations, float scale, float shift, float *results) {
  const int first = (blockIdx.x * INNER_X + threadIdx.x) * CHAINS * VEC;
  const unsigned a = pack(scale, scale), b = pack(shift, shift);
  float chains[CHAINS][VEC];
#pragma unroll
  for (int i = 0; i < CHAINS * VEC; ++i) chains[i / VEC][i % VEC] = (first + i) % 13;
#pragma unroll 4
  for (int iteration = 0; iteration < iterations; ++iteration) {
#pragma unroll
    for (int chain = 0; chain < CHAINS; ++chain) accumulate(chains[chain], a, b, scale * shift);
  }
#pragma unroll
  for (int i = 0; i < CHAINS * VEC; ++i) results[first + i] = chains[i / VEC][i % VEC];
}
