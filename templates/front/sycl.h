// What the front end knows of SYCL.
#define SYCL_EXTERNAL
namespace sycl {
typedef _Float16 half;
template <class X, int N> struct alignas(sizeof(X) * (N + (N == 3))) vec { X lanes[N]; };
#define KBUILD_LANES(X) typedef vec<X, 2> X##2; typedef vec<X, 3> X##3; typedef vec<X, 4> X##4;
KBUILD_LANES(half) KBUILD_LANES(float) KBUILD_LANES(double) KBUILD_LANES(int) KBUILD_LANES(uint)
template <int = 1> struct group {};
template <int N = 1> struct nd_item { group<N> get_group() const; };
namespace ext::oneapi {
struct bfloat16 { short bits; };
template <class X, class... A> X *group_local_memory(A...);
template <class X, class... A> X *group_local_memory_for_overwrite(A...);
}
}
