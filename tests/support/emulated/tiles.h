// The operations on tiles, as NVIDIA's and AMD's manuals describe the instructions. Each takes its form first.
// An asynchronous copy lands only when it is waited for. There are no clusters.
#include <deque>
#include <vector>

#include "hip.h"

namespace tiles {
using emulated::current;
static emulated::barrier teams[2][emulated::MAX_THREADS / 32];
static void meet(unsigned threads) { teams[threads / 64][current / threads].wait(threads); }

static int bytes_of(const char *type) { return type[1] == '8' ? 1 : type[1] == '3' ? 4 : 2; }
static float value_of(const char *type, const void *at) {
  if (type[1] == '3') return __uint_as_float(*(const unsigned *)at & ~0x1fffu);
  if (type[0] == 'b') return __uint_as_float(*(const unsigned short *)at << 16);
  if (type[1] == '1') return *(const _Float16 *)at;
  const int byte = *(const unsigned char *)at, digits = type[5] - '0', bias = digits == 3 ? 7 : 15;
  const int exponent = (byte & 127) >> digits, fraction = byte & ((1 << digits) - 1);
  return (byte & 128 ? -1 : 1) * ldexpf(fraction + (exponent ? 1 << digits : 0), max(exponent, 1) - bias - digits);
}

static unsigned lefts[emulated::MAX_THREADS][4], rights[emulated::MAX_THREADS][2];
static float left_of_warp(const char *type, int row, int k) {
  const int size = bytes_of(type), byte = k * size;
  const unsigned *words = lefts[current / 32 * 32 + row % 8 * 4 + byte % 16 / 4];
  return value_of(type, (const char *)&words[row / 8 + byte / 16 * 2] + byte % 4);
}

#ifdef CDNA
static void multiply(const char *type, int depth, float *sums, const unsigned *left, const unsigned *right) {
  memcpy(lefts[current], left, 8), memcpy(rights[current], right, 8);
  meet(64);
  // The instruction's first operand is `right`, and gives the rows of its result.
  const int wave = current / 64 * 64, lane = current % 64;
  for (int i = 0; i < 4; ++i)
    for (int k = 0; k < depth; ++k)
      sums[i] += value_of(type, (const short *)rights[wave + k / 4 * 16 + lane / 16 * 4 + i] + k % 4) *
                 value_of(type, (const short *)lefts[wave + k / 4 * 16 + lane % 16] + k % 4);
  meet(64);
}
#else
static void multiply(const char *type, int depth, float *sums, const unsigned *left, const unsigned *right) {
  memcpy(lefts[current], left, 16), memcpy(rights[current], right, 8);
  meet(32);
  const int lane = current % 32, size = bytes_of(type);
  for (int i = 0; i < 4; ++i)
    for (int k = 0; k < depth; ++k) {
      const unsigned *words = rights[current - lane + (lane % 4 * 2 + i % 2) * 4 + k * size % 16 / 4];
      const float b = value_of(type, (const char *)&words[k * size / 16] + k * size % 4);
      sums[i] += left_of_warp(type, lane / 4 + i / 2 * 8, k) * b;
    }
  meet(32);
}
#endif

static void load_fragments(int transposes, unsigned *words, const void *line) {
  static const unsigned short *lines[emulated::MAX_THREADS];
  lines[current] = (const unsigned short *)line;
  meet(32);
  for (int square = 0, lane = current % 32; square < 4; ++square) {
    const unsigned short **own = lines + current - lane + 8 * square;
    const int pair = lane % 4 * 2, row = lane / 4;
    words[square] = transposes ? own[pair][row] | own[pair + 1][row] << 16 : own[row][pair] | own[row][pair + 1] << 16;
  }
  meet(32);
}

static char *swizzled(const void *plain) { return (char *)((size_t)plain ^ ((size_t)plain >> 3 & 0x70)); }
static float from_tile(const char *type, const char *corner, int panel_bytes, int across, int k) {
  const int size = bytes_of(type);
  const int offset = panel_bytes ? across / 64 * panel_bytes + k * 128 + across % 64 * size : across * 128 + k * size;
  return value_of(type, swizzled(corner + offset));
}

static void multiply_shared(const char *type, int columns, int depth, int left_panel, int right_panel, float *sums,
                            const void *left, const void *right, int left_bytes, int right_bytes, bool adds) {
  if (left_panel < 0) memcpy(lefts[current], left, 16), meet(32);
  for (int half = 0, lane = current % 32; half < 2; ++half) {
    const int row = lane / 4 + half * 8, top = current / 32 % 4 * 16;
    float a[32];
    for (int k = 0; k < depth; ++k)
      a[k] = left_panel < 0 ? left_of_warp(type, row, k) : from_tile(type, (const char *)left + left_bytes, left_panel, top + row, k);
    for (int i = 0; i < columns / 4; ++i) {
      float &sum = sums[i / 2 * 4 + half * 2 + i % 2];
      if (!adds) sum = 0;
      for (int k = 0; k < depth; ++k)
        sum += a[k] * from_tile(type, (const char *)right + right_bytes, right_panel, i / 2 * 8 + lane % 4 * 2 + i % 2, k);
    }
  }
  if (left_panel < 0) meet(32);
}

struct piece { void *to; const void *from; };
static std::vector<piece> started[emulated::MAX_THREADS];
static std::deque<std::vector<piece>> batches[emulated::MAX_THREADS];
static void copy(void *to, const void *from, bool is_inside) {
  if (((size_t)to | (is_inside ? (size_t)from : 0)) % 16) __builtin_trap();
  memset(to, 0xff, 16);
  started[current].push_back({to, is_inside ? from : nullptr});
}
static void commit_copies() { batches[current].push_back(started[current]), started[current].clear(); }
static void wait_copies(size_t most) {
  for (; batches[current].size() > most; batches[current].pop_front())
    for (const piece &one : batches[current].front()) one.from ? memcpy(one.to, one.from, 16) : memset(one.to, 0, 16);
}

struct map { char *array; int size, lines, width, height, pitch; };
static void map_input(int size, int lines, void *to, unsigned *, const void *array, int width, int height, int pitch) {
  if ((size_t)array % 16 || pitch * size % 16 || pitch < 0 || lines > 256) __builtin_trap();
  *(map *)to = {(char *)array, size, lines, max(width, 1), max(height, 1), pitch};
}
#define map_output map_input
static int move_box(const map &it, const void *tile, int left, int top, int piece, bool loads) {
  if ((size_t)tile % 1024 || left * it.size % 16) __builtin_trap();
  for (int line = 0; line < it.lines; ++line)
    for (int place = 0; place < 128 / it.size; ++place) {
      char *near = swizzled((const char *)tile + line * 128 + place * it.size);
      char *far = it.array + piece * 16ll + ((top + line) * (long long)it.pitch + left + place) * it.size;
      const bool is_inside = piece >= 0 && unsigned(top + line) < it.height && unsigned(left + place) < it.width;
      if (is_inside) loads ? memcpy(near, far, it.size) : memcpy(far, near, it.size);
      else if (loads) memset(near, 0, it.size);
    }
  return it.lines * 128;
}

struct gate { int bytes; short waiting; unsigned char arrivals, phase; };
static void change(void *at, int arrivals, int bytes) {
  gate &it = *(gate *)at;
  it.waiting -= arrivals, it.bytes += bytes, ++emulated::progress;
  if (!it.waiting && !it.bytes) it.waiting = it.arrivals, it.phase ^= 1;
}
static void start_gate(void *at, int arrivals) { *(gate *)at = {0, (short)arrivals, (unsigned char)arrivals, 0}; }
static void arrive(int, void *at, int) { change(at, 1, 0); }
static void expect(void *at, int bytes) { change(at, 1, bytes); }
static void pass_gate(const void *at, int phase) {
  while (((const volatile gate *)at)->phase == phase) swapcontext(&emulated::fibers[current], &emulated::scheduler);
}
static void bulk_load(int, void *to, void *at, const void *it, int left, int top, int piece) {
  change(at, 0, -move_box(*(const map *)it, to, left, top, piece, true));
}
static void bulk_store(const void *from, const void *it, int left, int top, int piece) {
  move_box(*(const map *)it, from, left, top, piece, false);
}

static void subgroup_barrier() { meet(32); }
static void wait_multiplies(int) { meet(32); }
template <class... Any> static void nothing(Any...) {}
#define begin_multiplies nothing
#define commit_multiplies nothing
#define pin nothing
#define publish nothing
#define acquire_map nothing
#define wait_bulk_stores nothing
#define set_registers nothing
#define expect_groups nothing
}  // namespace tiles
