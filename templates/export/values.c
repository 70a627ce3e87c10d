/* ---- Expressions: 64-bit integers that may not overflow, and doubles ---- */

KB_INLINE kb_value kb_int(kb_wide whole) { const kb_value value = {whole, 0, 0}; return value; }
KB_INLINE kb_value kb_real(double real) { const kb_value value = {0, real, 1}; return value; }
KB_INLINE int kb_fits(kb_wide whole) { return whole == (int64_t)whole; }
KB_INLINE int kb_true(kb_value a) { return a.is_real ? a.real != 0 : a.whole != 0; }
KB_INLINE int kb_any_real(kb_value a, kb_value b) { return a.is_real || b.is_real; }

KB_INLINE double kb_double(kb_value a) {
  return a.is_real ? a.real : kb_fits(a.whole) ? (double)(int64_t)a.whole : (double)a.whole;
}

KB_INLINE kb_value kb_fault(kb_run *run, const char *why) {
  if (!run->fault) run->fault = why;
  return kb_int(0);
}

KB_INLINE kb_value kb_overflow(kb_run *run) { return kb_fault(run, "does not fit in 64 bits"); }
KB_INLINE kb_value kb_by_zero(kb_run *run) { return kb_fault(run, "divides by zero"); }
KB_INLINE kb_value kb_not_whole(kb_run *run) { return kb_fault(run, "needs whole numbers"); }

KB_INLINE kb_value kb_checked(kb_run *run, kb_wide whole) {
  return kb_fits(whole) ? kb_int((int64_t)whole) : kb_overflow(run);
}

/* Below, at or above 0, or NaN where the two have no order. A long double holds every 64-bit integer. */
KB_INLINE double kb_compare(kb_value a, kb_value b) {
  if (kb_any_real(a, b)) {
    const long double x = a.is_real ? a.real : (long double)a.whole, y = b.is_real ? b.real : (long double)b.whole;
    return x < y ? -1 : x > y ? 1 : x == y ? 0 : NAN;
  }
  return a.whole < b.whole ? -1 : a.whole > b.whole;
}

KB_INLINE kb_value kb_result(kb_run *run, kb_value a) { return a.is_real ? a : kb_checked(run, a.whole); }
KB_INLINE kb_value kb_min(kb_run *run, kb_value a, kb_value b) { return kb_result(run, kb_compare(b, a) < 0 ? b : a); }
KB_INLINE kb_value kb_max(kb_run *run, kb_value a, kb_value b) { return kb_result(run, kb_compare(b, a) > 0 ? b : a); }
KB_INLINE kb_value kb_negate(kb_run *run, kb_value a) { return a.is_real ? kb_real(-a.real) : kb_checked(run, -a.whole); }
KB_INLINE kb_value kb_invert(kb_run *run, kb_value a) { return a.is_real ? kb_not_whole(run) : kb_checked(run, ~a.whole); }

KB_INLINE kb_value kb_abs(kb_run *run, kb_value a) {
  return a.is_real ? kb_real(fabs(a.real)) : kb_checked(run, a.whole < 0 ? -a.whole : a.whole);
}

KB_INLINE kb_value kb_add(kb_run *run, kb_value a, kb_value b) {
  return kb_any_real(a, b) ? kb_real(kb_double(a) + kb_double(b)) : kb_checked(run, a.whole + b.whole);
}

KB_INLINE kb_value kb_subtract(kb_run *run, kb_value a, kb_value b) {
  return kb_any_real(a, b) ? kb_real(kb_double(a) - kb_double(b)) : kb_checked(run, a.whole - b.whole);
}

KB_INLINE kb_value kb_multiply(kb_run *run, kb_value a, kb_value b) {
  if (kb_any_real(a, b)) {
    /* Stored, so that a compiler cannot fuse it with an addition and round once less than Python does. */
    const volatile double product = kb_double(a) * kb_double(b);
    return kb_real(product);
  }
  return kb_fits(a.whole) || kb_fits(b.whole) ? kb_checked(run, a.whole * b.whole) : kb_overflow(run);
}

