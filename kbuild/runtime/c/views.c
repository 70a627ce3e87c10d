/* ---- Where a call's elements lie. core/views.py describes the values that tell a variant. ---- */

/* So that no sum of offsets in bytes can overflow. */
#define KB_MAX_EXTENT ((int64_t)1 << 59)

/* The shape need not have been checked yet. */
KB_INLINE void kb_set_dense_strides(kb_array *array) {
  uint64_t stride = 1;
  int at;
  for (at = array->rank - 1; at >= 0; stride *= (uint64_t)array->shape[at--]) array->strides[at] = (int64_t)stride;
}

/* An array with no strides of its own is contiguous, but for those that the caller states. */
static void kb_give_strides(kb_call *call, int place) {
  const kb_parameter *const declared = &call->kernel->arrays[place];
  kb_array *const array = &call->arrays[place];
  const int may_state = declared->is_strided && declared->rank && array->form != KB_ABSENT;
  int64_t lengths[KB_MAX_RANK];
  int at;
  for (at = 0; may_state && at < declared->rank; ++at) lengths[at] = array->rank ? kb_length(call, place, at) : 1;
  for (at = 0; may_state && at < declared->rank; ++at) array->shape[at] = lengths[at], array->rank = at + 1;
  kb_set_dense_strides(array);
  for (at = 0; may_state && at < declared->rank; ++at)
    if (call->values[declared->strides + at].kind) array->strides[at] = call->values[declared->strides + at].bits;
}

/* The stride of an axis with no second element means nothing, and becomes what a contiguous array has. */
static int kb_measure(const kb_parameter *declared, kb_array *array, int element_bytes) {
  int64_t dense = 1, extent;
  int at;
  array->lowest = 0, array->highest = element_bytes - 1;
  for (at = array->rank - 1; at >= 0; dense *= array->shape[at--]) {
    if (array->shape[at] < 2 || !array->bytes) array->strides[at] = dense;
    array->is_view |= array->strides[at] != dense;
    if (!array->bytes) continue;
    if (__builtin_mul_overflow(array->strides[at], (array->shape[at] - 1) * element_bytes, &extent) ||
        extent < -KB_MAX_EXTENT - array->lowest || extent > KB_MAX_EXTENT - array->highest)
      return kb_mistake("'%s' spans more memory than there can be", declared->name);
    *(extent < 0 ? &array->lowest : &array->highest) += extent;
  }
  return KB_OK;
}

static int kb_not_contiguous(const kb_parameter *declared) {
  return kb_mistake("'%s' is not contiguous in row-major order; copy it so that its strides are", declared->name);
}

static int kb_is_same_view(const kb_array *a, const kb_array *b) {
  const size_t bytes = (size_t)a->rank * sizeof(int64_t);
  if (a->address != b->address || a->bytes != b->bytes || a->is_view != b->is_view) return 0;
  return !a->is_view ||
         (a->rank == b->rank && !memcmp(a->shape, b->shape, bytes) && !memcmp(a->strides, b->strides, bytes));
}

static int kb_check_array(kb_call *call, int place) {
  const kb_parameter *const declared = call->kernel->arrays;
  const int element_bytes = call->own->arrays[place]->bytes;
  kb_array *const array = &call->arrays[place];
  const int is_buffer = array->form == KB_FLAT || array->capacity;
  int other;
  if (array->form != KB_SHAPED) kb_give_strides(call, place);
  KB_TRY(kb_measure(&declared[place], array, element_bytes));
  if (array->form == KB_ABSENT) return KB_OK;
  if (array->is_view && !declared[place].is_strided) {
    if (!call->kernel->takes_views) return kb_not_contiguous(&declared[place]);
    call->has_views = 1;
  }
  if (declared[place].is_output && !array->is_writable)
    return kb_mistake("'%s' is read-only, and the kernel writes it", declared[place].name);
  if (!array->bytes) return KB_OK;
  if (is_buffer && array->lowest)
    return kb_mistake("'%s' is a buffer, so no stride may be negative", declared[place].name);
  if (is_buffer && array->capacity <= array->highest)
    return kb_mistake("'%s' holds %lld bytes, and needs %lld", declared[place].name, (long long)array->capacity,
                      (long long)array->highest + 1);
  if (array->is_view && declared[place].is_output && kb_overlaps_itself(array))
    return kb_mistake("elements of '%s' overlap in memory, and the kernel writes it", declared[place].name);
  for (other = 0; other < place; ++other) {
    const kb_array *const earlier = &call->arrays[other];
    const int written = declared[other].is_output + declared[place].is_output;
    if (!written || earlier->form == KB_ABSENT || !earlier->bytes) continue;
    if (call->kernel->in_place && written == 1 && earlier->owner == array->owner && kb_is_same_view(earlier, array))
      continue;
    if (kb_overlap(earlier, call->own->arrays[other]->bytes, array, element_bytes))
      return kb_mistake("'%s' and '%s' overlap in memory, and the kernel writes one of them", declared[other].name,
                        declared[place].name);
  }
  return KB_OK;
}

static int kb_check_memory(kb_call *call) {
  int place;
  for (place = 0; place < call->kernel->array_count; ++place)
    if (call->arrays[place].is_present) KB_TRY(kb_check_array(call, place));
  return KB_OK;
}

/* The periods at which a first axis with several parts jumps in memory, in rising order. */
typedef struct {
  int count;
  int64_t items[KB_MAX_LEVELS];
} kb_periods;

