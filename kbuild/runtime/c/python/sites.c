/* ---- Kernels, and the devices that their cases have met. `sites.py` has the Python half of a site. ---- */

typedef struct {
  kb_kernel core;
  PyObject *table, *arrangements, *sites;
  int generation;
} kernel;

typedef struct {
  kb_site core;
  PyObject *object, *table;
  int is_direct;
  kb_driver_launcher launch;   /* NULL on the host. */
  int (*read_current)(void *); /* Writes the thread's context or device, which is `current` for this one. */
  uint64_t current;
} site;

/* One call. Its slots are the kernel's arrays, then the values that a caller may give, and then the dtype names. */
typedef struct {
  kb_call *core;
  PyObject *kernel, *site, *job; /* Two capsules, and what `Site.accept` made of the call. */
  const site *chosen;
  place where;
  int slot_count, generation, like, has_tensors, waits;
  PyObject **given, **buffers;
  const kind **kinds;
} call;

static void close_kernel(PyObject *capsule) {
  kernel *const own = PyCapsule_GetPointer(capsule, "kernel");
  Py_XDECREF(own->sites);
  Py_XDECREF(own->arrangements);
  Py_XDECREF(own->table);
  kb_free_blocks(own->core.memory);
  free(own);
}

static PyObject *open_kernel(KB_UNUSED PyObject *module, PyObject *table) {
  const char *const bytes = PyBytes_AsString(table);
  kernel *const own = bytes ? calloc(1, sizeof *own) : NULL;
  PyObject *capsule = own ? PyCapsule_New(own, "kernel", close_kernel) : NULL;
  int status = KB_INTERRUPTED;
  if (!capsule) return free(own), PyErr_Occurred() ? NULL : PyErr_NoMemory();
  own->table = Py_NewRef(table), own->generation = generation, kb_message[0] = 0;
  if ((own->arrangements = PyDict_New()) && (own->sites = PyDict_New()))
    status = kb_read_kernel(bytes, (size_t)PyBytes_Size(table), &own->core);
  return status ? Py_DecRef(capsule), raise_status(status) : capsule;
}

/* An ArgumentError or a DeviceError rules out one variant. Any other exception ends the call. */
static int status_of_exception(kb_call *core) {
  const int is_refusal = PyErr_ExceptionMatches(helpers.argument_error);
  PyObject *type, *error, *traceback, *text;
  const char *reason;
  if (!is_refusal && !PyErr_ExceptionMatches(helpers.device_error)) return KB_INTERRUPTED;
  PyErr_Fetch(&type, &error, &traceback);
  reason = (text = PyObject_Str(error)) ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
  if (reason && core->explains)
    (void)(is_refusal ? kb_explain_refusal(core, "%s", reason) : kb_fail(KB_DEVICE_ERROR, "%s", reason));
  Py_XDECREF(text);
  Py_XDECREF(type);
  Py_XDECREF(error);
  Py_XDECREF(traceback);
  return !reason ? KB_INTERRUPTED : is_refusal ? KB_BAD_ARGUMENT : KB_DEVICE_ERROR;
}

static PyObject *site_object(const kb_call *core) { return ((const site *)core->site)->object; }
static int variant_place(const kb_call *core) { return (int)(core->variant - core->site->variants); }

/* For each array, None or what `sites.Memory` has. */
static PyObject *memory_objects(const call *own) {
  PyObject *rows = PyTuple_New(own->core->kernel->array_count);
  int i;
  for (i = 0; i < own->core->kernel->array_count && rows; ++i) {
    const kb_array *const array = &own->core->arrays[i];
    put(&rows, i,
        !array->is_present
            ? Py_NewRef(Py_None)
            : Py_BuildValue("KLLNNO", (unsigned long long)array->address, (long long)array->bytes,
                            (long long)(array->bytes ? array->highest + 1 : 0), int_tuple(array->shape, array->rank),
                            array->is_view ? int_tuple(array->strides, array->rank) : Py_NewRef(Py_None),
                            own->buffers[i] ? own->buffers[i] :
                            array->owner && array->owner != array ? (PyObject *)array->owner : Py_None));
  }
  return rows;
}

/* A device that Python drives gets the whole schedule. */

