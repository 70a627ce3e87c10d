/* ---- The calls that the header declares ---- */

static int kb_find_embedded(KB_UNUSED kb_library *library, kb_binary *binary) {
  const kb_binary *one = kb_embedded;
  while (one->name && strcmp(one->name, binary->name)) ++one;
  if (!one->name) return kb_fail(KB_DEVICE_ERROR, "there is no %s", binary->name);
  *binary = *one;
  return KB_OK;
}

static int kb_find_library(kb_library **found) {
  static kb_library embedded;
  kb_binary tables = {KB_TABLES_MEMBER, NULL, 0};
  int status = KB_OK;
  if ((*found = __atomic_load_n(&kb_library_in_use, __ATOMIC_ACQUIRE))) return KB_OK;
  if (!kb_embedded->name) return kb_fail(KB_UNAVAILABLE, "no bundle is embedded, and none has been loaded");
  pthread_mutex_lock(&kb_lock);
  if (!kb_library_in_use && !(status = kb_find_embedded(NULL, &tables)) &&
      !(status = kb_read_library(&tables, &embedded))) {
    embedded.find_binary = kb_find_embedded;
    __atomic_store_n(&kb_library_in_use, &embedded, __ATOMIC_RELEASE);
  }
  *found = kb_library_in_use;
  pthread_mutex_unlock(&kb_lock);
  return status;
}

typedef struct {
  kb_library *library;
  kb_listed_kernel *kernel;
  const kb_driver *driver;
  kb_call *call;
  kb_room room;
} kb_request;

/* `likely` is the kernel's place in the bundle that was exported. */
static int kb_start(kb_request *request, int backend, const char *name, int likely) {
  kb_library *library;
  int at = likely;
  kb_message[0] = 0, kb_latest.variant = NULL, request->call = NULL;
  if (backend < 0 || backend >= KB_BACKENDS) return kb_mistake("'queue' is not a queue");
  KB_TRY(kb_find_library(&library));
  if (at >= library->kernel_count || strcmp(library->kernels[at].core.name, name))
    for (at = 0; at < library->kernel_count && strcmp(library->kernels[at].core.name, name);) ++at;
  if (at == library->kernel_count) return kb_fail(KB_UNAVAILABLE, "the bundle has no kernel '%s' that C can run", name);
  request->library = library, request->kernel = &library->kernels[at], request->driver = kb_drivers[backend];
  return (request->call = kb_begin(&request->kernel->core, NULL, kb_recorder ? NULL : &request->room))
             ? KB_OK
             : kb_fail(KB_DEVICE_ERROR, "out of memory");
}

static int kb_give_array(const kb_request *request, int place, const void *data) {
  kb_array *const array = &request->call->arrays[place];
  if (!data && request->kernel->core.arrays[place].presence != KB_NONE)
    return array->form = KB_ABSENT, array->dtype = NULL, KB_OK;
  array->is_writable = 1;
  if (!request->driver->measure || !data) return array->address = (uintptr_t)data, KB_OK;
  array->owner = data;
  return request->driver->measure(data, &array->capacity)
             ? kb_mistake("'%s' is not a buffer", request->kernel->core.arrays[place].name)
             : KB_OK;
}

static int kb_perform_request(kb_request *request, void *stream) {
  kb_call *const call = request->call;
  const kb_kernel *const kernel = call->kernel;
  const kb_value *const scalars = call->values + kernel->size_count + kernel->specialize_count;
  kb_run run = {call, stream, NULL, NULL};
  kb_open_site *site;
  int status, i;
  KB_TRY(kb_find_case(call));
  KB_TRY(kb_find_shapes(call));
  for (i = 0; i < kernel->array_count; ++i)
    if (call->arrays[i].bytes && !call->arrays[i].address && !call->arrays[i].owner)
      return kb_mistake("'%s' is NULL", kernel->arrays[i].name);
  KB_TRY(kb_check_memory(call));
  for (i = 0; i < kernel->scalar_count; ++i) {
    const int is_u64 =
        call->own->scalars[i]->kind == 'u' && call->own->scalars[i]->bytes == 8 && scalars[i].kind == KB_WHOLE;
    KB_TRY(kb_set_scalar(call, i, is_u64 ? kb_unsigned((uint64_t)scalars[i].bits) : scalars[i]));
  }
  KB_TRY(kb_find_site(request->library, request->kernel, call->own, request->driver, stream, &site));
  if ((status = kb_select(call, &site->core))) return status == KB_UNAVAILABLE ? kb_explain_mismatch(site) : status;
  run.context = site->device;
  KB_TRY(kb_recorder ? kb_keep_call(&request->call, site->device) : kb_execute(&run));
  kb_latest.variant = call->variant->name, kb_latest.match = call->match;
  return KB_OK;
}

