/* ---- Numbers: 64-bit integers that may not overflow, and doubles ---- */

/* Wide enough for every i64 and every u64 that a caller may pass. */
__extension__ typedef __int128 kb_wide;
/* Where an expression finds its names, and says why it had no value. */
typedef struct {
  const kb_value *values;
  const char *fault;
} kb_scope;

KB_INLINE kb_value kb_int(int64_t whole) {
  const kb_value value = {whole, KB_WHOLE};
  return value;
}
KB_INLINE kb_value kb_unsigned(uint64_t whole) {
  const kb_value value = {(int64_t)whole, whole > INT64_MAX ? KB_LARGE : KB_WHOLE};
  return value;
}
KB_INLINE kb_value kb_real(double real) {
  kb_value value = {0, KB_REAL};
  memcpy(&value.bits, &real, sizeof real);
  return value;
}

KB_INLINE int kb_is_real(kb_value a) { return a.kind == KB_REAL; }
KB_INLINE int kb_any_real(kb_value a, kb_value b) { return kb_is_real(a) || kb_is_real(b); }
KB_INLINE kb_wide kb_whole(kb_value a) { return a.kind == KB_LARGE ? (kb_wide)(uint64_t)a.bits : (kb_wide)a.bits; }
KB_INLINE int kb_fits(kb_wide whole) { return whole == (int64_t)whole; }

KB_INLINE double kb_double(kb_value a) {
  double real;
  memcpy(&real, &a.bits, sizeof real);
  return kb_is_real(a) ? real : a.kind == KB_LARGE ? (double)(uint64_t)a.bits : (double)a.bits;
}

KB_INLINE int kb_true(kb_value a) { return kb_is_real(a) ? kb_double(a) != 0 : a.bits != 0; }

KB_INLINE kb_value kb_fault(kb_scope *scope, const char *why) {
  if (!scope->fault) scope->fault = why;
  return kb_int(0);
}

KB_INLINE kb_value kb_overflow(kb_scope *scope) { return kb_fault(scope, "does not fit in 64 bits"); }
KB_INLINE kb_value kb_by_zero(kb_scope *scope) { return kb_fault(scope, "divides by zero"); }
KB_INLINE kb_value kb_not_whole(kb_scope *scope) { return kb_fault(scope, "needs whole numbers"); }

KB_INLINE kb_value kb_checked(kb_scope *scope, kb_wide whole) {
  return kb_fits(whole) ? kb_int((int64_t)whole) : kb_overflow(scope);
}

KB_INLINE kb_value kb_result(kb_scope *scope, kb_value a) { return a.kind == KB_LARGE ? kb_overflow(scope) : a; }

/* Below, at or above 0, or NaN where the two have no order. A long double holds every 64-bit integer. */
KB_INLINE double kb_compare(kb_value a, kb_value b) {
  if (kb_any_real(a, b)) {
    const long double x = kb_is_real(a) ? kb_double(a) : (long double)kb_whole(a);
    const long double y = kb_is_real(b) ? kb_double(b) : (long double)kb_whole(b);
    return x < y ? -1 : x > y ? 1 : x == y ? 0 : NAN;
  }
  return kb_whole(a) < kb_whole(b) ? -1 : kb_whole(a) > kb_whole(b);
}

KB_INLINE kb_value kb_multiply(kb_scope *scope, kb_value a, kb_value b) {
  if (kb_any_real(a, b)) {
    /* Stored, so that a compiler cannot fuse it with an addition and round once less than Python does. */
    const volatile double product = kb_double(a) * kb_double(b);
    return kb_real(product);
  }
  return a.kind == KB_WHOLE || b.kind == KB_WHOLE ? kb_checked(scope, kb_whole(a) * kb_whole(b)) : kb_overflow(scope);
}

/* Dividing 128 bits is a slow library call, which sizes never need. */
KB_INLINE kb_wide kb_quotient(kb_wide a, kb_wide b) {
  return a >= 0 && b > 0 ? (kb_wide)((uint64_t)a / (uint64_t)b) : a / b;
}

KB_INLINE kb_value kb_ceil_div(kb_scope *scope, kb_value a, kb_value b) {
  const kb_wide x = kb_whole(a), y = kb_whole(b);
  kb_wide quotient;
  if (!kb_true(b)) return kb_by_zero(scope);
  if (kb_any_real(a, b)) return kb_real(ceil(kb_double(a) / kb_double(b)));
  quotient = kb_quotient(x, y);
  return kb_checked(scope, quotient + (quotient * y != x && (x < 0) == (y < 0)));
}

