// Runs a GPU's groups on the CPU. Each thread is a fiber that runs until it waits at a barrier.
#include <ucontext.h>

namespace emulated {
struct uint3 { unsigned x, y, z; };
static uint3 thread, group, threads, groups;
static unsigned current;

constexpr unsigned MAX_THREADS = 1024, STACK_BYTES = 64 << 10;
static ucontext_t scheduler, fibers[MAX_THREADS];
static char stacks[MAX_THREADS][STACK_BYTES];
static bool finished[MAX_THREADS];
static unsigned long progress;

struct barrier {
  unsigned arrived, round;
  void wait(unsigned count) {
    const unsigned mine = round;
    ++progress;
    if (++arrived == count) arrived = 0, ++round;
    while (round == mine) swapcontext(&fibers[current], &scheduler);
  }
};
static barrier whole_group, waves[MAX_THREADS / 32];
static inline void wait_for_group() { whole_group.wait(threads.x * threads.y * threads.z); }

struct pointer {
  void *address;
  template <class T> operator T *() const { return (T *)address; }
};

static void (*kernel)(const void *);
static const void *parameters;
static void start() { kernel(parameters), finished[current] = true, ++progress; }
static void become(unsigned index) {
  current = index;
  thread = {index % threads.x, index / threads.x % threads.y, index / threads.x / threads.y};
}

// A missing barrier may only show in one order of the threads, so every other group runs backwards.
static bool run_group(bool backwards) {
  const unsigned count = threads.x * threads.y * threads.z;
  for (unsigned turn = 0, left = count; left; ++turn) {
    const unsigned long before = progress;
    for (unsigned step = 0; step < count; ++step) {
      become(backwards ? count - 1 - step : step);
      if (turn == 0) {
        finished[current] = false;
        getcontext(&fibers[current]);
        fibers[current].uc_stack = {stacks[current], 0, STACK_BYTES};
        fibers[current].uc_link = &scheduler;
        makecontext(&fibers[current], start, 0);
      }
      if (finished[current]) continue;
      swapcontext(&scheduler, &fibers[current]);
      left -= finished[current];
    }
    if (progress == before) return false;
  }
  return true;
}

// False if some threads wait at a barrier that the others never reach.
static bool launch(void (*function)(const void *), const void *packed, const uint3 *shape, bool has_barriers) {
  kernel = function, parameters = packed, groups = shape[0], threads = shape[1];
  for (group.z = 0; group.z < groups.z; ++group.z)
    for (group.y = 0; group.y < groups.y; ++group.y)
      for (group.x = 0; group.x < groups.x; ++group.x) {
        if (has_barriers && !run_group(group.x % 2)) return false;
        for (unsigned index = 0; !has_barriers && index < threads.x * threads.y * threads.z; ++index)
          become(index), kernel(parameters);
      }
  return true;
}
}  // namespace emulated
