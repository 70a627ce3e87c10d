#include "smooth.h"

__constant__ float taps[TAPS];

__global__ void smooth_rows(float *out, const float *image, const float *offsets, Extent extent) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y;
  if (x >= extent.width) return;
  float sum = offsets ? offsets[y] : 0.0f;
  for (int tap = 0; tap < TAPS; ++tap) {
    const int at = x + tap - TAPS / 2;
    if (at >= 0 && at < extent.width) sum += taps[tap] * image[y * extent.pitch + at];
  }
  out[y * extent.pitch + x] = sum;
}
