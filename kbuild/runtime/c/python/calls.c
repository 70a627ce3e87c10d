/* ---- A call, from Python's arguments to its result ---- */

/* How far `prepare` goes. `dispatch.Stage` is the same list. */
enum { TO_CASE, TO_SHAPES, TO_VARIANT, TO_OUTPUTS };
/* Not a failure: Python has to look at the call first. */
enum { DECLINED = KB_INTERRUPTED + 1 };
/* What every framework's allocator gives a new array: malloc's alignment on the host, and cudaMalloc's. */
enum { NEW_HOST_ALIGNMENT_BYTES = 16, NEW_DEVICE_ALIGNMENT_BYTES = 256 };

static int given_value_count(const kb_kernel *of) { return of->size_count + of->specialize_count + of->scalar_count; }

static void end_call(call *own) {
  int i;
  if (!own) return;
  for (i = 0; i < 2 * own->slot_count; ++i) Py_XDECREF(own->given[i]);
  kb_end(own->core);
  Py_XDECREF(own->job);
  Py_XDECREF(own->site);
  Py_DECREF(own->kernel);
  PyMem_Free(own);
}

static call *begin_call(PyObject *capsule, kb_room *room) {
  const kernel *const of = PyCapsule_GetPointer(capsule, "kernel");
  const int slots = of ? of->core.array_count + given_value_count(&of->core) + of->core.type_count : 0;
  call *const own = of ? PyMem_Calloc(1, sizeof *own + 3 * (size_t)slots * sizeof(void *)) : NULL;
  if (!own) return of ? (call *)PyErr_NoMemory() : NULL;
  own->kernel = Py_NewRef(capsule), own->slot_count = slots, own->generation = generation, own->like = KB_NONE;
  own->given = (PyObject **)(own + 1), own->buffers = own->given + slots,
  own->kinds = (const kind **)(own->buffers + slots);
  own->where.type = DLPACK_CPU;
  if ((own->core = kb_begin(&of->core, own, room))) return own;
  return end_call(own), (call *)PyErr_NoMemory();
}

/* The slot of each value passed, as bytes. The dispatcher works that out once for each way of writing a call. */
static PyObject *arrangement(kernel *of, PyObject *dispatcher, Py_ssize_t positional, PyObject *kwargs) {
  const Py_ssize_t keywords = PyDict_Size(kwargs);
  PyObject *key = keywords ? PyTuple_New(keywords + 1) : PyLong_FromSsize_t(positional), *slots, *name;
  Py_ssize_t at = 0, count = 0;
  while (keywords && PyDict_Next(kwargs, &at, &name, NULL)) put(&key, count++, Py_NewRef(name));
  if (keywords) put(&key, count, PyLong_FromSsize_t(positional));
  if (!key) return NULL;
  if (!(slots = Py_XNewRef(PyDict_GetItemWithError(of->arrangements, key))) && !PyErr_Occurred() &&
      (slots = PyObject_CallMethod(dispatcher, "slots", "nO", positional, kwargs)) &&
      (!PyBytes_AsString(slots) || PyDict_SetItem(of->arrangements, key, slots)))
    Py_CLEAR(slots);
  Py_DECREF(key);
  return slots;
}

/* Unless the call `is_vetted`, a value that a framework is tracing declines it. So does a tensor in a number's place.
 */
static int take_arguments(call *own, PyObject *dispatcher, PyObject *args, PyObject *kwargs, int is_vetted) {
  const Py_ssize_t positional = PyTuple_Size(args);
  PyObject *const slots = arrangement((kernel *)own->core->kernel, dispatcher, positional, kwargs), *value = NULL;
  Py_ssize_t at = 0, i;
  int status = slots ? KB_OK : KB_INTERRUPTED, concerned;
  for (i = 0; !status &&
              (i < positional ? (value = PyTuple_GetItem(args, i)) != NULL : PyDict_Next(kwargs, &at, NULL, &value));
       ++i) {
    const kind *const found = kind_of(value);
    int32_t slot;
    memcpy(&slot, PyBytes_AsString(slots) + i * 4, sizeof slot);
    own->given[slot] = Py_NewRef(value), own->kinds[slot] = found;
    if (!found) status = KB_INTERRUPTED;
    else if (!is_vetted &&
             (found->manner == TRACED || (found->manner == TENSOR && slot >= own->core->kernel->array_count)))
      status = DECLINED;
    else own->has_tensors |= found->manner == TENSOR;
  }
  Py_XDECREF(slots);
  if (status || is_vetted || !own->has_tensors) return status;
  concerned = is_torch_concerned(own->given, own->kinds, own->core->kernel->array_count);
  return concerned < 0 ? KB_INTERRUPTED : concerned ? DECLINED : KB_OK;
}

