/* ---- Walking a plan. It only records what is to be done, so every check comes before the first launch. ---- */

/* A host loop that never ends must become an error, not a hang. */
#ifndef KB_MAX_LOOP_TURNS
#define KB_MAX_LOOP_TURNS 1000000
#endif
typedef struct {
  kb_call *call;
  const kb_plan *plan;
  kb_value *values;
  kb_scope scope;
  int turns;
} kb_walk;

KB_INLINE size_t kb_action_bytes(const kb_plan *plan) {
  return sizeof(kb_action) + (size_t)plan->param_count * sizeof(uint64_t);
}
KB_INLINE uint64_t *kb_params_of(kb_action *action) { return (uint64_t *)(action + 1); }
#define KB_EACH_ACTION(action, call, plan)                                                                     \
  for (action = (kb_action *)(void *)(call)->actions; (char *)action < (call)->actions + (call)->action_bytes; \
       action = (kb_action *)(void *)((char *)action + kb_action_bytes(plan)))

/* Moves what was in a call's own block of memory, or what has outgrown that already. */
static void *kb_grow(void *old, const void *first, size_t used, size_t room) {
  void *const grown = old == first ? malloc(room) : realloc(old, room);
  if (!grown) kb_fail(KB_DEVICE_ERROR, "out of memory");
  return grown && old == first ? memcpy(grown, old, used) : grown;
}

static kb_action *kb_record(kb_walk *walk, const kb_step *step) {
  kb_call *const call = walk->call;
  const size_t used = call->action_bytes, needed = used + kb_action_bytes(walk->plan);
  kb_action *action;
  if (needed > call->action_room) {
    char *const grown = kb_grow(call->actions, kb_first_actions(call), used, 2 * needed);
    if (!grown) return NULL;
    call->actions = grown, call->action_room = 2 * needed;
  }
  call->action_bytes = needed;
  action = (kb_action *)(void *)(call->actions + used);
  action->step = step;
  return action;
}

KB_INLINE int kb_value_of(kb_walk *walk, const kb_expression *expression, kb_value *value) {
  *value = kb_evaluate(&walk->scope, &expression->root);
  return walk->scope.fault ? kb_refuse(walk->call, "%s %s", expression->text, walk->scope.fault) : KB_OK;
}

/* A number of groups, threads, bytes or elements. */
KB_INLINE int kb_count_of(kb_walk *walk, const kb_expression *expression, int64_t *count) {
  *count = kb_truncated(&walk->scope, kb_evaluate(&walk->scope, &expression->root));
  if (*count < 0) *count = 0;
  return walk->scope.fault ? kb_refuse(walk->call, "%s %s", expression->text, walk->scope.fault) : KB_OK;
}

/* Each is in the low bytes of its word. A host scalar that is first set after this launch is not read by it. */
KB_INLINE int kb_pack_scalar(kb_walk *walk, const kb_param *param, uint64_t *word) {
  const kb_value value = walk->values[param->index];
  const int is_beyond = kb_is_real(value) && !(fabs(kb_double(value)) < 0x1p64);
  kb_wide whole;
  if (param->dtype->kind == 'f') return *word = kb_float_bits(param->dtype, kb_double(value)), KB_OK;
  whole = kb_is_real(value) && !is_beyond ? (kb_wide)kb_double(value) : kb_whole(value);
  if (is_beyond || kb_wrap(param->dtype, whole) != whole)
    return kb_refuse(walk->call, "'%s' is %s, which overflows the kernel's %s", param->name, kb_number(value).text,
                     param->dtype->name);
  return *word = (uint64_t)whole, KB_OK;
}

