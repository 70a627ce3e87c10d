#include <cstdio>
#include <vector>

#include "app.h"

int main() {
  std::vector<float> x(1000, 2.0f), y(1000, 1.0f);

  // With CUDA in the bundle, pass app_cuda(stream) and device pointers.
  if (app_axpy_f32(app_cpu(), 3.0f, x.data(), y.data(), x.size()) != APP_OK) {
    std::fprintf(stderr, "%s\n", app_last_error());
    return 1;
  }
  std::printf("y[999] = %g, by %s (%s)\n", y[999], app_last_variant(), app_last_match());
}
