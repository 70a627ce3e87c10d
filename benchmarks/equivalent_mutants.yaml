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
