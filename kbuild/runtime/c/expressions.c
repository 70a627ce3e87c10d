/* ---- Expressions. They mean what core/evaluate.py says, and runtime/tables.py has the operations in this order. ----
 */

enum {
  KB_LITERAL,
  KB_NAME,
  KB_INVALID,
  /* One operand */
  KB_CAST,
  KB_NEGATE,
  KB_INVERT,
  KB_NOT,
  KB_ABS,
  KB_WRAPPING_ABS,
  KB_SQRT,
  KB_EXP,
  KB_LOG,
  KB_LOG2,
  KB_LOG10,
  KB_SIN,
  KB_COS,
  KB_TAN,
  KB_ASIN,
  KB_ACOS,
  KB_ATAN,
  KB_TANH,
  KB_FLOOR,
  KB_CEIL,
  KB_TRUNC,
  KB_FABS,
  /* Two operands */
  KB_BOTH,
  KB_EITHER,
  KB_ADD,
  KB_SUBTRACT,
  KB_MULTIPLY,
  KB_DIVIDE,
  KB_POWER,
  KB_CEIL_DIV,
  KB_MIN,
  KB_MAX,
  KB_EQUAL,
  KB_UNEQUAL,
  KB_LESS,
  KB_AT_MOST,
  KB_GREATER,
  KB_AT_LEAST,
  KB_POW,
  KB_ATAN2,
  KB_FMOD,
  /* Two whole operands */
  KB_REMAINDER,
  KB_LEFT,
  KB_RIGHT,
  KB_AND,
  KB_OR,
  KB_XOR,
  KB_TOTAL_DIVIDE,
  KB_TOTAL_REMAINDER,
  KB_TOTAL_LEFT,
  KB_TOTAL_RIGHT,
  KB_WRAPPING_ADD,
  KB_WRAPPING_SUBTRACT,
  KB_WRAPPING_MULTIPLY,
  /* Three operands */
  KB_CHOICE,
  KB_SATURATE,
  KB_OPERATIONS
};

KB_INLINE int kb_operand_count(int op) { return (op >= KB_CAST) + (op >= KB_BOTH) + (op >= KB_CHOICE); }

static kb_value kb_of_one(kb_scope *scope, const kb_node *node, kb_value a) {
  static double (*const maths[])(double) = {sqrt, exp,  log,  log2, log10, sin,  cos,   tan,
                                            asin, acos, atan, tanh, floor, ceil, trunc, fabs};
  const kb_wide x = kb_whole(a);
  switch (node->op) {
    case KB_CAST: return kb_cast(scope, node->dtype, a);
    case KB_NEGATE: return kb_is_real(a) ? kb_real(-kb_double(a)) : kb_checked(scope, -x);
    case KB_INVERT: return kb_is_real(a) ? kb_not_whole(scope) : kb_checked(scope, ~x);
    case KB_NOT: return kb_int(!kb_true(a));
    case KB_ABS: return kb_is_real(a) ? kb_real(fabs(kb_double(a))) : kb_checked(scope, x < 0 ? -x : x);
    case KB_WRAPPING_ABS: return kb_is_real(a) ? kb_not_whole(scope) : kb_int((int64_t)(x < 0 ? -x : x));
    default: return kb_real(maths[node->op - KB_SQRT](kb_double(a)));
  }
}

/* The total and wrapping ones are a kernel's own arithmetic, which has a result for all operands. */
KB_INLINE kb_value kb_of_wholes(kb_scope *scope, int op, kb_wide x, kb_wide y) {
  const int is_shift = y >= 0 && y < 64;
  switch (op) {
    case KB_REMAINDER: return y ? kb_checked(scope, x - kb_quotient(x, y) * y) : kb_by_zero(scope);
    case KB_LEFT: return is_shift ? kb_checked(scope, x * ((kb_wide)1 << y)) : kb_overflow(scope);
    case KB_RIGHT: return is_shift ? kb_checked(scope, x >> y) : kb_overflow(scope);
    case KB_AND: return kb_checked(scope, x & y);
    case KB_OR: return kb_checked(scope, x | y);
    case KB_XOR: return kb_checked(scope, x ^ y);
    case KB_TOTAL_DIVIDE: return kb_int(y ? (int64_t)kb_quotient(x, y) : 0);
    case KB_TOTAL_REMAINDER: return kb_int(y ? (int64_t)(x - kb_quotient(x, y) * y) : 0);
    case KB_TOTAL_LEFT: return kb_int(is_shift ? (int64_t)((uint64_t)x << y) : 0);
    case KB_TOTAL_RIGHT: return kb_int((int64_t)(x >> (is_shift ? y : 64)));
    case KB_WRAPPING_ADD: return kb_int((int64_t)(x + y));
    case KB_WRAPPING_SUBTRACT: return kb_int((int64_t)(x - y));
    default: return kb_int((int64_t)((uint64_t)x * (uint64_t)y));
  }
}