static kb_value kb_power(kb_scope *scope, kb_value a, kb_value b) {
  const kb_wide base = kb_whole(a), exponent = kb_whole(b);
  kb_value power = kb_int(1);
  int turns;
  if (kb_any_real(a, b)) return kb_real(pow(kb_double(a), kb_double(b)));
  if (exponent < 0) return kb_fault(scope, "raises a whole number to a negative power");
  if (exponent >= 64 && (base > 1 || base < -1)) return kb_overflow(scope);
  /* Only -1, 0 and 1 get here with a large exponent, of which just the parity matters. */
  for (turns = (int)(exponent < 64 ? exponent : 2 + exponent % 2); turns > 0; --turns)
    power = kb_multiply(scope, power, a);
  return power;
}

static kb_value kb_saturate(kb_scope *scope, kb_value a, kb_value low, kb_value high) {
  if (isnan(kb_double(a))) return kb_int(0);
  a = kb_compare(a, low) < 0 ? low : kb_compare(a, high) > 0 ? high : a;
  if (!kb_is_real(a)) return kb_result(scope, a);
  return fabs(kb_double(a)) <= 0x1p63 ? kb_checked(scope, (kb_wide)kb_double(a)) : kb_overflow(scope);
}

/* The exponent of a narrow float's last place at a finite number. */
static int kb_last_place(const kb_dtype *dtype, double real) {
  return (real != 0 && ilogb(real) > dtype->min_exponent ? ilogb(real) : dtype->min_exponent) - dtype->mantissa_bits;
}

/* To the nearest, with ties to even. */
KB_INLINE double kb_round(const kb_dtype *dtype, double real) {
  if (!dtype->mantissa_bits) return dtype->bytes == sizeof(float) ? (double)(float)real : real;
  if (isfinite(real)) {
    const int place = kb_last_place(dtype, real);
    real = ldexp(rint(ldexp(real, -place)), place);
  }
  return fabs(real) > dtype->largest ? copysign(dtype->beyond, real) : real;
}

static uint64_t kb_narrow_magnitude(const kb_dtype *dtype, double rounded) {
  const int bits = dtype->mantissa_bits;
  int place;
  if (!isfinite(rounded)) return (uint64_t)(isnan(rounded) ? dtype->nan : dtype->overflow);
  place = kb_last_place(dtype, rounded);
  return ((uint64_t)(place + bits - dtype->min_exponent) << bits) + (uint64_t)ldexp(fabs(rounded), -place);
}

KB_INLINE uint64_t kb_float_bits(const kb_dtype *dtype, double real) {
  const union {
    double real;
    uint64_t bits;
  } wide = {kb_round(dtype, real)};
  const union {
    float real;
    uint32_t bits;
  } single = {(float)wide.real};
  if (!dtype->mantissa_bits) return dtype->bytes == sizeof(float) ? single.bits : wide.bits;
  return wide.bits >> 63 << (8 * dtype->bytes - 1) | kb_narrow_magnitude(dtype, wide.real);
}

KB_INLINE kb_wide kb_wrap(const kb_dtype *dtype, kb_wide whole) {
  const int spare = dtype->kind == 'b' ? 63 : 64 - 8 * dtype->bytes;
  const uint64_t high = (uint64_t)whole << spare;
  return dtype->kind != 's' ? (kb_wide)(high >> spare) : (kb_wide)((int64_t)high >> spare);
}

static kb_value kb_cast(kb_scope *scope, const kb_dtype *dtype, kb_value a) {
  if (dtype->kind == 'f') return kb_real(kb_round(dtype, kb_double(a)));
  if (dtype->kind == 'b') return kb_int(kb_true(a));
  if (!isfinite(kb_double(a))) return kb_overflow(scope);
  return kb_checked(scope, kb_wrap(dtype, kb_is_real(a) ? (kb_wide)fmod(kb_double(a), 0x1p64) : kb_whole(a)));
}

/* Towards zero. */
KB_INLINE int64_t kb_truncated(kb_scope *scope, kb_value a) {
  if (kb_is_real(a)) return fabs(kb_double(a)) < 0x1p63 ? (int64_t)kb_double(a) : kb_overflow(scope).bits;
  return kb_result(scope, a).bits;
}
