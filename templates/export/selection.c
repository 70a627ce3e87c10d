/* ---- Selection ---- */

/* Another name outweighs any difference in parallelism. */
#define KB_OTHER_NAME ((int64_t)1 << 32)

/* Finishes a device whose names its backend has filled in. `preference` is that of an arch. */
static void kb_identify(kb_device *device, int backend, int (*preference)(const kb_device *, const char *)) {
  char *const texts[] = {device->fingerprint, device->name};
  char *letter;
  int i;
  for (i = 0; i < KB_TARGETS; ++i)
    device->preference[i] = kb_targets[i].backend == backend ? preference(device, kb_targets[i].arch) : -1;
  for (i = 0; i < 2; ++i)
    for (letter = texts[i]; *letter; ++letter)
      if (!(*letter >= '0' && *letter <= '9') && !((*letter | 32) >= 'a' && (*letter | 32) <= 'z')) *letter = '-';
  for (i = 0; i <= KB_HARDWARE; ++i) {
    const kb_hardware *const tuned = &kb_tuned_on[i];
    const int64_t apart = abs(tuned->parallelism - device->parallelism) + (strcmp(tuned->name, device->name) ? KB_OTHER_NAME : 0);
    device->remoteness[i] = strcmp(tuned->fingerprint, device->fingerprint) ? -1 : apart;
  }
}

static int kb_check_arrays(kb_run *run) {
  const kb_function *const function = run->function;
  int a, b;
  for (a = 0; a < function->size_count; ++a)
    if (run->values[a].whole < 0) return kb_fail(run, KB_BAD_ARGUMENT, "the size '%s' is negative", function->value_names[a]);
  KB_TRY(function->measure(run));
  for (b = 0; b < function->array_count; ++b) {
    if (!run->bytes[b]) continue;
    if (!run->arrays[b]) return kb_fail(run, KB_BAD_ARGUMENT, "'%s' is NULL", function->arrays[b].name);
    for (a = 0; a < b; ++a) {
      const int written = function->arrays[a].is_written + function->arrays[b].is_written;
      const int64_t distance = (int64_t)(run->arrays[a] - run->arrays[b]);
      if (!written || !run->bytes[a] || distance <= -run->bytes[a] || distance >= run->bytes[b]) continue;
      if (distance || !function->in_place || written > 1 || run->bytes[a] != run->bytes[b])
        return kb_fail(run, KB_BAD_ARGUMENT, "'%s' and '%s' overlap in memory, and the kernel writes one of them",
                       function->arrays[a].name, function->arrays[b].name);
    }
  }
  return KB_OK;
}

static const kb_case *kb_find_case(kb_run *run) {
  const kb_function *const function = run->function;
  const kb_value *const given = run->values + function->size_count;
  int i, same, most = 0;
  for (i = 0; i < function->case_count; ++i) {
    for (same = 0; same < function->specialize_count && function->cases[i].specialize[same] == kb_double(given[same]);) ++same;
    if (same == function->specialize_count) return &function->cases[i];
    if (same > most) most = same;
  }
  kb_fail(run, KB_BAD_ARGUMENT, "'%s' is %.17g, which the kernel was not built for",
          function->value_names[function->size_count + most], kb_double(given[most]));
  return NULL;
}

/* The closest tuned hardware's ranking, or else the untuned one. */
static const kb_ranking *kb_find_ranking(const kb_run *run, const kb_case *own) {
  const int64_t *const remoteness = run->device->remoteness;
  const kb_ranking *best = NULL, *one;
  for (one = own->rankings; one < own->rankings + own->ranking_count; ++one) {
    if (one->backend != run->backend_index) continue;
    if (one->hardware < 0) return best ? best : one;
    if (remoteness[one->hardware] >= 0 && (!best || remoteness[one->hardware] < remoteness[best->hardware])) best = one;
  }
  return NULL;
}

static double kb_log_size(double size, int counts_rows) {
  if (counts_rows && size > KB_MANY_ROWS) return log(KB_MANY_ROWS) + KB_EXTRA_ROWS_WEIGHT * log(size / KB_MANY_ROWS);
  return log(size > 1 ? size : 1);
}

/* The workload's log distance from the call's sizes, with its place in the table to settle ties. */
static int64_t kb_farness(const kb_run *run, const kb_ranking *ranking, int place) {
  double sum = 0;
  int i;
  for (i = 0; i < run->function->size_count && ranking->workload_count > 1; ++i) {
    const double tuned = ranking->workloads[place].sizes[i], size = kb_double(run->values[i]);
    const int counts_rows = run->function->counts_rows[i];
    const double apart = kb_log_size(tuned, counts_rows) - kb_log_size(size, counts_rows);
    sum += apart * apart;
  }
  return (int64_t)(sum * KB_DISTANCE_STEPS) * ranking->workload_count + place;
}

typedef struct { const kb_case *own; int was_refused; char tried[KB_MAX_VARIANTS]; } kb_search;

