#ifndef KBUILD_ARGUMENTS
#define KBUILD_ARGUMENTS
// An argument converts only to a parameter that can hold it, so a mistake in `args` fails the build.
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
struct hip_bfloat16;
namespace kbuild {
enum class kind { other, integer, real, bf16, e4m3, e5m2 };
template <kind K, int B> struct traits_are {
  static constexpr kind is = K;
  static constexpr int bytes = B;
};
template <class X> struct traits : traits_are<__is_enum(X) ? kind::integer : kind::other, sizeof(int)> {};
template <class X> struct traits<const X> : traits<X> {};
template <class X> struct traits<volatile X> : traits<X> {};
template <class X> struct traits<const volatile X> : traits<X> {};
#define KBUILD_INTEGER(X) template <> struct traits<X> : traits_are<kind::integer, sizeof(X)> {};
#define KBUILD_INTEGERS(X) KBUILD_INTEGER(signed X) KBUILD_INTEGER(unsigned X)
KBUILD_INTEGER(bool) KBUILD_INTEGER(char) KBUILD_INTEGERS(char) KBUILD_INTEGERS(short)
KBUILD_INTEGERS(int) KBUILD_INTEGERS(long) KBUILD_INTEGERS(long long)
template <> struct traits<__nv_bfloat16> : traits_are<kind::bf16, 2> {};
template <> struct traits<hip_bfloat16> : traits_are<kind::bf16, 2> {};
template <> struct traits<__nv_fp8_e4m3> : traits_are<kind::e4m3, 1> {};
template <> struct traits<__nv_fp8_e5m2> : traits_are<kind::e5m2, 1> {};
template <> struct traits<__half> : traits_are<kind::real, 2> {};
template <> struct traits<float> : traits_are<kind::real, 4> {};
template <> struct traits<double> : traits_are<kind::real, 8> {};

// An array becomes a pointer to its own kind of element, or to void, plain char, a vector or a struct.
// CUDA's own functions take an 8-bit float as a byte.
template <class P> constexpr bool is_char = false;
template <> constexpr bool is_char<char> = true;
template <> constexpr bool is_char<const char> = true;
template <class E, class P> constexpr bool points_to = traits<P>::is == kind::other || is_char<P> ||
    (traits<P>::bytes == traits<E>::bytes &&
     (traits<P>::is == traits<E>::is || (traits<P>::is == kind::integer && traits<E>::bytes == 1)));
// An integer becomes a bool or an integer that is no narrower, and a float any float.
template <class E, class P> constexpr bool fits = traits<E>::is == kind::integer
    ? traits<P>::is == kind::integer && traits<P>::bytes >= traits<E>::bytes
    : traits<P>::is != kind::other && traits<P>::is != kind::integer;
template <class E> constexpr bool fits<E, bool> = traits<E>::is == kind::integer;

template <bool> struct when {};
template <> struct when<true> { typedef int type; };
template <class E> struct array {
  E *data;
  template <class P, typename when<points_to<E, P>>::type = 0>
  __device__ operator P *() const { return reinterpret_cast<P *>(data); }
};
template <class E> struct scalar {
  E value;
  template <class P, typename when<fits<E, P>>::type = 0>
  __device__ operator P() const { return static_cast<P>(value); }
};
// A kernel cannot be called by its name, but nvcc inlines it where its address is known.
template <class F> __device__ F *pointer_to(F *function) { return function; }
}  // namespace kbuild
#endif