static int accept_schedule(kb_call *core) {
  call *const own = core->context;
  PyObject *const job = PyObject_CallMethod(site_object(core), "accept", "iNN", variant_place(core),
                                            schedule_object(core, &core->variant->plan), memory_objects(own));
  if (!job) return status_of_exception(core);
  Py_XDECREF(own->job);
  own->job = job;
  return KB_OK;
}

static const kb_backend through_python = {NULL, accept_schedule, NULL, NULL, NULL, NULL, NULL};

/* The host, and a device behind CUDA's or HIP's driver, are launched on from here. */

static int load_entry(kb_call *core, kb_entry *entry) {
  PyObject *const row = PyObject_CallMethod(site_object(core), "load", "is", variant_place(core), entry->name);
  unsigned long long handle;
  long long threads, shared_bytes;
  const int is_read = row && PyArg_ParseTuple(row, "KLL", &handle, &threads, &shared_bytes);
  Py_XDECREF(row);
  if (!is_read) return status_of_exception(core);
  entry->max_threads = threads, entry->static_shared_bytes = shared_bytes, entry->handle = (void *)(uintptr_t)handle;
  return KB_OK;
}

static int launch_on_host(kb_run *run, const kb_entry *entry, const kb_shape *shape, uint64_t *params) {
  Py_BEGIN_ALLOW_THREADS kb_host_launch(run, entry, shape, params);
  Py_END_ALLOW_THREADS return KB_OK;
}

static const kb_backend on_host = {load_entry,   NULL, kb_host_allocate, kb_host_release,
                                   kb_host_fill, NULL, launch_on_host};

/* A framework's allocator is faster than the driver's, and adds no nodes to a captured graph. */
static int borrows_scratch(const call *own) {
  return own->like != KB_NONE && own->kinds[own->like]->lends_scratch && !own->waits;
}

/* The run's context is a list of what was borrowed. */
static int allocate_on_device(kb_run *run, int64_t bytes, uint64_t *address) {
  const call *const own = run->call->context;
  PyObject *made;
  kb_array array;
  place where;
  int status;
  if (!borrows_scratch(own)) {
    if ((made = PyObject_CallMethod(site_object(run->call), "allocate", "LK", (long long)bytes,
                                    (unsigned long long)(uintptr_t)run->stream)))
      *address = PyLong_AsUnsignedLongLong(made);
    return done(made);
  }
  if (own->kinds[own->like]->is_plain_tensor) {
    const int64_t count = bytes / run->call->own->arrays[own->like]->bytes + 1;
    made = new_empty(own->given[own->like], &count, 1);
  } else {
    made = new_array(own->given[own->like], own->kinds[own->like], &bytes, 1, "u8");
  }
  if (made && !run->context) run->context = PyList_New(0);
  status = made && run->context && !PyList_Append(run->context, made) && kind_of(made)
               ? read_array(made, kind_of(made), "scratch", 1, &array, &where)
               : KB_INTERRUPTED;
  if (!status) *address = array.address;
  Py_XDECREF(made);
  return status;
}

static void release_on_device(kb_run *run, uint64_t address) {
  PyObject *type, *error, *traceback;
  if (borrows_scratch(run->call->context)) return;
  PyErr_Fetch(&type, &error, &traceback);
  done(PyObject_CallMethod(site_object(run->call), "free", "KK", (unsigned long long)address,
                           (unsigned long long)(uintptr_t)run->stream));
  if (type) PyErr_Restore(type, error, traceback);
}

static int fill_on_device(kb_run *run, uint64_t address, uint64_t element, int element_bytes, int64_t count) {
  return done(PyObject_CallMethod(site_object(run->call), "fill", "Ky#LK", (unsigned long long)address, &element,
                                  (Py_ssize_t)element_bytes, (long long)count,
                                  (unsigned long long)(uintptr_t)run->stream));
}

static int copy_on_device(kb_run *run, const char *symbol, uint64_t address, int64_t bytes) {
  return done(PyObject_CallMethod(site_object(run->call), "copy", "isKLK", variant_place(run->call), symbol,
                                  (unsigned long long)address, (long long)bytes,
                                  (unsigned long long)(uintptr_t)run->stream));
}

