#ifndef KBUILD_LAUNCHING
#define KBUILD_LAUNCHING
#include <sycl/sycl.hpp>

// The runtime finds kernels by name among all loaded libraries, so each name carries a digest of its library.
#ifndef KBUILD_UNIT
#define KBUILD_UNIT 0
#endif
#define KB_EXPORT __attribute__((visibility("default")))

namespace kb {
struct launch {
  std::size_t grid[3], group[3], shared_bytes;
  const void *parameters;

  // SYCL's last axis is the fastest, which elsewhere is x.
  template <int N> sycl::nd_range<N> range() const {
    sycl::range<N> global, local;
    for (int axis = 0; axis < N; ++axis) {
      global[N - 1 - axis] = grid[axis] * group[axis];
      local[N - 1 - axis] = group[axis];
    }
    return {global, local};
  }
};

struct dynamic_shared {
  sycl::local_accessor<sycl::uint4> memory;
  dynamic_shared(std::size_t bytes, sycl::handler &handler)
      : memory(bytes ? (bytes - 1) / sizeof(sycl::uint4) + 1 : 1, handler) {}
  template <typename T> operator T *() const { return reinterpret_cast<T *>(&memory[0]); }
};

// Runs the commands to their end. The result is null, or what went wrong.
static inline const char *submit(const std::function<void(sycl::handler &)> &commands) {
  static std::string problem;
  try {
    static sycl::queue *const queue = new sycl::queue(sycl::cpu_selector_v, [](sycl::exception_list errors) {
      for (const std::exception_ptr &error : errors) std::rethrow_exception(error);
    });
    // Arguments are plain addresses, which another device would take for its own memory's.
    if (!queue->get_device().has(sycl::aspect::usm_system_allocations)) return "the device cannot reach host memory";
    queue->submit(commands).wait_and_throw();
    return nullptr;
  } catch (const std::exception &error) {
    problem = error.what();
    return problem.c_str();
  }
}
}  // namespace kb
#endif
