// What device code uses of the C library's headers. NVRTC has the functions built in, but not these names.
#ifndef KBUILD_LIBC
#define KBUILD_LIBC

// These are the very types that libcu++ declares, so both may be included.
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned int uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
typedef int64_t intptr_t;
typedef uint64_t uintptr_t;

#define INT8_MAX 127
#define INT8_MIN (-INT8_MAX - 1)
#define UINT8_MAX 255
#define INT16_MAX 32767
#define INT16_MIN (-INT16_MAX - 1)
#define UINT16_MAX 65535
#define INT32_MAX 2147483647
#define INT32_MIN (-INT32_MAX - 1)
#define UINT32_MAX 4294967295U
#define INT64_MAX 9223372036854775807LL
#define INT64_MIN (-INT64_MAX - 1)
#define UINT64_MAX 18446744073709551615ULL
#define INT32_C(x) x
#define UINT32_C(x) x##U
#define INT64_C(x) x##LL
#define UINT64_C(x) x##ULL
#define SIZE_MAX UINT64_MAX
#define CHAR_BIT 8
#define SCHAR_MAX INT8_MAX
#define SCHAR_MIN INT8_MIN
#define UCHAR_MAX UINT8_MAX
#define SHRT_MAX INT16_MAX
#define SHRT_MIN INT16_MIN
#define USHRT_MAX UINT16_MAX
#define INT_MAX INT32_MAX
#define INT_MIN INT32_MIN
#define UINT_MAX UINT32_MAX
#define LONG_MAX INT64_MAX
#define LONG_MIN INT64_MIN
#define ULONG_MAX UINT64_MAX
#define LLONG_MAX INT64_MAX
#define LLONG_MIN INT64_MIN
#define ULLONG_MAX UINT64_MAX
#define FLT_MAX 0x1.fffffep127f
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_MIN 0x1p-1022
#define DBL_EPSILON 0x1p-52
#define INFINITY (1.0f / 0.0f)
#define NAN (0.0f / 0.0f)
#define HUGE_VALF (1.0f / 0.0f)
#define HUGE_VAL (1.0 / 0.0)
#define M_E 2.718281828459045
#define M_LOG2E 1.4426950408889634
#define M_LOG10E 0.4342944819032518
#define M_LN2 0.6931471805599453
#define M_LN10 2.302585092994046
#define M_PI 3.141592653589793
#define M_PI_2 1.5707963267948966
#define M_PI_4 0.7853981633974483
#define M_1_PI 0.3183098861837907
#define M_2_PI 0.6366197723675814
#define M_2_SQRTPI 1.1283791670955126
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476

namespace std {
using ::int8_t; using ::uint8_t; using ::int16_t; using ::uint16_t; using ::int32_t; using ::uint32_t;
using ::int64_t; using ::uint64_t; using ::intptr_t; using ::uintptr_t;
using ::size_t; using ::ptrdiff_t; using ::abs; using ::isfinite; using ::isinf; using ::isnan;
using ::signbit; using ::memcpy; using ::memset; using ::printf;
#define KBUILD_MATHS(name) using ::name; using ::name##f;
KBUILD_MATHS(acos) KBUILD_MATHS(acosh) KBUILD_MATHS(asin) KBUILD_MATHS(asinh) KBUILD_MATHS(atan)
KBUILD_MATHS(atan2) KBUILD_MATHS(atanh) KBUILD_MATHS(cbrt) KBUILD_MATHS(ceil) KBUILD_MATHS(copysign)
KBUILD_MATHS(cos) KBUILD_MATHS(cosh) KBUILD_MATHS(erf) KBUILD_MATHS(erfc) KBUILD_MATHS(exp) KBUILD_MATHS(exp2)
KBUILD_MATHS(expm1) KBUILD_MATHS(fabs) KBUILD_MATHS(fdim) KBUILD_MATHS(floor) KBUILD_MATHS(fma)
KBUILD_MATHS(fmax) KBUILD_MATHS(fmin) KBUILD_MATHS(fmod) KBUILD_MATHS(frexp) KBUILD_MATHS(hypot)
KBUILD_MATHS(ldexp) KBUILD_MATHS(lgamma) KBUILD_MATHS(llrint) KBUILD_MATHS(llround) KBUILD_MATHS(log)
KBUILD_MATHS(log10) KBUILD_MATHS(log1p) KBUILD_MATHS(log2) KBUILD_MATHS(lrint) KBUILD_MATHS(lround)
KBUILD_MATHS(modf) KBUILD_MATHS(nearbyint) KBUILD_MATHS(nextafter) KBUILD_MATHS(pow) KBUILD_MATHS(remainder)
KBUILD_MATHS(rint) KBUILD_MATHS(round) KBUILD_MATHS(scalbn) KBUILD_MATHS(sin) KBUILD_MATHS(sinh)
KBUILD_MATHS(sqrt) KBUILD_MATHS(tan) KBUILD_MATHS(tanh) KBUILD_MATHS(tgamma) KBUILD_MATHS(trunc)
}  // namespace std
#endif
