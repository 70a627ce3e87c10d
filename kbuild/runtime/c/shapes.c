/* ---- A call's case, sizes and shapes ---- */

#define KB_MAX_SIZE ((int64_t)1 << 62)
/* A call starts with room for a few launches, in the same block of memory. */
enum { KB_FIRST_ACTION_BYTES = 1024, KB_FIRST_SCRATCH_ARRAYS = 8 };

KB_INLINE char *kb_first_actions(kb_call *call) { return (char *)(call + 1); }
KB_INLINE int64_t *kb_first_scratch(kb_call *call) {
  return (int64_t *)(void *)(kb_first_actions(call) + KB_FIRST_ACTION_BYTES);
}

/* On the stack, this holds a call with a dozen arrays. */
typedef struct __attribute__((aligned(16))) {
  char bytes[16384];
} kb_room;

/* A call with no array given and no value known, in the room if there is one and it fits. NULL with no memory. */
static kb_call *kb_begin(const kb_kernel *kernel, void *context, kb_room *room) {
  const size_t values = (size_t)kernel->value_count * sizeof(kb_value),
               types = (size_t)kernel->type_count * sizeof(char *);
  const size_t bytes = sizeof(kb_call) + KB_FIRST_ACTION_BYTES + KB_FIRST_SCRATCH_ARRAYS * sizeof(int64_t) + values +
                       types + (size_t)kernel->array_count * sizeof(kb_array);
  const int is_in_room = room && bytes <= sizeof *room;
  kb_call *const call = is_in_room ? (void *)room : malloc(bytes);
  int i;
  kb_message[0] = 0;
  if (!call) return NULL;
  memset(call, 0, sizeof *call);
  call->kernel = kernel, call->context = context, call->is_in_room = is_in_room;
  call->actions = kb_first_actions(call), call->action_room = KB_FIRST_ACTION_BYTES;
  call->scratch_bytes = kb_first_scratch(call), call->scratch_room = KB_FIRST_SCRATCH_ARRAYS;
  call->values = memset(call->scratch_bytes + KB_FIRST_SCRATCH_ARRAYS, 0, values + types);
  call->types = (const char **)(void *)(call->values + kernel->value_count);
  call->arrays = (kb_array *)(void *)(call->types + kernel->type_count);
  for (i = 0; i < kernel->array_count; ++i) memset(&call->arrays[i], 0, offsetof(kb_array, shape));
  return call;
}

static void kb_end(kb_call *call) {
  if (call && call->actions != kb_first_actions(call)) free(call->actions);
  if (call && call->scratch_bytes != kb_first_scratch(call)) free(call->scratch_bytes);
  if (call && !call->is_in_room) free(call);
}

/* A call's demands on its case are its stated dtypes, its arrays' dtypes, and its specialisation, in that order. */
KB_INLINE const kb_dtype *kb_offered_dtype(const kb_kernel *kernel, const kb_case *own, int demand) {
  return demand < kernel->type_count ? own->types[demand] : own->arrays[demand - kernel->type_count];
}

static kb_phrase kb_offers(const kb_kernel *kernel, const char *is_left, int demand, const char *separator) {
  const int specialized = demand - kernel->type_count - kernel->array_count;
  kb_phrase phrase = {""};
  int i;
  for (i = 0; i < kernel->case_count; ++i) {
    const kb_case *const own = &kernel->cases[i];
    if (!is_left[i]) continue;
    if (specialized < 0) kb_list(&phrase, separator, kb_offered_dtype(kernel, own, demand)->name);
    else kb_list(&phrase, separator, kb_number(own->specialize[specialized]).text);
  }
  return phrase;
}

/* Leaves only the cases that fit, unless none does. */
static int kb_narrow(kb_call *call, char *is_left, const char *fits) {
  int i = 0;
  while (i < call->kernel->case_count && !fits[i]) ++i;
  if (i == call->kernel->case_count) return 0;
  call->own = &call->kernel->cases[i];
  memcpy(is_left, fits, (size_t)call->kernel->case_count);
  return 1;
}