/* Adds an array's own. They have to divide each other, and not be too many. */
static int kb_add_periods(kb_periods *periods, const kb_array *array, int leading, int most) {
  int64_t period = 1, next = 0;
  int at, i;
  for (at = leading - 1; at >= 0; period *= array->shape[at--]) {
    if (array->shape[at] < 2) continue;
    if (period > 1 && array->strides[at] != next) {
      for (i = 0; i < periods->count && periods->items[i] < period;) ++i;
      if ((i && period % periods->items[i - 1]) || (i < periods->count && periods->items[i] % period)) return 0;
      if (i == periods->count || periods->items[i] != period) {
        if (periods->count == most) return 0;
        memmove(periods->items + i + 1, periods->items + i, (size_t)(periods->count++ - i) * sizeof(int64_t));
        periods->items[i] = period;
      }
    }
    next = array->strides[at] * array->shape[at];
  }
  return 1;
}

static int64_t kb_offset_at(const kb_array *array, int leading, int64_t position) {
  int64_t offset = 0;
  for (; leading > 0; position /= array->shape[leading])
    --leading, offset += position % array->shape[leading] * array->strides[leading];
  return offset;
}

static int kb_find_periods(const kb_call *call, int place, kb_periods *periods) {
  const kb_parameter *const declared = call->kernel->arrays;
  const int folds = declared[place].periods != KB_NONE;
  int i;
  periods->count = 0;
  for (i = 0; i < call->kernel->array_count; ++i) {
    const kb_array *const array = &call->arrays[i];
    if (!array->is_view || !declared[i].rank ||
        (i != place && !(folds && declared[i].periods == declared[place].periods)))
      continue;
    if (!kb_add_periods(periods, array, kb_leading_count(&declared[i], array), folds ? KB_MAX_LEVELS - 1 : 0))
      return kb_mistake("the axes of '%s' that stand for '%s' lie too unevenly in memory, at the strides %s; copy it",
                        declared[i].name, declared[i].axes[0].length.text, kb_tuple(array->strides, array->rank).text);
  }
  return KB_OK;
}

static void kb_raise_to(kb_call *call, int value, kb_wide least) {
  if (value != KB_NONE && (!call->values[value].kind || call->values[value].bits < least))
    call->values[value] = kb_int(least < KB_MAX_SIZE ? (int64_t)least : KB_MAX_SIZE);
}

KB_INLINE int kb_is_packed(const kb_call *call, int place) {
  return call->site->is_staged && call->arrays[place].form == KB_SHAPED;
}

/* Sets one array's strides, and the periods and steps of its first axis. */
static int kb_describe_layout(kb_call *call, int place) {
  const kb_parameter *const declared = &call->kernel->arrays[place];
  const kb_array *array = &call->arrays[place];
  kb_value *const values = call->values;
  kb_array dense;
  kb_periods periods = {0, {0}};
  int64_t length, before = 1, offset;
  kb_wide reach;
  const int is_packed = kb_is_packed(call, place);
  int leading, at;
  if (!array->is_present || is_packed) {
    dense = *array, array = &dense;
    for (; !dense.is_present && dense.rank < declared->rank; ++dense.rank) dense.shape[dense.rank] = 0;
    kb_set_dense_strides(&dense);
  }
  if (!is_packed) KB_TRY(kb_find_periods(call, place, &periods));
  leading = kb_leading_count(declared, array), length = kb_product(array->shape, leading);
  offset = length > 1 ? kb_offset_at(array, leading, 1) : kb_product(array->shape + leading, declared->rank - 1);
  reach = length;
  values[declared->strides] = kb_int(offset);
  for (at = 1; at < declared->rank; ++at) {
    values[declared->strides + at] = kb_int(array->strides[leading + at - 1]);
    reach += (kb_wide)kb_magnitude(array->strides[leading + at - 1]) * array->shape[leading + at - 1];
  }
  for (at = 0; at < KB_MAX_LEVELS - 1 && declared->periods != KB_NONE; ++at) {
    const int64_t period = at < periods.count ? periods.items[at] : length ? length : 1;
    reach += (kb_wide)kb_magnitude(offset) * (period / before);
    offset = period < length ? kb_offset_at(array, leading, period) : 0, before = period;
    /* An array that was left out does not know the length. */
    if (array->is_present || !values[declared->periods + at].kind) values[declared->periods + at] = kb_int(period);
    values[declared->steps + at] = kb_int(offset);
  }
  reach += (kb_wide)kb_magnitude(offset) * (length / before);
  kb_raise_to(call, call->kernel->levels, periods.count + 1);
  kb_raise_to(call, call->kernel->reach, reach);
  return KB_OK;
}

static int kb_describe_layouts(kb_call *call) {
  int place, at;
  for (place = 0; place < call->kernel->array_count; ++place) {
    const kb_parameter *const declared = &call->kernel->arrays[place];
    kb_value stated[KB_MAX_RANK];
    if (!declared->rank || declared->strides == KB_NONE ||
        !(declared->is_strided || (call->has_views && !call->site->is_staged)))
      continue;
    memcpy(stated, call->values + declared->strides, (size_t)declared->rank * sizeof *stated);
    KB_TRY(kb_describe_layout(call, place));
    for (at = 0; at < declared->rank && call->arrays[place].bytes && !kb_is_packed(call, place); ++at)
      if (stated[at].kind && stated[at].bits != call->values[declared->strides + at].bits &&
          kb_length(call, place, at) > 1)
        return kb_mistake("'%s' is %lld, and '%s' has the strides %s",
                          call->kernel->value_names[declared->strides + at], (long long)stated[at].bits, declared->name,
                          kb_tuple(call->arrays[place].strides, call->arrays[place].rank).text);
  }
  return KB_OK;
}
