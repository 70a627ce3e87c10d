#include <cstdio>
#include <vector>

#include "filters.h"

int main() {
  const int height = 4, width = 100;
  const float taps[] = {1, 2, 3, 2, 1};
  std::vector<float> image(height * width, 1.0f), out(image.size());

  // On a GPU, pass filters_cuda(stream) and device pointers.
  if (filters_smooth_rows(filters_cpu(), out.data(), image.data(), nullptr, taps, height, width) != FILTERS_OK) {
    std::fprintf(stderr, "%s\n", filters_last_error());
    return 1;
  }
  std::printf("edge %g, middle %g\n", out[0], out[width / 2]);
}
