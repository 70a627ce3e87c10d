/* ---- The steps of a plan ---- */

KB_INLINE int kb_axis(kb_run *run, int array, kb_value length) {
  if (run->fault || length.whole < 0 || __builtin_mul_overflow(run->bytes[array], (int64_t)length.whole, &run->bytes[array]))
    return kb_fail(run, KB_BAD_ARGUMENT, "the shape of '%s' %s", run->function->arrays[array].name,
                   run->fault ? run->fault : length.whole < 0 ? "would be negative" : "overflows 64 bits");
  return KB_OK;
}

KB_INLINE int kb_scratch(kb_run *run, int array, kb_dtype dtype) {
  if (run->phase != KB_CHECKING) return KB_OK;
  while (run->array_count <= array) run->bytes[run->array_count++] = 0;
  if (__builtin_mul_overflow(run->count, (int64_t)kb_dtypes[dtype].bytes, &run->bytes[array]))
    return kb_refuse(run, "the size of its scratch overflows 64 bits");
  return KB_OK;
}

KB_INLINE int kb_fill(kb_run *run, int array, kb_dtype dtype, uint64_t element) {
  ++run->fills;
  if (run->phase != KB_FILLING || !run->count) return KB_OK;
  return run->backend->fill(run, run->arrays[array], element, kb_dtypes[dtype].bytes, run->count);
}

KB_INLINE int kb_copy(kb_run *run, int array, kb_dtype dtype, const char *symbol) {
  ++run->fills;
  if (!run->backend->copy) return kb_fail(run, KB_DEVICE_ERROR, "this backend cannot fill the variable %s", symbol);
  /* A call with nothing to launch may not have loaded the module. */
  if (run->phase != KB_FILLING || !run->count || !run->will_launch) return KB_OK;
  return run->backend->copy(run, symbol, run->arrays[array], run->count * kb_dtypes[dtype].bytes);
}

KB_INLINE int kb_turn(kb_run *run, const char *condition) {
  if (++run->turns <= KB_MAX_LOOP_TURNS) return KB_OK;
  return kb_refuse(run, "the host loop on %s runs over %d times", condition, KB_MAX_LOOP_TURNS);
}

KB_INLINE int kb_scalar(kb_run *run, int param, kb_dtype dtype, kb_value value, const char *name) {
  if (kb_dtypes[dtype].kind == 'f') {
    run->params[param] = kb_float_bits(dtype, kb_double(value));
    return KB_OK;
  }
  if (value.is_real && fabs(value.real) < 0x1p64) value = kb_int((kb_wide)value.real);
  if (value.is_real || kb_wrap(dtype, value.whole) != value.whole)
    return kb_refuse(run, "'%s' is %.0f, which overflows the kernel's %s", name, kb_double(value), kb_dtypes[dtype].name);
  run->params[param] = (uint64_t)value.whole;
  return KB_OK;
}

KB_INLINE int kb_has_threads(const kb_shape *shape) {
  return shape->grid[0] && shape->grid[1] && shape->grid[2] && shape->group[0] && shape->group[1] && shape->group[2];
}

static int kb_load(kb_run *run) {
  kb_loaded *const place = &run->device->loaded[run->entry];
  kb_loaded loaded = {NULL, INT64_MAX, 0};
  int status = KB_OK;
  pthread_mutex_lock(&kb_lock);
  if (!place->handle && !(status = run->backend->load(run, &kb_entries[run->entry], &loaded))) {
    place->max_threads = loaded.max_threads;
    place->static_shared_bytes = loaded.static_shared_bytes;
    __atomic_store_n(&place->handle, loaded.handle, __ATOMIC_RELEASE);
  }
  pthread_mutex_unlock(&kb_lock);
  return status;
}

static int kb_past_limit(kb_run *run, int64_t amount, int64_t limit, const char *what) {
  char sizes[KB_NAME_BYTES] = "";
  int i;
  for (i = 0; i < run->function->size_count; ++i)
    snprintf(sizes + strlen(sizes), sizeof sizes - strlen(sizes), "%s%s=%lld, ", i ? "" : "with ",
             run->function->value_names[i], (long long)run->values[i].whole);
  return kb_refuse(run, "%sthe call needs %lld %s; the device's limit is %lld", sizes, (long long)amount, what,
                   (long long)limit);
}

static int kb_check_launch(kb_run *run) {
  static const char *const groups[] = {"groups along x", "groups along y", "groups along z"};
  static const char *const threads[] = {"threads along x", "threads along y", "threads along z"};
  const kb_shape *const shape = &run->shape, *const limits = &run->device->limits;
  const kb_loaded *const loaded = &run->device->loaded[run->entry];
  int64_t amount = 1;
  int axis;
  if (!__atomic_load_n(&loaded->handle, __ATOMIC_ACQUIRE)) KB_TRY(kb_load(run));
  for (axis = 0; axis < 3; ++axis) {
    if (shape->grid[axis] > limits->grid[axis]) return kb_past_limit(run, shape->grid[axis], limits->grid[axis], groups[axis]);
    if (shape->group[axis] > limits->group[axis]) return kb_past_limit(run, shape->group[axis], limits->group[axis], threads[axis]);
    amount *= shape->group[axis];
  }
  if (amount > loaded->max_threads) return kb_past_limit(run, amount, loaded->max_threads, "threads in a group");
  amount = limits->shared_bytes - loaded->static_shared_bytes;
  if (shape->shared_bytes > amount) return kb_past_limit(run, shape->shared_bytes, amount, "bytes of dynamic shared memory");
  return KB_OK;
}

KB_INLINE int kb_launch(kb_run *run, int entry) {
  run->entry = run->variant->first_entry + entry;
  run->shape = run->next;
  ++run->launches;
  return run->phase == KB_CHECKING ? kb_check_launch(run) : run->phase == KB_LAUNCHING ? run->backend->launch(run) : KB_OK;
}

static int kb_run_phase(kb_run *run, kb_phase phase) {
  run->phase = phase;
  run->fault = NULL;
  run->fills = run->launches = run->turns = 0;
  return run->variant->plan(run);
}

/* Runs a plan that passed its checks. */
static int kb_execute(kb_run *run) {
  const int passed = run->function->array_count;
  int status = KB_OK, made = passed;
  run->will_launch = run->launches > 0;
  /* Checking left the one launch ready to go. */
  if (run->launches == 1 && !run->fills && run->array_count == passed) return run->backend->launch(run);
  while (made < run->array_count && !(status = run->backend->allocate(run, run->bytes[made], &run->arrays[made]))) ++made;
  if (!status && run->fills) status = kb_run_phase(run, KB_FILLING);
  if (!status) status = kb_run_phase(run, KB_LAUNCHING);
  while (made > passed) run->backend->release(run, run->arrays[--made]);
  return status;
}