/* With no groups on some axis, it does nothing. */
static int kb_walk_launch(kb_walk *walk, const kb_step *step) {
  kb_shape shape;
  kb_action *action;
  int is_empty = 0, i;
  for (i = 0; i < 3; ++i) {
    KB_TRY(kb_count_of(walk, &step->expressions[i], &shape.grid[i]));
    KB_TRY(kb_count_of(walk, &step->expressions[3 + i], &shape.group[i]));
    is_empty |= !shape.grid[i] || !shape.group[i];
  }
  if (is_empty) return KB_OK;
  KB_TRY(kb_count_of(walk, &step->expressions[6], &shape.shared_bytes));
  if (!(action = kb_record(walk, step))) return KB_DEVICE_ERROR;
  action->shape = shape;
  ++walk->call->launch_count;
  for (i = 0; i < walk->plan->param_count; ++i)
    if (walk->plan->params[i].dtype) KB_TRY(kb_pack_scalar(walk, &walk->plan->params[i], &kb_params_of(action)[i]));
  return KB_OK;
}

static int kb_walk_array(kb_walk *walk, const kb_step *step) {
  kb_action *action;
  int64_t count, bytes;
  KB_TRY(kb_count_of(walk, step->expressions, &count));
  if (__builtin_mul_overflow(count, (int64_t)step->dtype->bytes, &bytes))
    return kb_refuse(walk->call, "%s elements overflow 64 bits", step->expressions->text);
  if (step->op == KB_SCRATCH) walk->call->scratch_bytes[step->index - walk->plan->given_arrays] = bytes;
  if (step->op == KB_SCRATCH || !count) return KB_OK;
  if (!(action = kb_record(walk, step))) return KB_DEVICE_ERROR;
  action->count = count;
  ++walk->call->fill_count;
  return KB_OK;
}

static int kb_broken_constraint(const kb_walk *walk, const kb_step *step) {
  kb_phrase given = {""};
  kb_list_names(&given, &step->expressions->root, walk->values);
  return kb_explain_refusal(walk->call, given.text[0] ? "%s (%s)" : "%s%s", step->text, given.text);
}

static int kb_walk_steps(kb_walk *walk, kb_steps steps) {
  const kb_step *step;
  kb_value value;
  for (step = steps.items; step < steps.items + steps.count; ++step) {
    if (step->op >= KB_SCRATCH && step->op <= KB_LAUNCH) {
      KB_TRY(step->op == KB_LAUNCH ? kb_walk_launch(walk, step) : kb_walk_array(walk, step));
      continue;
    }
    KB_TRY(kb_value_of(walk, step->expressions, &value));
    if (step->op == KB_LET) walk->values[step->index] = value;
    if (step->op == KB_REQUIRE && !kb_true(value))
      return walk->call->explains ? kb_broken_constraint(walk, step) : KB_BAD_ARGUMENT;
    if (step->op == KB_IF) KB_TRY(kb_walk_steps(walk, kb_true(value) ? step->then : step->otherwise));
    while (step->op == KB_WHILE && kb_true(value)) {
      if (++walk->turns > KB_MAX_LOOP_TURNS)
        return kb_refuse(walk->call, "the host loop on %s runs over %d times", step->expressions->text,
                         KB_MAX_LOOP_TURNS);
      KB_TRY(kb_walk_steps(walk, step->then));
      KB_TRY(kb_value_of(walk, step->expressions, &value));
    }
  }
  return KB_OK;
}

static int kb_walk_plan(kb_call *call, const kb_plan *plan) {
  const int scratch_count = plan->array_count - plan->given_arrays;
  kb_value values[plan->value_count + 1];
  kb_walk walk = {call, plan, values, {values, NULL}, 0};
  int i;
  if (scratch_count > call->scratch_room) {
    int64_t *const grown =
        kb_grow(call->scratch_bytes, kb_first_scratch(call), 0, (size_t)scratch_count * sizeof *grown);
    if (!grown) return KB_DEVICE_ERROR;
    call->scratch_bytes = grown, call->scratch_room = scratch_count;
  }
  for (i = 0; i < scratch_count; ++i) call->scratch_bytes[i] = 0;
  for (i = 0; i < plan->given_values; ++i) values[i] = call->values[i];
  for (; i < plan->value_count; ++i) values[i].bits = 0, values[i].kind = KB_UNKNOWN;
  call->action_bytes = 0, call->launch_count = call->fill_count = 0;
  return kb_walk_steps(&walk, plan->steps);
}