/* Dividing 128 bits is a slow library call, which sizes never need. */
KB_INLINE kb_wide kb_quotient(kb_wide a, kb_wide b) {
  return a >= 0 && b > 0 ? (kb_wide)((uint64_t)a / (uint64_t)b) : a / b;
}

KB_INLINE kb_value kb_divide(kb_run *run, kb_value a, kb_value b) {
  if (kb_any_real(a, b)) return kb_real(kb_double(a) / kb_double(b));
  return b.whole ? kb_checked(run, kb_quotient(a.whole, b.whole)) : kb_by_zero(run);
}

KB_INLINE kb_value kb_remainder(kb_run *run, kb_value a, kb_value b) {
  if (kb_any_real(a, b)) return kb_not_whole(run);
  return b.whole ? kb_checked(run, a.whole - kb_quotient(a.whole, b.whole) * b.whole) : kb_by_zero(run);
}

KB_INLINE kb_value kb_ceil_div(kb_run *run, kb_value a, kb_value b) {
  kb_wide quotient;
  if (!kb_true(b)) return kb_by_zero(run);
  if (kb_any_real(a, b)) return kb_real(ceil(kb_double(a) / kb_double(b)));
  quotient = kb_quotient(a.whole, b.whole);
  return kb_checked(run, quotient + (quotient * b.whole != a.whole && (a.whole < 0) == (b.whole < 0)));
}

static KB_UNUSED kb_value kb_power(kb_run *run, kb_value a, kb_value b) {
  kb_value power = kb_int(1);
  int turns;
  if (kb_any_real(a, b)) return kb_real(pow(kb_double(a), kb_double(b)));
  if (b.whole < 0) return kb_fault(run, "raises a whole number to a negative power");
  if (b.whole >= 64 && (a.whole > 1 || a.whole < -1)) return kb_overflow(run);
  /* Only -1, 0 and 1 get here with a large exponent, of which just the parity matters. */
  for (turns = (int)(b.whole < 64 ? b.whole : 2 + b.whole % 2); turns > 0; --turns) power = kb_multiply(run, power, a);
  return power;
}

KB_INLINE kb_value kb_shift_left(kb_run *run, kb_value a, kb_value b) {
  if (kb_any_real(a, b)) return kb_not_whole(run);
  return b.whole < 0 || b.whole > 63 ? kb_overflow(run) : kb_checked(run, a.whole * ((kb_wide)1 << b.whole));
}

KB_INLINE kb_value kb_shift_right(kb_run *run, kb_value a, kb_value b) {
  if (kb_any_real(a, b)) return kb_not_whole(run);
  return b.whole < 0 || b.whole > 63 ? kb_overflow(run) : kb_checked(run, a.whole >> b.whole);
}

#define KB_BITWISE(name, op) \
  KB_INLINE kb_value name(kb_run *run, kb_value a, kb_value b) { \
    return kb_any_real(a, b) ? kb_not_whole(run) : kb_checked(run, a.whole op b.whole); \
  }
KB_BITWISE(kb_and, &)
KB_BITWISE(kb_or, |)
KB_BITWISE(kb_xor, ^)

/* A kernel's own integer arithmetic, which has a result for all operands. */
#define KB_TOTAL(name, result) \
  KB_INLINE kb_value name(kb_run *run, kb_value left, kb_value right) { \
    const kb_wide a = left.whole, b = right.whole; \
    return kb_any_real(left, right) ? kb_not_whole(run) : kb_int((int64_t)(uint64_t)(result)); \
  }
KB_TOTAL(kb_total_divide, b ? kb_quotient(a, b) : 0)
KB_TOTAL(kb_total_remainder, b ? a - kb_quotient(a, b) * b : 0)
KB_TOTAL(kb_total_left, b < 0 || b > 63 ? 0 : (uint64_t)a << b)
KB_TOTAL(kb_total_right, a >> (b < 0 || b > 63 ? 64 : b))
KB_TOTAL(kb_wrapping_add, a + b)
KB_TOTAL(kb_wrapping_subtract, a - b)
KB_TOTAL(kb_wrapping_multiply, (uint64_t)a * (uint64_t)b)