static int is_given(const call *own, int slot) { return own->given[slot] && own->given[slot] != Py_None; }

/* A device API's own untyped buffer. */
static int adopt_buffer(call *own, PyObject *dispatcher, int slot, kb_array *array) {
  PyObject *const row = PyObject_CallMethod(dispatcher, "adopt", "sO", own->core->kernel->arrays[slot].name,
                                            own->given[slot] ? own->given[slot] : Py_None),
                  *buffer, *handle;
  unsigned long long offset;
  long long capacity;
  const int is_read = row && PyArg_ParseTuple(row, "OOKL", &buffer, &handle, &offset, &capacity);
  if (is_read) {
    own->buffers[slot] = Py_NewRef(buffer);
    array->form = KB_FLAT, array->owner = handle, array->address = offset, array->capacity = capacity,
    array->is_writable = 1;
  }
  Py_XDECREF(row);
  return is_read ? KB_OK : KB_INTERRUPTED;
}

/* An `inout` array that cannot be changed is copied, and the copy is returned. */
static int is_copied(const call *own, int slot) {
  const kb_parameter *const declared = &own->core->kernel->arrays[slot];
  return own->core->arrays[slot].form == KB_SHAPED && own->kinds[slot]->is_immutable && declared->is_input &&
         declared->is_output;
}

static int read_arrays(call *own, PyObject *dispatcher) {
  const kb_parameter *const declared = own->core->kernel->arrays;
  const int count = own->core->kernel->array_count;
  int i;
  for (i = 0; i < count; ++i) {
    kb_array *const array = &own->core->arrays[i];
    place where;
    if (!is_given(own, i) && (!declared[i].is_input || declared[i].presence != KB_NONE)) continue;
    if (!is_given(own, i) || own->kinds[i]->manner == NO_ARRAY) {
      KB_TRY(adopt_buffer(own, dispatcher, i, array));
      continue;
    }
    KB_TRY(read_array(own->given[i], own->kinds[i], declared[i].name, 0, array, &where));
    if (own->like == KB_NONE) own->like = i, own->where = where;
    if (where.type != own->where.type || where.index != own->where.index)
      return kb_mistake("'%s' is on another device than '%s'", declared[i].name, declared[own->like].name);
    /* Nothing orders one framework's stream after another's. */
    own->waits |= !own->kinds[i]->has_streams || own->kinds[i]->object != own->kinds[own->like]->object;
  }
  for (i = 0; i < count; ++i) {
    kb_array *const array = &own->core->arrays[i];
    if (is_copied(own, i)) array->is_writable = 1, array->owner = array, kb_set_dense_strides(array);
    if (array->owner == array || (array->form == KB_ABSENT && declared[i].presence == KB_NONE))
      array->address = own->where.type == DLPACK_CPU ? NEW_HOST_ALIGNMENT_BYTES : NEW_DEVICE_ALIGNMENT_BYTES;
  }
  return KB_OK;
}

/* `dtype` is NULL for a specialisation, which may be any number. */
static int read_value(call *own, PyObject *dispatcher, int index, const char *dtype, kb_value *value) {
  PyObject *const given = own->given[own->core->kernel->array_count + index], *number;
  int beyond, status;
  if (given && PyLong_CheckExact(given) && (*value = kb_int(PyLong_AsLongLongAndOverflow(given, &beyond)), !beyond))
    return KB_OK;
  if (given && PyFloat_CheckExact(given) && dtype && (dtype[0] == 'f' || dtype[1] == 'f'))
    return read_number(given, value);
  number = PyObject_CallMethod(dispatcher, "number", "szO", own->core->kernel->value_names[index], dtype,
                               given ? given : Py_None);
  status = number ? read_number(number, value) : KB_INTERRUPTED;
  Py_XDECREF(number);
  return status;
}

