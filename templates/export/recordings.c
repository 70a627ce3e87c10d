/* ---- Arrays on a queue's device, and calls that are kept to be replayed ---- */

struct kb_recording {
  const kb_driver *driver;
  kb_run run; /* On the queue that it began with, and with the scratch that its calls share. */
  kb_call **calls;
  int call_count, scratch_count, has_failed;
  uint64_t *scratch;
  void *graph;
};
static __thread kb_recording *kb_recorder;

static int kb_open_queue(int backend, void *stream, const kb_driver **driver, kb_run *run) {
  kb_device *device;
  kb_message[0] = 0, kb_latest.variant = NULL;
  if (backend < 0 || backend >= KB_BACKENDS) return kb_mistake("'queue' is not a queue");
  KB_TRY((*driver = kb_drivers[backend])->open(stream, &device));
  *run = (kb_run){NULL, stream, device, NULL};
  return KB_OK;
}

static int kb_new_array(int backend, void *stream, int64_t bytes, void **array) {
  const kb_driver *driver;
  uint64_t address;
  kb_run run;
  if (!array || bytes < 0) return kb_mistake("it takes a number of bytes, and a place for the array");
  *array = NULL;
  KB_TRY(kb_open_queue(backend, stream, &driver, &run));
  KB_TRY(driver->core.allocate(&run, bytes, &address));
  *array = (void *)(uintptr_t)address;
  return KB_OK;
}

static int kb_free_array(int backend, void *stream, void *array) {
  const kb_driver *driver;
  kb_run run;
  KB_TRY(kb_open_queue(backend, stream, &driver, &run));
  if (array) driver->core.release(&run, (uintptr_t)array);
  return KB_OK;
}

static int kb_transfer(int backend, void *stream, const void *array, const void *host, int64_t bytes, int is_write) {
  const kb_driver *driver;
  kb_run run;
  KB_TRY(kb_open_queue(backend, stream, &driver, &run));
  if (kb_recorder) return kb_mistake("this thread is recording, so its calls have not run");
  if (bytes < 0 || (bytes && !(array && host))) return kb_mistake("a pointer is NULL, or the bytes are below 0");
  return bytes ? driver->transfer(stream, (uintptr_t)array, (void *)(uintptr_t)host, (size_t)bytes, is_write) : KB_OK;
}

static int kb_begin_recording(int backend, void *stream) {
  kb_recording own = {0};
  KB_TRY(kb_open_queue(backend, stream, &own.driver, &own.run));
  if (kb_recorder) return kb_mistake("this thread is recording already");
  if (!(kb_recorder = malloc(sizeof own))) return kb_fail(KB_DEVICE_ERROR, "out of memory");
  *kb_recorder = own;
  return KB_OK;
}

/* Takes the call over. */
static int kb_keep_call(kb_call **call, const kb_device *device) {
  kb_recording *const own = kb_recorder;
  kb_call **calls;
  if (device != own->run.context) return kb_mistake("the recording began on another device");
  if (!(calls = realloc(own->calls, (size_t)(own->call_count + 1) * sizeof *calls)))
    return kb_fail(KB_DEVICE_ERROR, "out of memory");
  (own->calls = calls)[own->call_count++] = *call, *call = NULL;
  return KB_OK;
}

KB_INLINE int kb_scratch_count(const kb_call *call) {
  return call->variant->plan.array_count - call->variant->plan.given_arrays;
}

/* The calls run one after another, so they share their scratch. */
static int kb_allocate_scratch(kb_recording *own) {
  int most = 0, i;
  for (i = 0; i < own->call_count; ++i)
    if (kb_scratch_count(own->calls[i]) > most) most = kb_scratch_count(own->calls[i]);
  if (!(own->run.scratch = own->scratch = calloc((size_t)most + 1, sizeof *own->scratch)))
    return kb_fail(KB_DEVICE_ERROR, "out of memory");
  for (; own->scratch_count < most; ++own->scratch_count) {
    const int slot = own->scratch_count;
    int64_t bytes = 0;
    for (i = 0; i < own->call_count; ++i)
      if (slot < kb_scratch_count(own->calls[i]) && own->calls[i]->scratch_bytes[slot] > bytes)
        bytes = own->calls[i]->scratch_bytes[slot];
    KB_TRY(own->driver->core.allocate(&own->run, bytes, &own->scratch[slot]));
  }
  return KB_OK;
}

static int kb_run_recorded(const void *recording, void *stream) {
  const kb_recording *const own = recording;
  kb_run run = own->run;
  int i;
  for (run.stream = stream, i = 0; i < own->call_count; ++i) {
    run.call = own->calls[i];
    KB_TRY(kb_execute(&run));
  }
  return KB_OK;
}

static void kb_free_recording(kb_recording *own) {
  if (!own) return;
  if (own->graph) own->driver->streams->destroy_executable(own->graph);
  while (own->scratch_count) own->driver->core.release(&own->run, own->scratch[--own->scratch_count]);
  while (own->call_count) kb_end(own->calls[--own->call_count]);
  free(own->scratch), free(own->calls), free(own);
}

static int kb_end_recording(kb_recording **result) {
  kb_recording *const own = kb_recorder;
  int status;
  kb_message[0] = 0, kb_latest.variant = NULL, kb_recorder = NULL;
  if (result) *result = NULL;
  if (!own) return kb_mistake("this thread is not recording");
  status = !result           ? kb_mistake("there is no place for the recording")
           : own->has_failed ? kb_mistake("a call failed, so the recording is not whole")
                             : kb_allocate_scratch(own);
  if (!status && own->driver->streams) status = kb_capture(own->driver->streams, kb_run_recorded, own, &own->graph);
  if (status) kb_free_recording(own);
  else *result = own;
  return status;
}

static int kb_replay(const kb_recording *own) {
  kb_device *device;
  kb_message[0] = 0, kb_latest.variant = NULL;
  if (!own || kb_recorder) return kb_mistake(own ? "this thread is recording" : "the recording is NULL");
  KB_TRY(own->driver->open(own->run.stream, &device));
  if (device != own->run.context) return kb_mistake("the recording was made on another device");
  if (!own->graph) return kb_run_recorded(own, own->run.stream);
  return own->driver->streams->status("launching a graph", own->driver->streams->launch(own->graph, own->run.stream));
}
