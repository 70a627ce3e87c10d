#include "smooth.h"

float taps[TAPS];

void smooth_rows(float *out, const float *image, const float *offsets, Extent extent) {
  for (int y = 0; y < extent.height; ++y)
    for (int x = 0; x < extent.width; ++x) {
      float sum = offsets ? offsets[y] : 0.0f;
      for (int tap = 0; tap < TAPS; ++tap) {
        const int at = x + tap - TAPS / 2;
        if (at >= 0 && at < extent.width) sum += taps[tap] * image[y * extent.pitch + at];
      }
      out[y * extent.pitch + x] = sum;
    }
}