static int read_stated(call *own, PyObject *dispatcher) {
  const kb_kernel *const of = own->core->kernel;
  int i;
  for (i = 0; i < of->size_count + of->specialize_count; ++i)
    if (is_given(own, of->array_count + i))
      KB_TRY(read_value(own, dispatcher, i, i < of->size_count ? "i64" : NULL, &own->core->values[i]));
  for (i = 0; i < of->type_count; ++i) {
    const int slot = of->array_count + given_value_count(of) + i;
    if (!is_given(own, slot)) continue;
    own->buffers[slot] = PyObject_CallMethod(helpers.arrays, "dtype_name", "(O)", own->given[slot]);
    if (!own->buffers[slot] || !(own->core->types[i] = PyUnicode_AsUTF8AndSize(own->buffers[slot], NULL)))
      return KB_INTERRUPTED;
  }
  return KB_OK;
}

static int read_scalars(call *own, PyObject *dispatcher) {
  const kb_kernel *const of = own->core->kernel;
  kb_value value;
  int i;
  for (i = 0; i < of->scalar_count; ++i) {
    KB_TRY(read_value(own, dispatcher, of->size_count + of->specialize_count + i, own->core->own->scalars[i]->name,
                      &value));
    KB_TRY(kb_set_scalar(own->core, i, value));
  }
  return KB_OK;
}

static int select_variant(call *own, PyObject *dispatcher) {
  PyObject *said = NULL;
  int status = KB_UNAVAILABLE, turn;
  for (turn = 0; status == KB_UNAVAILABLE; ++turn) {
    Py_XDECREF(own->site);
    own->site = find_site((kernel *)own->core->kernel, dispatcher, own, turn, said);
    if (!own->site) status = KB_INTERRUPTED;
    else
      kb_message[0] = 0,
      status = kb_select(own->core, (kb_site *)(own->chosen = PyCapsule_GetPointer(own->site, "site")));
    if (status == KB_UNAVAILABLE && kb_message[0] && !said && !(said = message())) status = KB_INTERRUPTED;
  }
  Py_XDECREF(said);
  return status;
}

/* `empty_like` is PyTorch's quickest, and `new_empty` the next. */
static PyObject *new_output(const call *own, PyObject *dispatcher, int slot) {
  const kb_call *const core = own->core;
  const kb_array *const wanted = &core->arrays[slot];
  int alike = KB_NONE, i;
  for (i = 0; i < core->kernel->array_count; ++i) {
    const kb_array *const array = &core->arrays[i];
    if (array->form != KB_SHAPED || !own->kinds[i]->is_plain_tensor || own->waits ||
        core->own->arrays[i] != core->own->arrays[slot])
      continue;
    if (!array->is_view && array->rank == wanted->rank &&
        !memcmp(array->shape, wanted->shape, (size_t)array->rank * sizeof(int64_t)))
      return PyObject_CallFunctionObjArgs(torch.empty_like, own->given[i], NULL);
    alike = i;
  }
  if (alike != KB_NONE && wanted->rank) return new_empty(own->given[alike], wanted->shape, wanted->rank);
  if (own->like != KB_NONE)
    return new_array(own->given[own->like], own->kinds[own->like], wanted->shape, wanted->rank,
                     core->own->arrays[slot]->name);
  return PyObject_CallMethod(dispatcher, "allocate", "ONs", own->chosen->object, int_tuple(wanted->shape, wanted->rank),
                             core->own->arrays[slot]->name);
}

static int make_outputs(call *own, PyObject *dispatcher) {
  const kb_kernel *const of = own->core->kernel;
  int i;
  for (i = 0; i < of->array_count; ++i) {
    kb_array *const array = &own->core->arrays[i], made;
    PyObject *const old = own->given[i];
    place where;
    if (array->form == KB_ABSENT ? !array->is_present : !is_copied(own, i)) continue;
    own->given[i] = array->form == KB_ABSENT ? new_output(own, dispatcher, i) : PyObject_CallMethod(old, "copy", NULL);
    Py_XDECREF(old);
    if (!own->given[i] || !(own->kinds[i] = kind_of(own->given[i]))) return KB_INTERRUPTED;
    KB_TRY(own->kinds[i]->manner == NO_ARRAY
               ? adopt_buffer(own, dispatcher, i, &made)
               : read_array(own->given[i], own->kinds[i], of->arrays[i].name, 1, &made, &where));
    array->address = made.address, array->owner = made.owner;
  }
  return KB_OK;
}

