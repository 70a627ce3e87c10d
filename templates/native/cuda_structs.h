#ifndef KBUILD_STRUCTS
#define KBUILD_STRUCTS
// A plain struct or vector is initialised member by member, so the compiler lays it out and checks each type.
// Any other, such as one with a constructor, gets its bytes from the fields in C's layout.
namespace kbuild {
template <class... F> struct list {};
template <int N> struct rank : rank<N - 1> {};
template <> struct rank<0> {};
template <class X> __device__ X made();

// Stand-ins that count a struct's members: for a number or a pointer, and for anything.
template <class> struct any_leaf {
  template <class P, typename when<traits<P>::is != kind::other>::type = 0> __device__ operator P() const;
  template <class P> __device__ operator P *() const;
};
struct any_member { template <class P> __device__ operator P() const; };
template <class P, class... F> __device__ auto try_braces(list<F...>, rank<1>) -> decltype((void)P{made<F>()...}, char());
template <class P, class L> __device__ int try_braces(L, rank<0>);
template <class P, class... F> constexpr bool takes = sizeof(try_braces<P>(list<F...>(), rank<1>())) == 1;

template <int Offset, class V> struct field {
  typedef V type;
  V value;
  __device__ int store(char *bytes) const { return memcpy(bytes + Offset, &value, sizeof value), 0; }
};

template <int Bytes, class... F> struct record : F... {
  __device__ record(typename F::type... values) : F{values}... {}

  template <class P, typename when<__is_aggregate(P) && takes<P, any_leaf<F>...>>::type = 0>
  __device__ P as(rank<1>) const {
    static_assert(!takes<P, any_leaf<F>..., any_member>, "the struct has more members than the spec has fields");
    static_assert(takes<P, typename F::type...>, "a member of the struct cannot hold the dtype of its field");
    return P{static_cast<const F &>(*this).value...};
  }
  template <class P> __device__ P as(rank<0>) const {
    static_assert(sizeof(P) - Bytes < alignof(P), "the spec's fields do not have the size of the struct");
    alignas(P) char bytes[sizeof(P)] = {};
    const int stored[] = {static_cast<const F &>(*this).store(bytes)...};
    return *reinterpret_cast<const P *>(bytes);
  }
  template <class P, typename when<__is_class(P) || __is_union(P)>::type = 0>
  __device__ operator P() const { return as<P>(rank<1>()); }
};
}  // namespace kbuild
#endif
