/* A stand-in for HIP's runtime, with two GPUs. AMD's own header gives its signatures, records and constants.
 *
 * It refuses a stream, an address or a function that is not its own, or is of another device. It packs a launch's
 * parameters as the code object's metadata says, and runs the kernel's source on the CPU. $HIP_STAND_IN is a
 * folder that holds both: a text file for each entry point, and emulated.so.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition, error) if (!(condition)) return fprintf(stderr, "%s: not %s\n", __func__, #condition), error
#define ON_STREAM(stream) REQUIRE(!stream || owns(STREAM, stream, 0), hipErrorInvalidHandle)
#define IN_MEMORY(address, bytes) REQUIRE(owns(MEMORY, address, bytes), hipErrorInvalidValue)

enum { DEVICES = 2, UNITS = 304, MEMORY_BYTES = 1 << 30, MAX_PARAMS = 64, MAX_THINGS = 4096 };
typedef enum { FREED, MEMORY, STREAM, MODULE, FUNCTION, EVENT } kind;
struct ihipStream_t { int launches; };
struct ihipEvent_t { int launches; };
struct ihipModule_t { const char *image; size_t bytes; };
struct ihipModuleSymbol_t {
  int max_threads, shared_bytes, registers, count, offsets[MAX_PARAMS], sizes[MAX_PARAMS];
  int (*run)(const void *parameters, const unsigned *shape);
};

static struct { kind kind; int device; char *start; size_t bytes; } things[MAX_THINGS];
static int count, launches, is_capturing;
static __thread int current;
static __thread hipStreamCaptureMode capture_mode = hipStreamCaptureModeGlobal;

static void *make(kind kind, size_t bytes) {
  if (count == MAX_THINGS) abort();
  things[count].kind = kind, things[count].device = current, things[count].bytes = bytes;
  return things[count++].start = memset(aligned_alloc(256, bytes / 256 * 256 + 256), kind == MEMORY ? 0xA5 : 0, bytes);
}

static int owns(kind kind, const void *start, size_t bytes) {
  for (int i = 0; i < count; ++i)
    if (things[i].kind == kind && things[i].device == current && (char *)start >= things[i].start &&
        (char *)start + bytes <= things[i].start + things[i].bytes)
      return 1;
  return 0;
}

static hipError_t release(kind kind, void *start) {
  for (int i = 0; i < count; ++i)
    if (things[i].kind == kind && things[i].start == start) return things[i].kind = FREED, hipSuccess;
  return hipErrorInvalidValue;
}

int stand_in_launches(hipStream_t stream) { return stream ? stream->launches : launches; }
int stand_in_held(void) {
  int held = 0;
  for (int i = 0; i < count; ++i) held += things[i].kind == MEMORY || things[i].kind == EVENT;
  return held;
}

hipError_t hipDrvGetErrorName(hipError_t error, const char **name) {
  *name = error == hipErrorOutOfMemory ? "hipErrorOutOfMemory" : error == hipErrorInvalidHandle ? "hipErrorInvalidHandle" : "hipError";
  return hipSuccess;
}
hipError_t hipDrvGetErrorString(hipError_t error, const char **text) { return *text = "the stand-in refused", hipSuccess; }
hipError_t hipRuntimeGetVersion(int *version) { return *version = HIP_VERSION, hipSuccess; }
hipError_t hipGetDeviceCount(int *devices) { return *devices = DEVICES, hipSuccess; }
hipError_t hipGetDevice(int *device) { return *device = current, hipSuccess; }
hipError_t hipSetDevice(int device) {
  REQUIRE(device >= 0 && device < DEVICES, hipErrorInvalidDevice);
  return current = device, hipSuccess;
}

/* Fields that kbuild should not read hold a pattern that no limit has. */
hipError_t hipGetDeviceProperties(hipDeviceProp_t *it, int device) {
  memset(it, 0xEE, sizeof *it);
  snprintf(it->name, sizeof it->name, "Stand-in %d", device);
  strcpy(it->gcnArchName, "gfx942:sramecc+:xnack-");
  it->totalGlobalMem = 192ull << 30, it->sharedMemPerBlock = 65536, it->multiProcessorCount = UNITS, it->l2CacheSize = 4 << 20;
  memcpy(it->maxThreadsDim, (int[]){1024, 1023, 1022}, sizeof it->maxThreadsDim);
  memcpy(it->maxGridSize, (int[]){INT32_MAX, 65536, 65535}, sizeof it->maxGridSize);
  return hipSuccess;
}
const size_t stand_in_properties_bytes = sizeof(hipDeviceProp_t);

hipError_t hipStreamCreate(hipStream_t *stream) { return *stream = make(STREAM, sizeof **stream), hipSuccess; }
hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) { return is_capturing = 1, hipSuccess; }
hipError_t hipDeviceSynchronize(void) { return is_capturing ? hipErrorStreamCaptureUnsupported : hipSuccess; }
hipError_t hipStreamSynchronize(hipStream_t stream) {
  ON_STREAM(stream);
  return hipDeviceSynchronize();
}
hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode) {
  const hipStreamCaptureMode before = capture_mode;
  return capture_mode = *mode, *mode = before, hipSuccess;
}

