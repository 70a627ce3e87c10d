/* ---- Whether strided arrays share memory: whether a sum of bounded multiples can reach a target ---- */

/* The general question is NP-hard, and slices of real arrays take a handful of steps. Past this, they may overlap. */
enum { KB_MAX_OVERLAP_STEPS = 1 << 16, KB_MAX_TERMS = 2 * KB_MAX_RANK + 2 };
/* A multiple of `step`, from 0 to `most` times. */
typedef struct {
  int64_t step, most;
} kb_term;
typedef struct {
  int count, steps;
  kb_term terms[KB_MAX_TERMS];
} kb_sum;

KB_INLINE int64_t kb_magnitude(int64_t a) { return a < 0 ? -a : a; }

/* Keeps the terms in order of their steps. */
static void kb_add_term(kb_sum *sum, int64_t step, int64_t most) {
  int at = sum->count;
  if (!step || most < 1) return;
  for (++sum->count; at && sum->terms[at - 1].step > step; --at) sum->terms[at] = sum->terms[at - 1];
  sum->terms[at].step = step, sum->terms[at].most = most;
}

static int kb_first_terms_reach(kb_sum *sum, int count, int64_t target, int64_t largest) {
  const kb_term *term;
  int64_t times;
  if (!count) return !target;
  term = &sum->terms[count - 1];
  largest -= term->step * term->most;
  for (times = target / term->step < term->most ? target / term->step : term->most;
       times >= 0 && target - times * term->step <= largest; --times)
    if (++sum->steps > KB_MAX_OVERLAP_STEPS ||
        kb_first_terms_reach(sum, count - 1, target - times * term->step, largest))
      return 1;
  return 0;
}

/* A term that leaves no gap between the steps of the next takes that one in. */
static int kb_reaches(kb_sum *sum, int64_t target) {
  int64_t largest = 0;
  int kept = 0, i;
  for (i = 0; i < sum->count; ++i) {
    const kb_term term = sum->terms[i];
    kb_term *const last = &sum->terms[kept ? kept - 1 : 0];
    largest += term.step * term.most;
    if (kept && term.step % last->step == 0 && term.step / last->step <= last->most + 1)
      last->most += term.step / last->step * term.most;
    else sum->terms[kept++] = term;
  }
  sum->steps = 0;
  return target >= 0 && kb_first_terms_reach(sum, kept, target, largest);
}

/* Counting from the lowest byte of one and back from the highest of the other, the steps must meet. */
static int kb_overlap(const kb_array *a, int a_bytes, const kb_array *b, int b_bytes) {
  const kb_wide apart = (kb_wide)b->address - (kb_wide)a->address;
  kb_sum sum;
  int i;
  if (a->owner != b->owner || apart + b->highest < a->lowest || apart + b->lowest > a->highest) return 0;
  if (!a->is_view && !b->is_view) return 1;
  sum.count = 0;
  kb_add_term(&sum, 1, a_bytes + b_bytes - 2);
  for (i = 0; i < a->rank; ++i) kb_add_term(&sum, kb_magnitude(a->strides[i]) * a_bytes, a->shape[i] - 1);
  for (i = 0; i < b->rank; ++i) kb_add_term(&sum, kb_magnitude(b->strides[i]) * b_bytes, b->shape[i] - 1);
  return kb_reaches(&sum, (int64_t)(apart + b->highest - a->lowest));
}

/* Two elements that are one differ first along some axis, and the later axes make up for that. */
static int kb_overlaps_itself(const kb_array *array) {
  int first, i;
  for (first = 0; first < array->rank; ++first) {
    int64_t target = -kb_magnitude(array->strides[first]);
    kb_sum sum;
    if (array->shape[first] < 2) continue;
    sum.count = 0;
    kb_add_term(&sum, -target, array->shape[first] - 2);
    for (i = first + 1; i < array->rank; ++i) {
      if (!array->strides[i]) continue;
      kb_add_term(&sum, kb_magnitude(array->strides[i]), 2 * (array->shape[i] - 1));
      target += kb_magnitude(array->strides[i]) * (array->shape[i] - 1);
    }
    if (kb_reaches(&sum, target)) return 1;
  }
  return 0;
}