KB_INLINE kb_value kb_wrapping_abs(kb_run *run, kb_value a) {
  return kb_wrapping_multiply(run, a, kb_int(a.whole < 0 ? -1 : 1));
}

KB_INLINE kb_value kb_saturate(kb_run *run, kb_value a, kb_value low, kb_value high) {
  if (a.is_real && isnan(a.real)) return kb_int(0);
  a = kb_compare(a, low) < 0 ? low : kb_compare(a, high) > 0 ? high : a;
  return kb_checked(run, a.is_real ? (kb_wide)a.real : a.whole);
}

/* The exponent of a narrow float's last place at a finite number. */
KB_INLINE int kb_last_place(kb_dtype dtype, double real) {
  const int least = kb_dtypes[dtype].min_exponent;
  return (real != 0 && ilogb(real) > least ? ilogb(real) : least) - kb_dtypes[dtype].mantissa_bits;
}

/* To the nearest, with ties to even. */
KB_INLINE double kb_round(kb_dtype dtype, double real) {
  if (!kb_dtypes[dtype].mantissa_bits) return dtype == KB_F32 ? (double)(float)real : real;
  if (isfinite(real)) {
    const int place = kb_last_place(dtype, real);
    real = ldexp(rint(ldexp(real, -place)), place);
  }
  return fabs(real) > kb_dtypes[dtype].largest ? copysign(kb_dtypes[dtype].beyond, real) : real;
}

static KB_UNUSED int kb_narrow_magnitude(kb_dtype dtype, double rounded) {
  const int bits = kb_dtypes[dtype].mantissa_bits;
  int place;
  if (!isfinite(rounded)) return isnan(rounded) ? kb_dtypes[dtype].nan : kb_dtypes[dtype].overflow;
  place = kb_last_place(dtype, rounded);
  return ((place + bits - kb_dtypes[dtype].min_exponent) << bits) + (int)ldexp(fabs(rounded), -place);
}

KB_INLINE uint64_t kb_float_bits(kb_dtype dtype, double real) {
  const union { double real; uint64_t bits; } wide = {kb_round(dtype, real)};
  const union { float real; uint32_t bits; } single = {(float)wide.real};
  if (!kb_dtypes[dtype].mantissa_bits) return dtype == KB_F64 ? wide.bits : single.bits;
  return wide.bits >> 63 << (8 * kb_dtypes[dtype].bytes - 1) | (uint64_t)kb_narrow_magnitude(dtype, wide.real);
}

KB_INLINE kb_wide kb_wrap(kb_dtype dtype, kb_wide whole) {
  const int spare = 64 - 8 * kb_dtypes[dtype].bytes;
  const uint64_t high = (uint64_t)whole << spare;
  return kb_dtypes[dtype].kind != 's' ? (kb_wide)(high >> spare) : (kb_wide)((int64_t)high >> spare);
}

KB_INLINE kb_value kb_cast(kb_run *run, kb_dtype dtype, kb_value a) {
  if (kb_dtypes[dtype].kind == 'f') return kb_real(kb_round(dtype, kb_double(a)));
  if (kb_dtypes[dtype].kind == 'b') return kb_int(kb_true(a));
  if (a.is_real && !isfinite(a.real)) return kb_overflow(run);
  return kb_checked(run, kb_wrap(dtype, a.is_real ? (kb_wide)fmod(a.real, 0x1p64) : a.whole));
}

/* A number of groups, threads, bytes or elements. */
KB_INLINE int64_t kb_count(kb_run *run, kb_value a) {
  if (a.is_real) a = fabs(a.real) < 0x1p63 ? kb_int((int64_t)a.real) : kb_overflow(run);
  return a.whole < 0 ? 0 : (int64_t)kb_checked(run, a.whole).whole;
}
