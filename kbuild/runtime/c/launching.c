/* ---- Executing a call that was selected. It changes nothing in the call, so threads may share one. ---- */

enum { KB_HOST_ALIGNMENT_BYTES = 256 };

static int kb_perform(kb_run *run, kb_action *action, const uint64_t *addresses) {
  const kb_call *const call = run->call;
  const kb_backend *const backend = call->site->backend;
  const kb_plan *const plan = &call->variant->plan;
  const kb_step *const step = action->step;
  uint64_t params[plan->param_count + 1];
  int i;
  if (step->op == KB_FILL)
    return backend->fill(run, addresses[step->index], step->element, step->dtype->bytes, action->count);
  if (step->op == KB_COPY) {
    if (!backend->copy) return kb_fail(KB_DEVICE_ERROR, "this backend cannot fill the variable %s", step->text);
    /* A call with nothing to launch may not have loaded the module. */
    return call->launch_count
               ? backend->copy(run, step->text, addresses[step->index], action->count * step->dtype->bytes)
               : KB_OK;
  }
  for (i = 0; i < plan->param_count; ++i)
    params[i] = plan->params[i].dtype ? kb_params_of(action)[i] : addresses[plan->params[i].index];
  return backend->launch(run, &plan->entries[step->index], &action->shape, params);
}

/* Allocates, fills and copies, and then launches. */
static int kb_execute(kb_run *run) {
  const kb_call *const call = run->call;
  const kb_backend *const backend = call->site->backend;
  const kb_plan *const plan = &call->variant->plan;
  uint64_t addresses[plan->array_count + 1];
  kb_action *action;
  int status = KB_OK, made, launches;
  for (made = 0; made < plan->given_arrays; ++made)
    addresses[made] = call->site->takes_handles ? (uintptr_t)call->arrays[made].owner : call->arrays[made].address;
  for (; run->scratch && made < plan->array_count; ++made) addresses[made] = run->scratch[made - plan->given_arrays];
  while (made < plan->array_count &&
         !(status = backend->allocate(run, call->scratch_bytes[made - plan->given_arrays], &addresses[made])))
    ++made;
  for (launches = !call->fill_count; launches < 2; ++launches) KB_EACH_ACTION(action, call, plan)
  if (!status && (action->step->op == KB_LAUNCH) == launches) status = kb_perform(run, action, addresses);
  while (!run->scratch && made > plan->given_arrays) backend->release(run, addresses[--made]);
  return status;
}

/* What devices share. On the host, an entry point is a function that takes its parameters as a struct. */

KB_INLINE int kb_param_bytes(const kb_param *param) { return param->dtype ? param->dtype->bytes : (int)sizeof(void *); }

static KB_UNUSED int kb_host_allocate(KB_UNUSED kb_run *run, int64_t bytes, uint64_t *address) {
  void *memory;
  if (posix_memalign(&memory, KB_HOST_ALIGNMENT_BYTES, bytes ? (size_t)bytes : 1))
    return kb_fail(KB_DEVICE_ERROR, "out of memory: cannot allocate %s bytes", kb_amount(bytes).text);
  *address = (uintptr_t)memory;
  return KB_OK;
}

static KB_UNUSED void kb_host_release(KB_UNUSED kb_run *run, uint64_t address) { free((void *)(uintptr_t)address); }

static KB_UNUSED int kb_host_fill(KB_UNUSED kb_run *run, uint64_t address, uint64_t element, int element_bytes,
                                  int64_t count) {
  char *const start = (char *)(uintptr_t)address;
  const size_t bytes = (size_t)count * (size_t)element_bytes;
  size_t filled = (size_t)element_bytes;
  memcpy(start, &element, filled);
  for (; filled < bytes; filled *= 2) memcpy(start + filled, start, filled < bytes - filled ? filled : bytes - filled);
  return KB_OK;
}

static KB_UNUSED int kb_host_launch(kb_run *run, const kb_entry *entry, KB_UNUSED const kb_shape *shape,
                                    uint64_t *params) {
  const kb_plan *const plan = &run->call->variant->plan;
  uint64_t packed[plan->param_count + 1];
  void (*function)(const void *);
  size_t offset = 0;
  int i;
  for (i = 0; i < plan->param_count; ++i) {
    const size_t bytes = (size_t)kb_param_bytes(&plan->params[i]);
    offset += -offset & (bytes - 1);
    memcpy((char *)packed + offset, &params[i], sizeof *params);
    offset += bytes;
  }
  memcpy(&function, &entry->handle, sizeof function);
  function(packed);
  return KB_OK;
}

/* cuLaunchKernel, and hipModuleLaunchKernel. */
typedef int (*kb_driver_launcher)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,
                                  void **, void **);

/* Gives the driver's own status. */
static KB_UNUSED int kb_driver_launch(kb_driver_launcher launch, kb_run *run, const kb_entry *entry,
                                      const kb_shape *shape, uint64_t *params) {
  const int count = run->call->variant->plan.param_count;
  void *pointers[count + 1];
  int i;
  for (i = 0; i < count; ++i) pointers[i] = &params[i];
  return launch(entry->handle, (unsigned)shape->grid[0], (unsigned)shape->grid[1], (unsigned)shape->grid[2],
                (unsigned)shape->group[0], (unsigned)shape->group[1], (unsigned)shape->group[2],
                (unsigned)shape->shared_bytes, run->stream, pointers, NULL);
}