static int prepare(call *own, PyObject *dispatcher, PyObject *args, PyObject *kwargs, int is_vetted, int stage) {
  int status;
  KB_TRY(take_arguments(own, dispatcher, args, kwargs, is_vetted));
  if ((status = read_arrays(own, dispatcher))) {
    /* A tensor with no memory to read may be one that PyTorch has a meaning for. */
    if (is_vetted || !own->has_tensors || status != KB_INTERRUPTED || !PyErr_ExceptionMatches(helpers.argument_error))
      return status;
    return PyErr_Clear(), DECLINED;
  }
  KB_TRY(read_stated(own, dispatcher));
  kb_message[0] = 0;
  if (stage == TO_CASE) {
    for (status = 0; status < own->core->kernel->array_count; ++status)
      if (own->core->arrays[status].form) own->core->arrays[status].form = KB_BARE;
    return kb_find_case(own->core);
  }
  KB_TRY(kb_find_case(own->core));
  KB_TRY(kb_find_shapes(own->core));
  if (stage > TO_SHAPES) KB_TRY(kb_check_memory(own->core));
  KB_TRY(read_scalars(own, dispatcher));
  if (stage >= TO_VARIANT) KB_TRY(select_variant(own, dispatcher));
  return stage == TO_OUTPUTS ? make_outputs(own, dispatcher) : KB_OK;
}

static int run_directly(const call *own, void *stream) {
  kb_run run = {own->core, stream, NULL, NULL};
  const int status = kb_execute(&run);
  Py_XDECREF((PyObject *)run.context);
  return !status && PyErr_Occurred() ? KB_INTERRUPTED : status;
}

static PyObject *run_when_current(PyObject *capsule, PyObject *stream) {
  const int status = run_directly(PyCapsule_GetPointer(capsule, "call"), PyLong_AsVoidPtr(stream));
  return status ? raise_status(status) : Py_NewRef(Py_None);
}

/* `Site.surround` makes the device the thread's own, and waits where it has to. */
static int run_surrounded(const call *own, void *stream) {
  static PyMethodDef definition = {"run", run_when_current, METH_O, NULL};
  PyObject *const capsule = PyCapsule_New((void *)own, "call", NULL);
  PyObject *const run = capsule ? PyCFunction_New(&definition, capsule) : NULL;
  Py_XDECREF(capsule);
  return run ? done(PyObject_CallMethod(own->chosen->object, "surround", "NNi", run, PyLong_FromVoidPtr(stream),
                                        own->waits))
             : KB_INTERRUPTED;
}

/* The `Recording` whose block this thread is in. */
static __thread PyObject *recorder;

static PyObject *record_into(KB_UNUSED PyObject *module, PyObject *recording) {
  PyObject *const before = recorder;
  recorder = recording == Py_None ? NULL : Py_NewRef(recording);
  Py_XDECREF(before);
  Py_RETURN_NONE;
}

static PyObject *current_recorder(KB_UNUSED PyObject *module, KB_UNUSED PyObject *nothing) {
  return Py_NewRef(recorder ? recorder : Py_None);
}

static PyObject *given_arrays(const call *own) {
  PyObject *arrays = PyTuple_New(own->core->kernel->array_count);
  int i;
  for (i = 0; i < own->core->kernel->array_count; ++i) put(&arrays, i, Py_NewRef(own->given[i] ? own->given[i] : Py_None));
  return arrays;
}

static int run(const call *own) {
  const site *const chosen = own->chosen;
  uint64_t current = 0;
  void *stream;
  if (recorder)
    return done(PyObject_CallMethod(recorder, "add", "OiNNN", chosen->object, variant_place(own->core),
                                    schedule_object(own->core, &own->core->variant->plan), memory_objects(own),
                                    given_arrays(own)));
  if (!chosen->is_direct) return done(PyObject_CallMethod(chosen->object, "run", "ON", own->job, memory_objects(own)));
  if (!chosen->launch) return run_directly(own, NULL);
  KB_TRY(current_stream(own->like == KB_NONE ? NULL : own->kinds[own->like], own->where, &stream));
  chosen->read_current(&current);
  return current == chosen->current && !own->waits ? run_directly(own, stream) : run_surrounded(own, stream);
}

/* The outputs, or just the tensors that were passed as outputs. */
static PyObject *outputs_of(const call *own, int only_passed_tensors) {
  const kb_kernel *const of = own->core->kernel;
  int places[of->array_count + 1], count = 0, i;
  PyObject *tuple;
  for (i = 0; i < of->array_count; ++i)
    if (of->arrays[i].is_output && own->given[i] &&
        (!only_passed_tensors || (own->core->arrays[i].form == KB_SHAPED && own->kinds[i]->manner == TENSOR)))
      places[count++] = i;
  if (count == 1 && !only_passed_tensors) return Py_NewRef(own->given[places[0]]);
  for (tuple = PyTuple_New(count), i = 0; i < count; ++i) put(&tuple, i, Py_NewRef(own->given[places[i]]));
  return tuple;
}