/* Puts what was called before the message. */
static int kb_finish(kb_call *call, const char *called, int status) {
  char reason[KB_MESSAGE_BYTES];
  kb_end(call);
  if (!status) return KB_OK;
  if (kb_recorder) kb_recorder->has_failed = 1;
  memcpy(reason, kb_message, sizeof reason);
  snprintf(kb_message, sizeof kb_message, "%.400s: %.1600s", called, reason);
  return status;
}

/* One kernel with one choice of dtypes, as it was exported. */
typedef struct {
  const char *name, *kernel;
  int place;
  uint64_t interface;
  int type_count, value_count, array_count;
  const char *const *types;
} kb_function;

static KB_UNUSED int kb_call_function(const kb_function *function, int backend, void *stream, const kb_value *values,
                                      const void *const *arrays) {
  kb_request request;
  int status = kb_start(&request, backend, function->kernel, function->place), i;
  const kb_kernel *const kernel = status ? NULL : &request.kernel->core;
  if (kernel && (request.kernel->interface != function->interface || kernel->type_count != function->type_count ||
                 kernel->value_count < function->value_count || kernel->array_count != function->array_count))
    status = kb_fail(KB_UNAVAILABLE, "in the bundle that was loaded, '%s' has other arguments; export it again",
                     function->kernel);
  for (i = 0; !status && i < function->type_count; ++i) request.call->types[i] = function->types[i];
  for (i = 0; !status && i < function->value_count; ++i) request.call->values[i] = values[i];
  for (i = 0; !status && i < function->array_count; ++i)
    request.call->arrays[i].form = KB_BARE, status = kb_give_array(&request, i, arrays[i]);
  if (!status) status = kb_perform_request(&request, stream);
  return kb_finish(request.call, function->name, status);
}

static int kb_give_shaped(const kb_request *request, int place, const kb_argument *given) {
  kb_array *const array = &request->call->arrays[place];
  const size_t bytes = (size_t)given->rank * sizeof(int64_t);
  if (given->rank < 0 || given->rank > KB_MAX_RANK || (given->rank && !given->shape))
    return kb_mistake("'%s' needs a shape of 0 to %d axes", given->name, KB_MAX_RANK);
  array->form = KB_SHAPED, array->dtype = given->dtype, array->rank = given->rank;
  if (given->rank) memcpy(array->shape, given->shape, bytes);
  if (given->rank && given->strides) memcpy(array->strides, given->strides, bytes);
  else kb_set_dense_strides(array);
  return kb_give_array(request, place, given->data);
}

static int kb_give_argument(const kb_request *request, const kb_argument *given) {
  const kb_kernel *const kernel = &request->kernel->core;
  const int is_whole =
      fabs(given->real) < 0x1p63 && given->real == trunc(given->real) && (given->real != 0 || !signbit(given->real));
  kb_call *const call = request->call;
  int i;
  if (!given->name) return kb_mistake("an argument has no name");
  for (i = 0; i < kernel->array_count; ++i)
    if (!strcmp(given->name, kernel->arrays[i].name))
      return call->arrays[i].form ? kb_mistake("'%s' is given twice", given->name) : kb_give_shaped(request, i, given);
  for (i = 0; i < kernel->type_count; ++i)
    if (!strcmp(given->name, kernel->type_names[i])) return call->types[i] = given->dtype, KB_OK;
  for (i = 0; i < kernel->size_count + kernel->specialize_count + kernel->scalar_count; ++i) {
    if (strcmp(given->name, kernel->value_names[i])) continue;
    if (call->values[i].kind) return kb_mistake("'%s' is given twice", given->name);
    if (given->integer && given->real != 0) return kb_mistake("'%s' has both an integer and a real", given->name);
    if (i < kernel->size_count && !is_whole) return kb_mistake("'%s' takes a whole number", given->name);
    call->values[i] = given->integer ? kb_int(given->integer)
                      : is_whole     ? kb_int((int64_t)given->real)
                                     : kb_real(given->real);
    return KB_OK;
  }
  return kb_mistake("there is no argument '%s'", given->name);
}

static int kb_call_by_name(int backend, void *stream, const char *name, const kb_argument *arguments, int count) {
  kb_request request;
  int status = kb_start(&request, backend, name, 0), i;
  for (i = 0; !status && i < count; ++i) status = kb_give_argument(&request, &arguments[i]);
  for (i = 0; !status && i < request.kernel->core.array_count; ++i)
    if (!request.call->arrays[i].form && request.kernel->core.arrays[i].presence == KB_NONE)
      status = kb_mistake("'%s' is missing", request.kernel->core.arrays[i].name);
  if (!status) status = kb_perform_request(&request, stream);
  return kb_finish(request.call, name, status);
}

static int kb_use_bundle(const char *path) {
  int status;
  kb_message[0] = 0, kb_latest.variant = NULL;
  pthread_mutex_lock(&kb_lock);
  status = kb_load_bundle(path);
  pthread_mutex_unlock(&kb_lock);
  return kb_finish(NULL, path, status);
}