/* Whether the variant takes the call. If so, `run` is ready to execute it. */
static int kb_takes(kb_run *run, kb_search *search, int place) {
  const kb_variant *const variant = &search->own->variants[place];
  int i, status = KB_OK;
  if (search->tried[place]) return 0;
  search->tried[place] = 1;
  if (run->device->preference[variant->target] < 0 || variant->shared_bytes > run->device->limits.shared_bytes) return 0;
  run->variant = variant;
  run->array_count = run->function->array_count;
  for (i = 0; i < run->array_count && !status; ++i)
    if (run->arrays[i] & (uint64_t)(variant->alignments[i] - 1))
      status = kb_refuse(run, "'%s' is not aligned to %d bytes", run->function->arrays[i].name, variant->alignments[i]);
  if (!status) status = kb_run_phase(run, KB_CHECKING);
  search->was_refused |= status == KB_BAD_ARGUMENT;
  return !status;
}

static int kb_takes_timed(kb_run *run, kb_search *search, const kb_ranking *ranking) {
  int64_t done = -1;
  int turn, i;
  for (turn = 0; turn < ranking->workload_count; ++turn) {
    const kb_workload *nearest = ranking->workloads;
    int64_t least = INT64_MAX;
    for (i = 0; i < ranking->workload_count; ++i) {
      const int64_t farness = kb_farness(run, ranking, i);
      if (farness > done && farness < least) least = farness, nearest = &ranking->workloads[i];
    }
    done = least;
    for (i = 0; i < nearest->count; ++i)
      if (kb_takes(run, search, nearest->best_first[i])) return 1;
  }
  return 0;
}

/* One that has no value comes last. */
static kb_value kb_cost(kb_run *run, const kb_variant *variant) {
  kb_value cost;
  run->fault = NULL;
  cost = variant->cost ? variant->cost(run) : kb_int(0);
  return run->fault ? kb_real(INFINITY) : cost;
}

/* Tries part of the untimed list: the archs that the device prefers first, and of those the least cost. */
static int kb_takes_untimed(kb_run *run, kb_search *search, const int *begin, const int *end) {
  for (;;) {
    const int *best = NULL, *one;
    kb_value least = kb_int(0), cost;
    int most = 0;
    for (one = begin; one < end; ++one) {
      const kb_variant *const variant = &search->own->variants[*one];
      const int preference = run->device->preference[variant->target];
      if (search->tried[*one] || preference < most) continue;
      cost = kb_cost(run, variant);
      if (!best || preference > most || kb_compare(cost, least) < 0) most = preference, least = cost, best = one;
    }
    if (!best) return 0;
    if (kb_takes(run, search, *best)) return 1;
  }
}

static int kb_choose(kb_run *run, const kb_case *own) {
  const kb_ranking *const ranking = kb_find_ranking(run, own);
  kb_search search = {own, 0, {0}};
  if (ranking) {
    const int *const passed_end = ranking->untimed + ranking->passed_count;
    run->match = ranking->hardware >= 0 && run->device->remoteness[ranking->hardware] ? "fingerprint" : "exact";
    if (kb_takes_timed(run, &search, ranking) || kb_takes_untimed(run, &search, ranking->untimed, passed_end)) return KB_OK;
    run->match = "untuned";
    if (kb_takes_untimed(run, &search, passed_end, ranking->untimed + ranking->untimed_count)) return KB_OK;
  }
  return search.was_refused ? KB_BAD_ARGUMENT : KB_UNAVAILABLE;
}

static void kb_explain_mismatch(const kb_run *run, const kb_case *own) {
  char listed[KB_TARGETS] = {0};
  int i;
  kb_fail(run, KB_UNAVAILABLE, "no variant can run on this %s (%s); it was built for", run->device->name, run->device->fingerprint);
  for (i = 0; i < own->variant_count; ++i) {
    if (!listed[own->variants[i].target]) kb_say(" %s", kb_targets[own->variants[i].target].name);
    listed[own->variants[i].target] = 1;
  }
}

static int kb_call(const kb_function *function, const kb_backend *const *backends, int backend, void *stream,
                   const kb_value *values, const void *const *arrays) {
  const kb_case *own;
  kb_run run;
  int i, status;
  kb_latest.variant = NULL;
  kb_latest.error[0] = 0;
  run.function = function;
  run.stream = stream;
  run.values = values;
  run.fault = NULL;
  run.explains = 0;
  if (backend < 0 || backend >= KB_BACKENDS) return kb_fail(&run, KB_BAD_ARGUMENT, "'queue' is not a queue");
  run.backend = backends[run.backend_index = backend];
  for (i = 0; i < KB_MAX_ARRAYS; ++i) run.arrays[i] = i < function->array_count ? (uintptr_t)arrays[i] : 0;
  if (!(own = kb_find_case(&run))) return KB_BAD_ARGUMENT;
  KB_TRY(kb_check_arrays(&run));
  KB_TRY(run.backend->open(&run));
  if ((status = kb_choose(&run, own))) {
    run.explains = 1;
    if ((status = kb_choose(&run, own)) == KB_UNAVAILABLE) kb_explain_mismatch(&run, own);
    if (status) return status;
  }
  /* A variant that did not load gave a reason, which no longer matters. */
  kb_latest.error[0] = 0;
  KB_TRY(kb_execute(&run));
  kb_latest.variant = run.variant->name;
  kb_latest.match = run.match;
  return KB_OK;
}