/* Autograd must then refuse what it had saved of the tensors that were written, as after any in-place operation. */
static PyObject *run_for_result(const call *own) {
  int status = run(own);
  if (!status && own->has_tensors) {
    PyObject *const written = outputs_of(own, 1);
    status = !written                ? KB_INTERRUPTED
             : PyTuple_Size(written) ? done(PyObject_CallFunctionObjArgs(torch.mark_written, written, NULL))
                                     : KB_OK;
    Py_XDECREF(written);
  }
  return status ? raise_status(status) : outputs_of(own, 0);
}

static PyObject *call_kernel(KB_UNUSED PyObject *module, PyObject *const *given, Py_ssize_t count) {
  const int is_sound = count == 5 && PyTuple_Check(given[2]) && PyDict_Check(given[3]);
  kb_room room;
  call *const own = is_sound ? begin_call(given[0], &room) : NULL;
  const int status = own ? prepare(own, given[1], given[2], given[3], given[4] == Py_True, TO_OUTPUTS) : KB_INTERRUPTED;
  PyObject *const result = status == DECLINED ? Py_NewRef(Py_None)
                           : status           ? raise_status(status)
                                              : run_for_result(own);
  if (!is_sound) PyErr_BadArgument();
  end_call(own);
  return result;
}

static void close_call(PyObject *capsule) { end_call(PyCapsule_GetPointer(capsule, "call")); }

static PyObject *prepare_call(KB_UNUSED PyObject *module, PyObject *given) {
  PyObject *of, *dispatcher, *args, *kwargs, *capsule;
  call *own;
  int stage, status;
  if (!PyArg_ParseTuple(given, "OOO!O!i", &of, &dispatcher, &PyTuple_Type, &args, &PyDict_Type, &kwargs, &stage) ||
      !(own = begin_call(of, NULL)))
    return NULL;
  capsule = (status = prepare(own, dispatcher, args, kwargs, 1, stage)) ? raise_status(status)
                                                                        : PyCapsule_New(own, "call", close_call);
  if (!capsule) end_call(own);
  return capsule;
}

/* What `dispatch.Call` is made from. */
static PyObject *describe_call(KB_UNUSED PyObject *module, PyObject *capsule) {
  const call *const own = PyCapsule_GetPointer(capsule, "call");
  const kb_call *const core = own ? own->core : NULL;
  PyObject *values, *shapes;
  int i;
  if (!own) return NULL;
  values = PyTuple_New(core->kernel->value_count), shapes = PyTuple_New(core->kernel->array_count);
  for (i = 0; i < core->kernel->value_count; ++i) put(&values, i, number_object(core->values[i]));
  for (i = 0; i < core->kernel->array_count; ++i)
    put(&shapes, i,
        core->arrays[i].is_present ? int_tuple(core->arrays[i].shape, core->arrays[i].rank) : Py_NewRef(Py_None));
  return Py_BuildValue("iNNNN", (int)(core->own - core->kernel->cases), values, shapes, given_arrays(own),
                       !own->chosen
                           ? Py_NewRef(Py_None)
                           : PyObject_CallMethod(own->chosen->object, "selection", "iis", variant_place(core),
                                                 (int)(core->site->ranking - core->site->rankings), core->match));
}

/* Runs a call that was prepared to its outputs. None if a plain call has to be made instead. */
static PyObject *repeat_call(KB_UNUSED PyObject *module, PyObject *capsule) {
  const call *const own = PyCapsule_GetPointer(capsule, "call");
  const int count = own && own->has_tensors ? own->core->kernel->array_count : 0;
  int concerned = !own ? -1 : count ? is_torch_concerned(own->given, own->kinds, count) : 0, i;
  for (i = 0; i < count && !concerned; ++i)
    if (own->kinds[i] && own->kinds[i]->manner == TENSOR && own->core->arrays[i].bytes)
      concerned = has_moved(own->given[i], own->kinds[i], &own->core->arrays[i]);
  if (concerned < 0) return NULL;
  kb_message[0] = 0;
  return concerned || own->generation != generation || !own->chosen ? Py_NewRef(Py_None) : run_for_result(own);
}
