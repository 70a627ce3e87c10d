/* macOS's sysctlbyname, as a Mac with an Intel processor that has AVX2 answers it. */
#include <stdint.h>
#include <string.h>

int sysctlbyname(const char *name, void *value, size_t *bytes, void *new_value, size_t new_bytes) {
  static const char brand[] = "Intel(R) Core(TM)  i7-9750H";
  static const int32_t yes = 1, no = 0;
  static const int64_t cache_bytes = 12 << 20;
  const void *answer;
  size_t size = sizeof yes;
  if (!strcmp(name, "machdep.cpu.brand_string")) answer = brand, size = sizeof brand;
  else if (!strcmp(name, "hw.l3cachesize")) answer = &cache_bytes, size = sizeof cache_bytes;
  else if (!strcmp(name, "hw.optional.avx512f")) answer = &no;
  else if (strstr("hw.optional.sse4_2 hw.optional.avx2_0 hw.optional.bmi1 hw.optional.bmi2 hw.optional.f16c hw.optional.fma", name)) answer = &yes;
  else return -1;
  if (size > *bytes || new_value || new_bytes) return -1;
  memcpy(value, answer, *bytes = size);
  return 0;
}
