// What the front end knows of the C library when it reads source without any system header. No compiler
// sees this file.
#define KBUILD_MARK(text) __attribute__((annotate(text)))
#ifndef KBUILD_SYSTEM_HEADERS
typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t, ssize_t, intptr_t;
typedef __UINTPTR_TYPE__ uintptr_t;
typedef signed char int8_t;
typedef unsigned char uint8_t, uchar;
typedef short int16_t;
typedef unsigned short uint16_t, ushort;
typedef int int32_t;
typedef unsigned int uint32_t, uint;
typedef long int64_t;
typedef unsigned long uint64_t, ulong;
#define NULL 0
#ifdef __cplusplus
namespace std {
using ::size_t, ::ptrdiff_t, ::intptr_t, ::uintptr_t;
using ::int8_t, ::uint8_t, ::int16_t, ::uint16_t, ::int32_t, ::uint32_t, ::int64_t, ::uint64_t;
template <class X, X V> struct integral_constant { static constexpr X value = V; };
template <bool V> using bool_constant = integral_constant<bool, V>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;
template <class A, class B> struct is_same : bool_constant<__is_same(A, B)> {};
template <class A, class B> constexpr bool is_same_v = __is_same(A, B);
template <bool, class A, class B> struct conditional { using type = A; };
template <class A, class B> struct conditional<false, A, B> { using type = B; };
template <bool V, class A, class B> using conditional_t = typename conditional<V, A, B>::type;
template <bool, class A = void> struct enable_if {};
template <class A> struct enable_if<true, A> { using type = A; };
template <bool V, class A = void> using enable_if_t = typename enable_if<V, A>::type;
}
#elif !defined(__OPENCL_C_VERSION__)
#define bool _Bool
#endif
#endif

// The vectors of OpenCL and Metal.
#define KBUILD_VECTOR(X, N) typedef X X##N __attribute__((ext_vector_type(N)));
#define KBUILD_WIDTHS(X) \
  KBUILD_VECTOR(X, 2) KBUILD_VECTOR(X, 3) KBUILD_VECTOR(X, 4) KBUILD_VECTOR(X, 8) KBUILD_VECTOR(X, 16)
#define KBUILD_VECTORS \
  KBUILD_WIDTHS(char) KBUILD_WIDTHS(uchar) KBUILD_WIDTHS(short) KBUILD_WIDTHS(ushort) KBUILD_WIDTHS(int) \
  KBUILD_WIDTHS(uint) KBUILD_WIDTHS(long) KBUILD_WIDTHS(ulong) KBUILD_WIDTHS(half) KBUILD_WIDTHS(float) \
  KBUILD_WIDTHS(double)
