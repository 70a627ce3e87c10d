/* ---- The core's numbers, statuses and records as Python's objects ---- */

#define NAMES(X) \
  X(__array_struct__) X(_current_level) X(_info) X(data_ptr) X(dtype) X(is_neg) X(new_empty) X(requires_grad)
#define DECLARE(name) PyObject *name;
static struct { NAMES(DECLARE) } names;
static struct { PyObject *argument_error, *device_error, *format_error, *arrays; } helpers;
static PyObject *lasting_texts;
/* How many forks made this process. What an earlier generation opened is opened again, or refused. */
static int generation;

/* The text of a name, of which there are few. */
static const char *lasting_text(PyObject *text) {
  PyObject *kept = PyDict_GetItemWithError(lasting_texts, text);
  if (!kept && (PyErr_Occurred() || PyDict_SetItem(lasting_texts, text, kept = text))) return NULL;
  return PyUnicode_AsUTF8AndSize(kept, NULL);
}

static PyObject *message(void) { return PyUnicode_DecodeUTF8(kb_message, (Py_ssize_t)strlen(kb_message), "replace"); }

static PyObject *raise_status(int status) {
  PyObject *const text = status == KB_INTERRUPTED ? NULL : message();
  if (text)
    PyErr_SetObject(status == KB_BAD_ARGUMENT   ? helpers.argument_error
                    : status == KB_DEVICE_ERROR ? helpers.device_error
                                                : helpers.format_error,
                    text);
  Py_XDECREF(text);
  return NULL;
}

/* For a call into Python that is made only for its effect. */
static int done(PyObject *result) {
  Py_XDECREF(result);
  return result ? KB_OK : KB_INTERRUPTED;
}

/* Below 0 for an exception. */
static int truth(PyObject *result) {
  const int is_true = result ? PyObject_IsTrue(result) : -1;
  Py_XDECREF(result);
  return is_true;
}

/* Of a float, or of an int that 64 bits hold. */
static int read_number(PyObject *number, kb_value *value) {
  int beyond = 0;
  if (PyFloat_Check(number)) *value = kb_real(PyFloat_AsDouble(number));
  else *value = kb_int(PyLong_AsLongLongAndOverflow(number, &beyond));
  if (beyond) *value = kb_unsigned(PyLong_AsUnsignedLongLong(number));
  return value->bits == -1 && PyErr_Occurred() ? KB_INTERRUPTED : KB_OK;
}

static PyObject *number_object(kb_value value) {
  if (!value.kind) Py_RETURN_NONE;
  if (kb_is_real(value)) return PyFloat_FromDouble(kb_double(value));
  return value.kind == KB_LARGE ? PyLong_FromUnsignedLongLong((uint64_t)value.bits) : PyLong_FromLongLong(value.bits);
}

/* Takes the item over. If it is NULL, so becomes the tuple. */
static void put(PyObject **tuple, Py_ssize_t at, PyObject *item) {
  if (!*tuple) Py_XDECREF(item);
  else if (!item || PyTuple_SetItem(*tuple, at, item)) Py_CLEAR(*tuple);
}

static PyObject *int_tuple(const int64_t *items, int count) {
  PyObject *tuple = PyTuple_New(count);
  int i;
  for (i = 0; i < count && tuple; ++i) put(&tuple, i, PyLong_FromLongLong(items[i]));
  return tuple;
}

/* The bytes of each scratch array, and a row for each action. `schedules.py` reads it. */
static PyObject *schedule_object(const kb_call *call, const kb_plan *plan) {
  PyObject *rows = PyTuple_New(call->launch_count + call->fill_count);
  kb_action *action;
  Py_ssize_t at = 0;
  KB_EACH_ACTION(action, call, plan) {
    const kb_step *const step = action->step;
    if (!rows) break;
    if (step->op == KB_LAUNCH)
      put(&rows, at++,
          Py_BuildValue("siNNLy#", "launch", step->index, int_tuple(action->shape.grid, 3),
                        int_tuple(action->shape.group, 3), (long long)action->shape.shared_bytes, kb_params_of(action),
                        (Py_ssize_t)(8 * plan->param_count)));
    else if (step->op == KB_FILL)
      put(&rows, at++,
          Py_BuildValue("siy#L", "fill", step->index, &step->element, (Py_ssize_t)step->dtype->bytes,
                        (long long)action->count));
    else
      put(&rows, at++,
          Py_BuildValue("sisL", "copy", step->index, step->text, (long long)(action->count * step->dtype->bytes)));
  }
  return rows ? Py_BuildValue("NN", int_tuple(call->scratch_bytes, plan->array_count - plan->given_arrays), rows)
              : NULL;
}

static PyObject *resolve_plan(KB_UNUSED PyObject *module, PyObject *args) {
  kb_kernel kernel = {0};
  kb_site site = {0};
  kb_call *call = NULL;
  const char *kernel_table, *site_table;
  Py_ssize_t kernel_bytes, site_bytes, i;
  PyObject *values, *schedule;
  int status;
  if (!PyArg_ParseTuple(args, "y#y#O!", &kernel_table, &kernel_bytes, &site_table, &site_bytes, &PyTuple_Type, &values))
    return NULL;
  kb_message[0] = 0;
  if (!(status = kb_read_kernel(kernel_table, (size_t)kernel_bytes, &kernel)) &&
      !(status = kb_read_site(site_table, (size_t)site_bytes, &kernel, &site)) &&
      !(call = kb_begin(&kernel, NULL, NULL)))
    status = kb_fail(KB_DEVICE_ERROR, "out of memory");
  for (i = 0; !status && i < kernel.value_count && i < PyTuple_Size(values); ++i)
    status = read_number(PyTuple_GetItem(values, i), &call->values[i]);
  if (!status) call->explains = 1, status = kb_walk_plan(call, &site.variants->plan);
  schedule = status ? raise_status(status) : schedule_object(call, &site.variants->plan);
  kb_end(call);
  kb_free_blocks(site.memory);
  kb_free_blocks(kernel.memory);
  return schedule;
}