KB_INLINE kb_value kb_of_two(kb_scope *scope, int op, kb_value a, kb_value b) {
  const int is_real = kb_any_real(a, b);
  const kb_wide x = kb_whole(a), y = kb_whole(b);
  switch (op) {
    case KB_ADD: return is_real ? kb_real(kb_double(a) + kb_double(b)) : kb_checked(scope, x + y);
    case KB_SUBTRACT: return is_real ? kb_real(kb_double(a) - kb_double(b)) : kb_checked(scope, x - y);
    case KB_MULTIPLY: return kb_multiply(scope, a, b);
    case KB_DIVIDE:
      return is_real ? kb_real(kb_double(a) / kb_double(b))
             : y     ? kb_checked(scope, kb_quotient(x, y))
                     : kb_by_zero(scope);
    case KB_POWER: return kb_power(scope, a, b);
    case KB_CEIL_DIV: return kb_ceil_div(scope, a, b);
    case KB_MIN: return kb_result(scope, kb_compare(b, a) < 0 ? b : a);
    case KB_MAX: return kb_result(scope, kb_compare(b, a) > 0 ? b : a);
    case KB_EQUAL: return kb_int(kb_compare(a, b) == 0);
    case KB_UNEQUAL: return kb_int(kb_compare(a, b) != 0);
    case KB_LESS: return kb_int(kb_compare(a, b) < 0);
    case KB_AT_MOST: return kb_int(kb_compare(a, b) <= 0);
    case KB_GREATER: return kb_int(kb_compare(a, b) > 0);
    case KB_AT_LEAST: return kb_int(kb_compare(a, b) >= 0);
    case KB_POW: return kb_real(pow(kb_double(a), kb_double(b)));
    case KB_ATAN2: return kb_real(atan2(kb_double(a), kb_double(b)));
    case KB_FMOD: return kb_real(fmod(kb_double(a), kb_double(b)));
    default: return is_real ? kb_not_whole(scope) : kb_of_wholes(scope, op, x, y);
  }
}

static kb_value kb_apply(kb_scope *scope, const kb_node *node);

/* Half of all nodes are leaves, which are not worth a call. */
KB_INLINE kb_value kb_evaluate(kb_scope *scope, const kb_node *node) {
  if (node->op == KB_LITERAL) return node->literal;
  if (node->op != KB_NAME) return kb_apply(scope, node);
  return scope->values[node->value].kind ? scope->values[node->value]
                                         : kb_fault(scope, "uses a name that has no value");
}

static kb_value kb_apply(kb_scope *scope, const kb_node *node) {
  const kb_node *const operands = node->operands;
  kb_value a, b;
  if (!node->count) return kb_fault(scope, "has no meaning");
  a = kb_evaluate(scope, operands);
  if (node->count == 1) return kb_of_one(scope, node, a);
  if (node->op == KB_CHOICE) return kb_evaluate(scope, operands + 2 - kb_true(a));
  if (node->op <= KB_EITHER && kb_true(a) == (node->op == KB_EITHER)) return kb_int(kb_true(a));
  b = kb_evaluate(scope, operands + 1);
  if (node->op <= KB_EITHER) return kb_int(kb_true(b));
  if (node->op == KB_SATURATE) return kb_saturate(scope, a, b, kb_evaluate(scope, operands + 2));
  /* The same again, so that the compiler makes a copy with no tests of kinds for what is by far the most usual. */
  if (a.kind == KB_WHOLE && b.kind == KB_WHOLE) return kb_of_two(scope, node->op, kb_int(a.bits), kb_int(b.bits));
  return kb_of_two(scope, node->op, a, b);
}