static int kb_settle_dtypes(kb_call *call, char *is_left) {
  const kb_kernel *const kernel = call->kernel;
  char fits[kernel->case_count];
  int demand, i;
  for (demand = 0; demand < kernel->type_count + kernel->array_count; ++demand) {
    const int place = demand - kernel->type_count;
    const char *const dtype = place < 0 ? call->types[demand] : call->arrays[place].dtype;
    if (!dtype) continue;
    for (i = 0; i < kernel->case_count; ++i)
      fits[i] = is_left[i] && !strcmp(kb_offered_dtype(kernel, &kernel->cases[i], demand)->name, dtype);
    if (!kb_narrow(call, is_left, fits))
      return kb_mistake("'%s' has the dtype %s, and must be %s",
                        place < 0 ? kernel->type_names[demand] : kernel->arrays[place].name, dtype,
                        kb_offers(kernel, is_left, demand, " or ").text);
  }
  for (demand = 0; demand < kernel->type_count; ++demand)
    for (i = 0; i < kernel->case_count; ++i)
      if (is_left[i] && kernel->cases[i].types[demand] != call->own->types[demand])
        return kb_mistake("no array settles the dtype %s; pass %s= one of %s", kernel->type_names[demand],
                          kernel->type_names[demand], kb_offers(kernel, is_left, demand, ", ").text);
  return KB_OK;
}

static int kb_settle_specialization(kb_call *call, char *is_left) {
  const kb_kernel *const kernel = call->kernel;
  char fits[kernel->case_count];
  int at, i;
  for (at = 0; at < kernel->specialize_count; ++at) {
    const int demand = kernel->type_count + kernel->array_count + at;
    const char *const name = kernel->value_names[kernel->size_count + at];
    kb_value *const given = &call->values[kernel->size_count + at];
    const kb_value wanted = given->kind ? *given : call->own->specialize[at];
    for (i = 0; i < kernel->case_count; ++i)
      fits[i] = is_left[i] && kb_compare(kernel->cases[i].specialize[at], wanted) == 0;
    if (!given->kind && memcmp(fits, is_left, sizeof fits))
      return kb_mistake("'%s' is missing; pass one of %s", name, kb_offers(kernel, is_left, demand, ", ").text);
    if (!kb_narrow(call, is_left, fits))
      return kb_mistake("'%s' is %s, and the kernel was built for %s", name, kb_number(wanted).text,
                        kb_offers(kernel, is_left, demand, ", ").text);
    *given = call->own->specialize[at];
  }
  return KB_OK;
}

/* How many of an array's own axes stand for the first that the spec declares. */
KB_INLINE int kb_leading_count(const kb_parameter *declared, const kb_array *array) {
  return array->rank - declared->rank + 1;
}

KB_INLINE int64_t kb_product(const int64_t *lengths, int count) {
  int64_t product = 1;
  while (count > 0) product *= lengths[--count];
  return product;
}

/* The length of a declared axis. A buffer has one only if it is declared with one axis. */
KB_INLINE int64_t kb_length(const kb_call *call, int place, int axis) {
  const kb_array *const array = &call->arrays[place];
  const int leading = kb_leading_count(&call->kernel->arrays[place], array);
  if (array->form == KB_FLAT && !array->rank) return array->capacity / call->own->arrays[place]->bytes;
  return axis ? array->shape[leading + axis - 1] : kb_product(array->shape, leading);
}

/* A one-axis array takes any rank, and so does a single element. Leading axes are taken as one. */
static int kb_check_rank(const kb_parameter *declared, const kb_array *array) {
  const int leading = kb_leading_count(declared, array);
  int64_t nonzero = 1;
  int i;
  for (i = 0; i < array->rank; ++i)
    if (array->shape[i] < 0 || __builtin_mul_overflow(nonzero, array->shape[i] ? array->shape[i] : 1, &nonzero))
      return kb_mistake("'%s' cannot have the shape %s", declared->name, kb_tuple(array->shape, array->rank).text);
  if (declared->rank ? leading == 1 || declared->rank == 1 : kb_product(array->shape, array->rank) == 1) return KB_OK;
  if (declared->leading_axes && leading >= (declared->leading_axes == KB_EXTRA_LEADING_AXES)) return KB_OK;
  return kb_mistake("'%s' has the shape %s, and must be %s", declared->name, kb_tuple(array->shape, array->rank).text,
                    declared->spelled_shape);
}