hipError_t hipMallocAsync(void **address, size_t bytes, hipStream_t stream) {
  ON_STREAM(stream);
  return bytes > MEMORY_BYTES ? hipErrorOutOfMemory : (*address = make(MEMORY, bytes), hipSuccess);
}
hipError_t hipFreeAsync(void *address, hipStream_t stream) {
  ON_STREAM(stream);
  return release(MEMORY, address);
}
hipError_t hipMemcpyHtoD(hipDeviceptr_t to, const void *from, size_t bytes) {
  IN_MEMORY(to, bytes);
  return memcpy(to, from, bytes), hipSuccess;
}
hipError_t hipMemcpyDtoH(void *to, hipDeviceptr_t from, size_t bytes) {
  IN_MEMORY(from, bytes);
  return memcpy(to, from, bytes), hipSuccess;
}
hipError_t hipMemcpyDtoDAsync(hipDeviceptr_t to, hipDeviceptr_t from, size_t bytes, hipStream_t stream) {
  ON_STREAM(stream);
  IN_MEMORY(from, bytes);
  return hipMemcpyHtoD(to, from, bytes);
}

static hipError_t set(char *to, const void *value, size_t bytes, size_t count, hipStream_t stream) {
  ON_STREAM(stream);
  IN_MEMORY(to, bytes * count);
  REQUIRE((uintptr_t)to % bytes == 0, hipErrorInvalidValue);
  for (size_t i = 0; i < count; ++i) memcpy(to + i * bytes, value, bytes);
  return hipSuccess;
}
hipError_t hipMemsetD8Async(hipDeviceptr_t to, unsigned char value, size_t count, hipStream_t stream) {
  return set(to, &value, sizeof value, count, stream);
}
hipError_t hipMemsetD16Async(hipDeviceptr_t to, unsigned short value, size_t count, hipStream_t stream) {
  return set(to, &value, sizeof value, count, stream);
}
hipError_t hipMemsetD32Async(hipDeviceptr_t to, int value, size_t count, hipStream_t stream) {
  return set(to, &value, sizeof value, count, stream);
}

/* Each launch takes a millisecond. */
hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) {
  REQUIRE(flags == hipEventDefault, hipErrorInvalidValue);
  return *event = make(EVENT, sizeof **event), hipSuccess;
}
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  ON_STREAM(stream);
  return event->launches = launches, hipSuccess;
}
hipError_t hipEventElapsedTime(float *ms, hipEvent_t start, hipEvent_t stop) { return *ms = stop->launches - start->launches, hipSuccess; }
hipError_t hipEventDestroy(hipEvent_t event) { return release(EVENT, event); }

/* The image is not copied, and is read again later. */
hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
  const Elf64_Ehdr *const header = image;
  REQUIRE(!is_capturing || capture_mode == hipStreamCaptureModeRelaxed, hipErrorStreamCaptureUnsupported);
  REQUIRE(!memcmp(image, ELFMAG, SELFMAG) && header->e_machine == EM_AMDGPU, hipErrorInvalidImage);
  *module = make(MODULE, sizeof **module);
  (*module)->image = image, (*module)->bytes = header->e_shoff;
  return hipSuccess;
}

static int has_symbol(hipModule_t module, const char *name) {
  return owns(MODULE, module, 0) && memmem(module->image, module->bytes, name, strlen(name) + 1);
}

/* The latest variable, which a test may read. */
void *stand_in_variable;
hipError_t hipModuleGetGlobal(hipDeviceptr_t *address, size_t *bytes, hipModule_t module, const char *name) {
  REQUIRE(has_symbol(module, name), hipErrorNotFound);
  return *address = stand_in_variable = make(MEMORY, *bytes = 16), hipSuccess;
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
  char text[4096];
  REQUIRE(has_symbol(module, name), hipErrorNotFound);
  const hipFunction_t it = *function = make(FUNCTION, sizeof **function);
  snprintf(text, sizeof text, "%s/%s", getenv("HIP_STAND_IN"), name);
  FILE *const file = fopen(text, "r");
  REQUIRE(file && fscanf(file, "%d %d %d", &it->max_threads, &it->shared_bytes, &it->registers) == 3, hipErrorNotFound);
  while (fscanf(file, "%d %d", &it->offsets[it->count], &it->sizes[it->count]) == 2) ++it->count;
  fclose(file);
  snprintf(text, sizeof text, "%s/emulated.so", getenv("HIP_STAND_IN"));
  void *const library = dlopen(text, RTLD_NOW);
  snprintf(text, sizeof text, "run_%s", name);
  it->run = dlsym(library, text);
  return hipSuccess;
}

hipError_t hipFuncGetAttribute(int *value, hipFunction_attribute attribute, hipFunction_t function) {
  switch (attribute) {
    case HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return *value = function->max_threads, hipSuccess;
    case HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return *value = function->shared_bytes, hipSuccess;
    case HIP_FUNC_ATTRIBUTE_NUM_REGS: return *value = function->registers, hipSuccess;
    default: return hipErrorInvalidValue;
  }
}

hipError_t hipModuleOccupancyMaxPotentialBlockSize(int *grid, int *group, hipFunction_t function, size_t shared, int limit) {
  REQUIRE(owns(FUNCTION, function, 0) && !shared && !limit, hipErrorInvalidValue);
  return *grid = UNITS, *group = function->max_threads, hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                                 unsigned bz, unsigned shared, hipStream_t stream, void **params, void **extra) {
  uint64_t packed[MAX_PARAMS] = {0};
  ON_STREAM(stream);
  REQUIRE(owns(FUNCTION, function, 0), hipErrorInvalidHandle);
  REQUIRE(params && !extra && gx && gy && gz && bx * by * bz <= function->max_threads, hipErrorInvalidValue);
  for (int i = 0; i < function->count; ++i) memcpy((char *)packed + function->offsets[i], params[i], function->sizes[i]);
  ++*(stream ? &stream->launches : &launches);
  return !function->run || function->run(packed, (unsigned[]){gx, gy, gz, bx, by, bz}) ? hipSuccess : hipErrorLaunchFailure;
}
