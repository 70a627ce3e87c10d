/* ---- Selection ---- */

/* Another name outweighs any difference in parallelism. */
#define KB_OTHER_NAME ((int64_t)1 << 32)
/* Distances are compared in steps this fine, so that rounding never settles a tie, here or in a browser. */
#define KB_DISTANCE_STEPS 1e6
/* So many rows fill any device. More of them change the winner far less than their length does. */
#define KB_MANY_ROWS 256.0
#define KB_EXTRA_ROWS_WEIGHT 0.25

static double kb_log_size(double size, int kind) {
  if (kind == KB_ROW_COUNT && size > KB_MANY_ROWS)
    return log(KB_MANY_ROWS) + KB_EXTRA_ROWS_WEIGHT * log(size / KB_MANY_ROWS);
  return kind != KB_STRIDE && size > 1 ? log(size) : 0;
}

/* Takes the ranking of the closest tuned hardware, or else the untuned one. */
static void kb_identify(kb_site *site, const kb_hardware *hardware) {
  int64_t least = INT64_MAX;
  int i;
  site->ranking = &site->rankings[site->ranking_count - 1];
  for (i = 0; i < site->ranking_count - 1; ++i) {
    const kb_hardware *const tuned = &site->rankings[i].hardware;
    const int64_t apart = kb_magnitude((int64_t)tuned->parallelism - hardware->parallelism) +
                          (strcmp(tuned->name, hardware->name) ? KB_OTHER_NAME : 0);
    if (!strcmp(tuned->fingerprint, hardware->fingerprint) && apart < least)
      least = apart, site->ranking = &site->rankings[i];
  }
  site->match = least ? "fingerprint" : "exact";
}

static int kb_past_limit(kb_call *call, int64_t amount, int64_t limit, const char *what, char axis) {
  const kb_kernel *const kernel = call->kernel;
  kb_phrase given = {""};
  int i;
  if (!call->explains) return KB_BAD_ARGUMENT;
  for (i = 0; i < kernel->size_count; ++i)
    kb_append(&given, "%s=%s, ", kernel->value_names[i], kb_number(call->values[i]).text);
  return kb_explain_refusal(call, "%s%sthe call needs %s %s%s%.1s; the device's limit is %s",
                            given.text[0] ? "with " : "", given.text, kb_amount(amount).text, what,
                            axis ? " along " : "", &axis, kb_amount(limit).text);
}

KB_INLINE int64_t kb_saturated(kb_wide whole) { return whole < INT64_MAX ? (int64_t)whole : INT64_MAX; }

static int kb_check_launch(kb_call *call, kb_entry *entry, const kb_shape *shape) {
#define KB_WITHIN(amount, limit, what, axis) \
  if ((amount) > (limit)) return kb_past_limit(call, amount, limit, what, axis)
  const kb_site *const site = call->site;
  int64_t threads = 1;
  int at;
  if (!__atomic_load_n(&entry->handle, __ATOMIC_ACQUIRE)) KB_TRY(site->backend->load(call, entry));
  for (at = 0; at < 3; ++at) {
    KB_WITHIN(shape->grid[at], site->limits.grid[at], "groups", "xyz"[at]);
    KB_WITHIN(shape->group[at], site->limits.group[at], "threads", "xyz"[at]);
    KB_WITHIN(kb_saturated((kb_wide)shape->grid[at] * shape->group[at]), site->max_axis_threads, "threads", "xyz"[at]);
    threads = kb_saturated((kb_wide)threads * shape->group[at]);
  }
  KB_WITHIN(threads, entry->max_threads, "threads in a group", 0);
  KB_WITHIN(kb_saturated((kb_wide)shape->shared_bytes + entry->static_shared_bytes), site->limits.shared_bytes,
            "bytes of shared memory", 0);
#undef KB_WITHIN
  return KB_OK;
}

/* If the variant takes the call, the call is ready to execute. */
static int kb_try_variant(kb_call *call, kb_variant *variant) {
  const kb_backend *const backend = call->site->backend;
  kb_action *action;
  int i;
  call->variant = variant;
  for (i = 0; i < call->kernel->array_count && !call->site->is_staged; ++i)
    if (call->arrays[i].address & (uint64_t)(variant->alignments[i] - 1))
      return kb_refuse(call, "'%s' is not aligned to %d bytes", call->kernel->arrays[i].name, variant->alignments[i]);
  KB_TRY(kb_walk_plan(call, &variant->plan));
  if (backend->load) KB_EACH_ACTION(action, call, &variant->plan)
  if (action->step->op == KB_LAUNCH)
    KB_TRY(kb_check_launch(call, &variant->plan.entries[action->step->index], &action->shape));
  return backend->accept ? backend->accept(call) : KB_OK;
}

typedef struct {
  kb_call *call;
  char *is_tried;
  int status;
} kb_search;

