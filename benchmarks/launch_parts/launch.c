/* Times the exported axpy against cuLaunchKernel on the same entry point, and checks the result.
 * usage: launch CUBIN ENTRY N GROUPS THREADS PARAM...   It prints the two medians in microseconds. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "app.h"

/* Few enough launches that the driver's queue never fills, so the host's cost is what is timed. */
enum { LAUNCHES = 200, ROUNDS = 301, MAX_PARAMS = 8, FIRST_PARAM = 6 };

#define CHECK(call) do { if (call) { fprintf(stderr, "%s failed %s\n", #call, app_last_error()); exit(1); } } while (0)
#define DRIVER(name, ...) int (*name)(__VA_ARGS__) = (int (*)(__VA_ARGS__))dlsym(driver, #name)

static double now_us(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e6 + time.tv_nsec * 1e-3;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *samples) {
  qsort(samples, ROUNDS, sizeof *samples, ascending);
  return samples[ROUNDS / 2];
}

int main(int argc, char **argv) {
  void *const driver = dlopen("libcuda.so.1", RTLD_NOW);
  CHECK(!driver || argc <= FIRST_PARAM || argc > FIRST_PARAM + MAX_PARAMS);
  DRIVER(cuInit, unsigned);
  DRIVER(cuDevicePrimaryCtxRetain, void **, int);
  DRIVER(cuCtxSetCurrent, void *);
  DRIVER(cuCtxSynchronize, void);
  DRIVER(cuMemAlloc_v2, float **, size_t);
  DRIVER(cuMemsetD32_v2, float *, unsigned, size_t);
  DRIVER(cuMemcpyDtoH_v2, float *, float *, size_t);
  DRIVER(cuModuleLoad, void **, const char *);
  DRIVER(cuModuleGetFunction, void **, void *, const char *);
  DRIVER(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);

  int64_t n = atoll(argv[3]);
  const unsigned groups = atoi(argv[4]), threads = atoi(argv[5]), bits_of_one = 0x3F800000;
  float alpha = 1, *x, *y, last;
  void *context, *module, *function, *params[MAX_PARAMS];
  CHECK(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
  CHECK(cuMemAlloc_v2(&x, n * sizeof *x) || cuMemAlloc_v2(&y, n * sizeof *y));
  CHECK(cuMemsetD32_v2(x, bits_of_one, n) || cuMemsetD32_v2(y, 0, n));
  CHECK(cuModuleLoad(&module, argv[1]) || cuModuleGetFunction(&function, module, argv[2]));
  for (int i = FIRST_PARAM; i < argc; ++i) {
    const char name = argv[i][0];
    params[i - FIRST_PARAM] = name == 'x' ? (void *)&x : name == 'y' ? (void *)&y : name == 'n' ? (void *)&n : &alpha;
  }

  double exported[ROUNDS], bare[ROUNDS];
  for (int round = 0; round < ROUNDS; ++round) {
    double start = now_us();
    for (int i = 0; i < LAUNCHES; ++i) CHECK(app_axpy_f32(app_cuda(NULL), alpha, x, y, n));
    exported[round] = (now_us() - start) / LAUNCHES;
    CHECK(cuCtxSynchronize());
    start = now_us();
    for (int i = 0; i < LAUNCHES; ++i) CHECK(cuLaunchKernel(function, groups, 1, 1, threads, 1, 1, 0, NULL, params, NULL));
    bare[round] = (now_us() - start) / LAUNCHES;
    CHECK(cuCtxSynchronize());
  }
  CHECK(strcmp(app_last_variant(), argv[2]) || strcmp(app_last_match(), "exact"));
  CHECK(cuMemcpyDtoH_v2(&last, y + n - 1, sizeof last) || last != 2 * ROUNDS * LAUNCHES);
  printf("%f %f\n", median(exported), median(bare));
  return 0;
}