/* An axis with no value counts as too long, except at 0. */
static double kb_excess(kb_call *call, const kb_axis *axis, int unknown, int64_t at, int64_t length) {
  kb_scope scope = {call->values, NULL};
  kb_value value;
  call->values[unknown] = kb_int(at);
  value = kb_evaluate(&scope, &axis->length.root);
  if (scope.fault) return at ? INFINITY : -INFINITY;
  return kb_is_real(value) ? kb_double(value) - (double)length : (double)(kb_whole(value) - length);
}

/* The value that first makes a growing expression reach `length`, unless the next does as well. Most are linear. */
static int kb_solve(kb_call *call, const kb_axis *axis, int unknown, int64_t length) {
#define KB_EXCESS(at) kb_excess(call, axis, unknown, at, length)
  const double first = KB_EXCESS(0), guess = -first / (KB_EXCESS(1) - first);
  int64_t low = guess >= 1 && guess < 0x1p62 ? (int64_t)guess : 0, high = low;
  int is_single;
  if (!low || KB_EXCESS(low) != 0 || KB_EXCESS(low - 1) >= 0) {
    for (low = 0, high = 1; KB_EXCESS(high) < 0 && high < KB_MAX_SIZE;) high *= 2;
    while (low < high) {
      const int64_t middle = low + (high - low) / 2;
      if (KB_EXCESS(middle) >= 0) high = middle;
      else low = middle + 1;
    }
  }
  is_single = KB_EXCESS(low + 1) > 0;
#undef KB_EXCESS
  call->values[unknown] = kb_int(low);
  if (!is_single) call->values[unknown].kind = KB_UNKNOWN;
  return is_single;
}

/* Finds every name that the shapes determine, from the axes that are just a name first. */
static void kb_infer(kb_call *call) {
  const kb_kernel *const kernel = call->kernel;
  int turn, has_found = 0, has_more = 0, pass, place, at, i;
  for (turn = 0; turn < 1 || (has_more && (has_found || turn < 2)); ++turn)
    for (has_found = has_more = pass = 0; pass < 2; ++pass)
      for (place = 0; place < kernel->array_count; ++place) {
        const kb_parameter *const declared = &kernel->arrays[place];
        if (call->arrays[place].form != (pass ? KB_FLAT : KB_SHAPED) || (pass && declared->rank != 1)) continue;
        for (at = 0; at < declared->rank; ++at) {
          const kb_axis *const axis = &declared->axes[at];
          int count = 0, unknown = 0;
          for (i = 0; i < axis->values.count; ++i)
            if (!call->values[axis->values.items[i]].kind) ++count, unknown = axis->values.items[i];
          if (count && axis->length.root.op == KB_NAME) call->values[unknown] = kb_int(kb_length(call, place, at));
          else if (turn && count == 1 && kb_solve(call, axis, unknown, kb_length(call, place, at))) has_found = 1;
          else has_more |= count;
        }
      }
}

/* Whether an array's first axis stands for leading ones. Without `...`, that is so only in a call with extra axes,
 * since a one-axis array may else have any rank. */
static int kb_leads(const kb_call *call, int place) {
  const kb_parameter *const declared = call->kernel->arrays;
  int i;
  if (call->arrays[place].form != KB_SHAPED) return 0;
  for (i = 0; i < call->kernel->array_count && declared[place].leading_axes == KB_EXTRA_LEADING_AXES; ++i)
    if (declared[i].leading_axes == KB_EXTRA_LEADING_AXES && call->arrays[i].form == KB_SHAPED &&
        call->arrays[i].rank > declared[i].rank && declared[i].rank > 1)
      return 1;
  return declared[place].leading_axes == KB_ANY_LEADING_AXES;
}