/* A launch waits when the driver's queue is full. */
static int launch_on_device(kb_run *run, const kb_entry *entry, const kb_shape *shape, uint64_t *params) {
  int status;
  Py_BEGIN_ALLOW_THREADS status = kb_driver_launch(((const site *)run->call->site)->launch, run, entry, shape, params);
  Py_END_ALLOW_THREADS return status
      ? done(PyObject_CallMethod(site_object(run->call), "fail", "si", entry->name, status))
      : KB_OK;
}

static const kb_backend on_device = {load_entry,     NULL,           allocate_on_device, release_on_device,
                                     fill_on_device, copy_on_device, launch_on_device};

static void close_site(PyObject *capsule) {
  site *const own = PyCapsule_GetPointer(capsule, "site");
  Py_XDECREF(own->object);
  Py_XDECREF(own->table);
  kb_free_blocks(own->core.memory);
  free(own);
}

/* Reads `Site.settings()`. */
static int set_up_site(site *own, const kb_kernel *of, PyObject *settings) {
  kb_site *const core = &own->core;
  kb_hardware hardware;
  PyObject *preferences;
  unsigned long long launch, read_current, current;
  long long limits[8];
  int i;
  if (!PyArg_ParseTuple(settings, "S(ssi)O!pp(KKK(LLL)(LLL)LL)", &own->table, &hardware.fingerprint, &hardware.name,
                        &hardware.parallelism, &PyTuple_Type, &preferences, &core->is_staged, &own->is_direct, &launch,
                        &read_current, &current, limits, limits + 1, limits + 2, limits + 3, limits + 4, limits + 5,
                        limits + 6, limits + 7))
    return own->table = NULL, KB_INTERRUPTED;
  Py_INCREF(own->table);
  KB_TRY(kb_read_site(PyBytes_AsString(own->table), (size_t)PyBytes_Size(own->table), of, core));
  for (i = 0; i < core->variant_count && i < PyTuple_Size(preferences); ++i)
    core->variants[i].preference = (int)PyLong_AsLong(PyTuple_GetItem(preferences, i));
  for (i = 0; i < 3; ++i) core->limits.grid[i] = limits[i], core->limits.group[i] = limits[3 + i];
  core->limits.shared_bytes = limits[6], core->max_axis_threads = limits[7];
  own->launch = (kb_driver_launcher)(uintptr_t)launch, own->read_current = (int (*)(void *))(uintptr_t)read_current,
  own->current = current;
  core->backend = !own->is_direct ? &through_python : launch ? &on_device : &on_host;
  kb_identify(core, &hardware);
  return PyErr_Occurred() ? KB_INTERRUPTED : KB_OK;
}

/* Takes the object over. */
static PyObject *open_site(const kb_kernel *of, PyObject *object) {
  site *const own = calloc(1, sizeof *own);
  PyObject *capsule = own ? PyCapsule_New(own, "site", close_site) : PyErr_NoMemory(), *settings;
  int status;
  if (!capsule) return free(own), Py_DecRef(object), NULL;
  own->object = object;
  status = (settings = PyObject_CallMethod(object, "settings", NULL)) ? set_up_site(own, of, settings) : KB_INTERRUPTED;
  Py_XDECREF(settings);
  return status ? Py_DecRef(capsule), raise_status(status) : capsule;
}

/* The capsule of the device to try at that turn. When there are no more, the dispatcher raises, and quotes `said`. */
static PyObject *find_site(kernel *of, PyObject *dispatcher, const call *own, int turn, PyObject *said) {
  const int case_place = (int)(own->core->own - of->core.cases);
  PyObject *const key = PyLong_FromLongLong(
      (((long long)own->where.index * 256 + (own->where.type & 255)) * 256 + turn) * KB_MAX_CHOICES + case_place);
  PyObject *capsule, *object;
  if (!key) return NULL;
  if (of->generation != generation) of->generation = generation, PyDict_Clear(of->sites);
  if (!(capsule = Py_XNewRef(PyDict_GetItemWithError(of->sites, key))) && !PyErr_Occurred() &&
      (object =
           PyObject_CallMethod(dispatcher, "site", "i(ii)isO", case_place, own->where.type, own->where.index, turn,
                               own->like == KB_NONE ? "" : of->core.arrays[own->like].name, said ? said : Py_None)) &&
      (capsule = open_site(&of->core, object)) && PyDict_SetItem(of->sites, key, capsule))
    Py_CLEAR(capsule);
  Py_DECREF(key);
  return capsule;
}
