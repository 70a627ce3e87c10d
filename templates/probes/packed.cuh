// Pairs of 16-bit floats in one register. T is f16 or bf16.
template <typename A, typename B> constexpr bool is_same = false;
template <typename A> constexpr bool is_same<A, A> = true;
struct __half;
constexpr bool IS_F16 = is_same<T, __half>;

__device__ unsigned pack(float low, float high) {
  const T pair[2] = {T(low), T(high)};
  unsigned bits;
  memcpy(&bits, pair, sizeof bits);
  return bits;
}