static int kb_leader(const kb_call *call, int place) {
  int i;
  for (i = 0; i < call->kernel->array_count; ++i)
    if (call->kernel->arrays[i].group == call->kernel->arrays[place].group && kb_leads(call, i)) return i;
  return KB_NONE;
}

/* Equal products are not enough: (2, 3) against (3, 2) pairs the wrong rows. */
static int kb_check_leading_axes(const kb_call *call, int place) {
  const kb_parameter *const declared = call->kernel->arrays;
  const kb_array *const arrays = call->arrays;
  const int first = kb_leads(call, place) ? kb_leader(call, place) : place;
  const int count = kb_leading_count(&declared[place], &arrays[place]),
            wanted = kb_leading_count(&declared[first], &arrays[first]);
  if (first == place ||
      (count == wanted && !memcmp(arrays[place].shape, arrays[first].shape, (size_t)count * sizeof(int64_t))))
    return KB_OK;
  return kb_mistake("'%s' has the leading axes %s and '%s' has %s; both stand for '%s', so they must be the same",
                    declared[place].name, kb_tuple(arrays[place].shape, count).text, declared[first].name,
                    kb_tuple(arrays[first].shape, wanted).text, declared[place].axes[0].length.text);
}

/* 1 if some array that is present has the size, 0 if only others do, and else KB_NONE. */
static int kb_is_size_in_use(const kb_call *call, int size) {
  int found = KB_NONE, place, at, i;
  for (place = 0; place < call->kernel->array_count; ++place)
    for (at = 0; at < call->kernel->arrays[place].rank; ++at) {
      const kb_indices *const values = &call->kernel->arrays[place].axes[at].values;
      for (i = 0; i < values->count; ++i)
        if (values->items[i] == size && found < 1) found = call->arrays[place].is_present;
    }
  return found;
}

/* A size is 0 if only optional arrays have it, and all of them were left out. */
static int kb_check_sizes(kb_call *call) {
  int i;
  for (i = 0; i < call->kernel->size_count; ++i) {
    const char *const name = call->kernel->value_names[i];
    if (call->kernel->size_kinds[i] == KB_STRIDE) continue;
    if (!call->values[i].kind && kb_is_size_in_use(call, i) == 0) call->values[i] = kb_int(0);
    if (!call->values[i].kind)
      return kb_mistake("the size '%s' cannot be inferred from the arrays; pass %s=...", name, name);
    if (call->values[i].bits < 0) return kb_mistake("the size '%s' is negative", name);
  }
  return KB_OK;
}

/* An array with no shape of its own gets the leading axes back. With one axis, it takes the rank of its twin. */
static int kb_give_shape(kb_call *call, int place, const int64_t *wanted) {
  const kb_parameter *const declared = &call->kernel->arrays[place];
  kb_array *const array = &call->arrays[place];
  const int leader = declared->leading_axes ? kb_leader(call, place) : KB_NONE;
  int from = leader, taken = 0, skipped = 0, i;
  for (i = 0; i < call->kernel->array_count && from == KB_NONE && declared->rank == 1; ++i)
    if (call->kernel->arrays[i].twin == declared->twin && call->arrays[i].form == KB_SHAPED && !kb_leads(call, i))
      from = i;
  if (from != KB_NONE && call->kernel->arrays[from].rank && kb_length(call, from, 0) == wanted[0])
    taken = kb_leading_count(&call->kernel->arrays[from], &call->arrays[from]), skipped = 1;
  if (taken + declared->rank - skipped > KB_MAX_RANK)
    return kb_mistake("'%s' would have too many axes", declared->name);
  for (i = 0; i < taken; ++i) array->shape[i] = call->arrays[from].shape[i];
  for (array->rank = taken; skipped < declared->rank; ++skipped) array->shape[array->rank++] = wanted[skipped];
  return KB_OK;
}