/* One that a driver turned down, such as PTX that is newer than it is, is offered again only as a last resort. */
KB_INLINE int kb_is_candidate(const kb_search *search, int place) {
  const kb_call *const call = search->call;
  const kb_variant *const variant = &call->site->variants[place];
  return !search->is_tried[place] && variant->preference >= 0 &&
         variant->shared_bytes <= call->site->limits.shared_bytes &&
         variant->is_for_views == (call->has_views && !call->site->is_staged) &&
         (call->explains || !__atomic_load_n(&variant->failed_to_load, __ATOMIC_RELAXED));
}

/* Whether the search is over. */
static int kb_ends_with(kb_search *search, int place) {
  kb_variant *const variant = &search->call->site->variants[place];
  int status;
  if (!kb_is_candidate(search, place)) return 0;
  search->is_tried[place] = 1;
  status = kb_try_variant(search->call, variant);
  if (status == KB_DEVICE_ERROR || (!status && search->call->explains))
    __atomic_store_n(&variant->failed_to_load, status != KB_OK, __ATOMIC_RELAXED);
  if (status != KB_DEVICE_ERROR) search->status = status;
  return status == KB_OK || status == KB_INTERRUPTED;
}

/* Tries the workloads by their log distance from the call's sizes, and in each the fastest variant first. */
static int kb_ends_with_timed(kb_search *search, const kb_ranking *ranking) {
  const kb_kernel *const kernel = search->call->kernel;
  const int count = ranking->workload_count;
  double distances[count + 1];
  int turn, at, i;
  for (i = 0; i < count; ++i) distances[i] = 0;
  for (at = 0; at < kernel->size_count && count > 1; ++at) {
    const double own = kb_log_size(kb_double(search->call->values[at]), kernel->size_kinds[at]);
    for (i = 0; i < count; ++i)
      distances[i] += (ranking->workloads[i].log_sizes[at] - own) * (ranking->workloads[i].log_sizes[at] - own);
  }
  for (i = 0; i < count; ++i)
    distances[i] = distances[i] < 1e9 ? (double)(int64_t)(distances[i] * KB_DISTANCE_STEPS) : 1e15;
  for (turn = 0; turn < count; ++turn) {
    for (at = 0, i = 1; i < count; ++i) at = distances[i] < distances[at] ? i : at;
    distances[at] = INFINITY;
    for (i = 0; i < ranking->workloads[at].best_first.count; ++i)
      if (kb_ends_with(search, ranking->workloads[at].best_first.items[i])) return 1;
  }
  return 0;
}

/* Tries the archs that the device prefers first, and of those the least cost. One that has no value comes last. */
static int kb_ends_with_untimed(kb_search *search, kb_indices places) {
  const kb_variant *const variants = search->call->site->variants;
  double costs[places.count + 1];
  int best, i;
  for (i = 0; i < places.count; ++i) costs[i] = NAN;
  do {
    int most = 0;
    for (i = 0; i < places.count; ++i)
      if (kb_is_candidate(search, places.items[i]) && variants[places.items[i]].preference > most)
        most = variants[places.items[i]].preference;
    for (best = KB_NONE, i = 0; i < places.count; ++i) {
      const kb_variant *const variant = &variants[places.items[i]];
      if (variant->preference != most || !kb_is_candidate(search, places.items[i])) continue;
      if (isnan(costs[i])) {
        kb_scope scope = {search->call->values, NULL};
        costs[i] = variant->has_cost ? kb_double(kb_evaluate(&scope, &variant->cost.root)) : 0;
        if (scope.fault) costs[i] = INFINITY;
      }
      if (best == KB_NONE || costs[i] < costs[best]) best = i;
    }
    if (best == KB_NONE) return 0;
  } while (!kb_ends_with(search, places.items[best]));
  return 1;
}

static int kb_search_site(kb_call *call) {
  const kb_ranking *const ranking = call->site->ranking;
  char is_tried[call->site->variant_count + 1];
  kb_search search = {call, memset(is_tried, 0, sizeof is_tried), KB_UNAVAILABLE};
  call->match = call->site->match;
  if (kb_ends_with_timed(&search, ranking) || kb_ends_with_untimed(&search, ranking->passed)) return search.status;
  call->match = "untuned";
  kb_ends_with_untimed(&search, ranking->unchecked);
  return search.status;
}

/* With KB_UNAVAILABLE, the message has what the driver said, if anything. */
static int kb_select(kb_call *call, kb_site *site) {
  int status, i;
  call->site = site, call->explains = call->refusals = 0;
  KB_TRY(kb_describe_layouts(call));
  if ((status = kb_search_site(call)) == KB_BAD_ARGUMENT || status == KB_UNAVAILABLE) {
    kb_message[0] = 0, call->explains = 1;
    status = kb_search_site(call);
  }
  if (status == KB_OK) kb_message[0] = 0;
  if (status != KB_UNAVAILABLE || !call->has_views || site->is_staged || kb_message[0]) return status;
  for (i = 0; i < site->variant_count && site->variants[i].preference < 0;) ++i;
  if (i == site->variant_count) return status;
  for (i = 0; !call->arrays[i].is_view || call->kernel->arrays[i].is_strided;) ++i;
  return kb_not_contiguous(&call->kernel->arrays[i]);
}
