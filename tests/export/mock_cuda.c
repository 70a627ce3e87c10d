/* A stand-in for libcuda.so.1 that runs nothing and prints what it is asked to do. The environment describes it. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_CONTEXT = 201, UNSUPPORTED_PTX_VERSION = 222, INVALID_HANDLE = 400 };
typedef struct { unsigned long long id; } context;
typedef struct { unsigned long long context_id; char name[200]; } handle;

static __thread context *current;
static context primary = {1};
static unsigned long long contexts = 1;

static int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

/* What cuCtxCreate does, at an address of the test's choosing. */
void mock_create_context(context *place) {
  place->id = ++contexts;
  current = place;
}

int cuInit(unsigned flags) { return setting("MOCK_INIT", 0); }
int cuDriverGetVersion(int *version) { return *version = setting("MOCK_DRIVER", 12040), 0; }
int cuGetErrorName(int status, const char **name) { return *name = "CUDA_ERROR_MOCK", 0; }
int cuGetErrorString(int status, const char **text) { return *text = "the mock refused", 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = 1u << 30, 0; }
int cuDeviceGetName(char *name, int room, int device) { return snprintf(name, room, "Mock GPU %d", setting("MOCK_MODEL", 1)), 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { return 0; }
int cuDevicePrimaryCtxRetain(context **result, int device) { return *result = &primary, 0; }
int cuCtxGetCurrent(context **result) { return *result = current, 0; }
int cuCtxSetCurrent(context *chosen) { return current = chosen, 0; }
int cuCtxGetDevice(int *device) { return *device = 0, current ? 0 : INVALID_CONTEXT; }
int cuStreamGetCtx(void *stream, context **result) { return *result = &primary, 0; }
int cuStreamSynchronize(void *stream) { return 0; }
int cuThreadExchangeStreamCaptureMode(int *mode) { return 0; }
int cuFuncGetAttribute(int *value, int attribute, handle *function) { return *value = attribute == 0 ? 1024 : 0, 0; }
int cuFuncSetAttribute(handle *function, int attribute, int value) { return 0; }
int cuMemAlloc_v2(uint64_t *address, size_t bytes) { return *address = 0x5000, printf("allocate %zu\n", bytes), 0; }
int cuMemFree_v2(uint64_t address) { return printf("free\n"), 0; }
int cuMemsetD8Async(uint64_t address, unsigned char value, size_t count, void *stream) { return 1; }
int cuMemsetD16Async(uint64_t address, unsigned short value, size_t count, void *stream) { return 1; }

int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, void *stream) {
  return printf("copy %#lx to %#lx x%zu stream=%lu\n", from, to, bytes, (uintptr_t)stream), 0;
}

int cuModuleGetGlobal_v2(uint64_t *address, size_t *bytes, handle *module, const char *name) {
  return *address = 0xc000, *bytes = 16, printf("find %s\n", name), 0;
}

int cuMemsetD32Async(uint64_t address, unsigned value, size_t count, void *stream) {
  return printf("fill %#lx %d x%zu stream=%lu\n", address, (int)value, count, (uintptr_t)stream), 0;
}

int cuMemsetD2D32Async(uint64_t address, size_t pitch, unsigned value, size_t width, size_t height, void *stream) {
  return cuMemsetD32Async(address, value, height, stream);
}

int cuCtxGetId(context *asked, unsigned long long *id) {
  if (!asked && !current) return INVALID_CONTEXT;
  return *id = (asked ? asked : current)->id, 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  const int capability = setting("MOCK_CAPABILITY", 90);
  const int values[128] = {[2] = 1024, 1024, 64, setting("MOCK_GRID", INT32_MAX), 65535, 65535, [16] = setting("MOCK_SMS", 100),
                           [75] = capability / 10, capability % 10, [97] = 99 << 10};
  return *value = values[attribute], 0;
}

int cuModuleLoadData(handle **module, const char *image) {
  const char *const label = memcmp(image, "\177ELF", 4) ? strstr(image, ".version ") : NULL;
  if (label && atof(label + strlen(".version ")) * 10 > setting("MOCK_PTX", 82) + 0.5) return UNSUPPORTED_PTX_VERSION;
  if (!label && setting("MOCK_CUBIN", 0)) return setting("MOCK_CUBIN", 0);
  *module = calloc(1, sizeof **module);
  (*module)->context_id = current->id;
  return printf("load %s context=%llu\n", label ? "ptx" : "cubin", current->id), 0;
}

int cuModuleGetFunction(handle **function, handle *module, const char *name) {
  *function = calloc(1, sizeof **function);
  (*function)->context_id = module->context_id;
  return snprintf((*function)->name, sizeof module->name, "%s", name), 0;
}

/* Python looks this up when it prepares a call. The tests only let it choose. */
int cuLaunchKernelEx(const void *config, handle *function, void **params, void **extra) { return 1; }

/* MOCK_PARAMS has one digit for each parameter to print: its size in bytes. */
int cuLaunchKernel(handle *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void *stream, void **params, void **extra) {
  char words[1000] = "";
  if (function->context_id != current->id || setting("MOCK_LAUNCH", 0)) return INVALID_HANDLE;
  for (const char *size = getenv("MOCK_PARAMS"); size && *size; ++size) {
    unsigned long long word = 0;
    memcpy(&word, *params++, *size - '0');
    sprintf(words + strlen(words), " %llx", word);
  }
  return printf("launch %s %u,%u,%u %u,%u,%u stream=%lu%s\n", function->name, gx, gy, gz, bx, by, bz, (uintptr_t)stream, words), 0;
}