static int kb_check_shape(kb_call *call, int place) {
  const kb_parameter *const declared = &call->kernel->arrays[place];
  kb_array *const array = &call->arrays[place];
  kb_scope scope = {call->values, NULL};
  int64_t wanted[KB_MAX_RANK], nonzero = call->own->arrays[place]->bytes;
  int is_negative = 0, is_too_large = 0, differs = 0, at;
  for (at = 0; at < declared->rank; ++at) {
    wanted[at] = kb_truncated(&scope, kb_evaluate(&scope, &declared->axes[at].length.root));
    if (scope.fault)
      return kb_mistake("the shape of '%s' %s: %s", declared->name, scope.fault, declared->axes[at].length.text);
    is_negative |= wanted[at] < 0;
    is_too_large |= __builtin_mul_overflow(nonzero, wanted[at] ? wanted[at] : 1, &nonzero);
    differs |= array->form == KB_SHAPED && wanted[at] != kb_length(call, place, at);
  }
  if (is_negative)
    return kb_mistake("the shape of '%s' would be %s", declared->name, kb_tuple(wanted, declared->rank).text);
  if (differs) {
    kb_phrase given = {""};
    for (at = 0; at < declared->rank; ++at) kb_list_names(&given, &declared->axes[at].length.root, call->values);
    return kb_mistake("'%s' has the shape %s, but %s%s%s is %s", declared->name,
                      kb_tuple(array->shape, array->rank).text, declared->spelled_shape, given.text[0] ? " with " : "",
                      given.text, kb_tuple(wanted, declared->rank).text);
  }
  if (is_too_large)
    return kb_mistake("the shape of '%s' overflows 64 bits: it would be %s", declared->name,
                      kb_tuple(wanted, declared->rank).text);
  array->bytes = kb_product(wanted, declared->rank) * call->own->arrays[place]->bytes;
  return array->form == KB_SHAPED ? KB_OK : kb_give_shape(call, place, wanted);
}

/* Settles the dtypes and the specialisation, which is all that a compiler's symbolic shapes can use. */
static int kb_find_case(kb_call *call) {
  const kb_kernel *const kernel = call->kernel;
  char is_left[kernel->case_count];
  int place;
  memset(is_left, 1, sizeof is_left);
  call->own = kernel->cases;
  KB_TRY(kb_settle_dtypes(call, is_left));
  for (place = 0; place < kernel->array_count; ++place) {
    kb_array *const array = &call->arrays[place];
    const int presence = kernel->arrays[place].presence;
    array->is_present = array->form != KB_ABSENT || presence == KB_NONE;
    if (presence != KB_NONE) call->values[presence] = kb_int(array->is_present);
    if (array->form == KB_SHAPED) KB_TRY(kb_check_rank(&kernel->arrays[place], array));
  }
  kb_infer(call);
  for (place = 0; place < kernel->array_count; ++place) KB_TRY(kb_check_leading_axes(call, place));
  return kb_settle_specialization(call, is_left);
}

static int kb_find_shapes(kb_call *call) {
  int pass, place;
  if (call->kernel->specialize_count) kb_infer(call);
  KB_TRY(kb_check_sizes(call));
  for (pass = 0; pass < 2; ++pass)
    for (place = 0; place < call->kernel->array_count; ++place)
      if (call->arrays[place].is_present && (call->arrays[place].form != KB_SHAPED) == pass)
        KB_TRY(kb_check_shape(call, place));
  return KB_OK;
}

/* Takes a caller's number to the spec's dtype, and refuses what that would mangle. */
static int kb_set_scalar(kb_call *call, int index, kb_value value) {
  const int place = call->kernel->size_count + call->kernel->specialize_count + index;
  const kb_dtype *const dtype = call->own->scalars[index];
  const char *const name = call->kernel->value_names[place];
  if (!value.kind) return kb_mistake("'%s' is missing", name);
  if (dtype->kind == 'f') value = kb_real(kb_round(dtype, kb_double(value)));
  else if (kb_is_real(value)) return kb_mistake("'%s' takes a whole number, not %s", name, kb_number(value).text);
  else if (kb_wrap(dtype, kb_whole(value)) != kb_whole(value))
    return kb_mistake("'%s' is %s, which overflows %s", name, kb_number(value).text, dtype->name);
  call->values[place] = value;
  return KB_OK;
}
