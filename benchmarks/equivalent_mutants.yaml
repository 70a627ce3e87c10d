# Mutants that give the same results as the kernel at every size, in the variants that mutation.py builds.
# They are model-labelled. Each comment gives the reason.
cast:
  # The result is f16 anyway.
  - "1: y = «x → (f16)x»"
histogram:
  # The compiler makes this update atomic by itself.
  - "41: «@atomic → » counts[bin] += own["
  # The extra group has no elements.
  - "20: r (index_t first = 0; first «< → <=» n; first += SHARE; "
  # It counts to 4.
  - "33: for («int → i8» lane = 0; lane < VE"
  # The last loop needs no barrier.
  - "38: nt t = 0; t < INNER_X; ++t; «@inner → @inner @nobarrier») {"
  # They only change how the work is shared out.
  - "5: #define SHARE (INNER_X «* → +» VECTORS_EACH * VEC)"
  - "5: ARE (INNER_X * VECTORS_EACH «* → +» VEC)"
  - "3: #define SHARED_BINS «2048 → 2049»"
  - "4: #define VECTORS_EACH «16 → 17»"
rope:
  # The next statement overwrites the extra element.
  - "1: d + half] * sin[t, d] for d «< → <=» half;"
matmul:
  # With TM and TN of 4, the first `i` is 0 and the other indices stay under 4.
  - "46: a_slice[ready][d][ROW_OF(y, «4 → 5» * i)]);"
  - "10:  INNER_Y + (y)) * 4 + (i) % «4 → 5»)"
  - "11: define COL_OF(x, j) (((j) / «4 → 5» * INNER_X + (x)) * "
  - "11:  INNER_X + (x)) * 4 + (j) % «4 → 5»)"
  - "48: [i][j] += from_a[i / 4][i % «4 → 5»] * from_b[j / 4][j "
  - "48: N) sums[i][j] += from_a[i / «4 → 5»][i % 4] * from_b[j "
  # The barrier belongs to the outer of two nested loops, and the last nest needs none.
  - "30: nt x = 0; x < INNER_X; ++x; «@inner → @inner @nobarrier») {"
  - "65: nt x = 0; x < INNER_X; ++x; «@inner → @inner @nobarrier») {"
  - "64: nt y = 0; y < INNER_Y; ++y; «@inner → @inner @nobarrier») {"
  # The macro is only ever given `y`.
  - "10: #define ROW_OF(«y → x», i) (((i) / 4 * INN"
  # Their values fit.
  - '8: unt) _Pragma("unroll") for («int → i8» i = 0; i < (count);'
  - "29: for («int → i8» y = 0; y < INNER_Y;"
  - "64: for («int → i8» y = 0; y < INNER_Y;"
  - "30: for («int → i8» x = 0; x < INNER_X;"
  - "65: for («int → i8» x = 0; x < INNER_X;"
  - "31: const «unsigned → u8» thread = y * INNER_"
  - "32: const «int → i8» arriving = slice & "
  # The extra slice is never used.
  - "24: ][DEPTH][ROWS + 4], b_slice[«2 → 3»][DEPTH][COLS];"
  - "24: @shared ACC a_slice[«2 → 3»][DEPTH][ROWS + 4], "
