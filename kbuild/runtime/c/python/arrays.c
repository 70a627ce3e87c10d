/* ---- Reading callers' arrays, and making new ones ---- */

/* DLPack 1.x: a tensor, and the functions that a type offers as `__dlpack_c_exchange_api__`. */
enum { DLPACK_CPU = 1, DLPACK_CUDA = 2, DLPACK_CODES = 32 };
typedef struct {
  int32_t type, index;
} place;
typedef struct {
  void *data;
  place device;
  int32_t rank;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
} dlpack_tensor;
typedef struct {
  uint32_t major, minor;
  void *older, *allocate, *to_managed, *from_managed;
  int (*describe)(void *object, dlpack_tensor *);
  int (*current_stream)(int32_t device_type, int32_t device_index, void **stream);
} dlpack_exchange;
static const char *dlpack_dtypes[DLPACK_CODES][9];

/* NumPy's array interface. Its strides count bytes. */
enum { NUMPY_WRITEABLE = 0x400 };
typedef struct {
  int two, rank;
  char kind;
  int item_bytes, flags;
  const Py_ssize_t *shape, *strides;
  void *data;
} numpy_interface;

/* How the values of one type are read. `arrays.py` decides. */
enum { NO_ARRAY, DESCRIBED, NUMPY, TENSOR, TRACED, SELF_DESCRIBED };
typedef struct {
  PyObject *object;
  int manner, is_immutable, has_streams, lends_scratch, is_plain_tensor;
  const dlpack_exchange *exchange;
} kind;
static PyObject *kinds, *numpy_dtypes;
static struct {
  PyObject *is_watched, *has_function_mode, *is_before_dispatch, *forward_ad, *is_grad_enabled, *mark_written,
      *empty_like;
} torch;

static const kind *kind_of(PyObject *value) {
  static const kind no_array;
  PyObject *found, *row, *exchange;
  kind own;
  if (value == Py_None || PyFloat_CheckExact(value) || PyLong_CheckExact(value)) return &no_array;
  if ((found = PyDict_GetItemWithError(kinds, (PyObject *)Py_TYPE(value))))
    return (const kind *)(void *)PyByteArray_AsString(found);
  if (PyErr_Occurred() || !(row = PyObject_CallMethod(helpers.arrays, "traits", "(O)", value))) return NULL;
  /* The row is never released, so what `own` borrows from it lasts. */
  if (!PyArg_ParseTuple(row, "OippppO", &own.object, &own.manner, &own.is_immutable, &own.has_streams,
                        &own.lends_scratch, &own.is_plain_tensor, &exchange))
    return NULL;
  own.exchange =
      PyCapsule_IsValid(exchange, "dlpack_exchange_api") ? PyCapsule_GetPointer(exchange, "dlpack_exchange_api") : NULL;
  if (own.exchange && (own.exchange->major != 1 || !own.exchange->describe)) own.exchange = NULL;
  /* Nor is this, since another thread may have met the type meanwhile, and its entry is replaced here. */
  found = PyByteArray_FromStringAndSize((const char *)&own, sizeof own);
  if (!found || PyDict_SetItem(kinds, (PyObject *)Py_TYPE(value), found)) return NULL;
  return (const kind *)(void *)PyByteArray_AsString(found);
}

/* Each of the quick readers gives 1, or 0 for an array that it leaves to `arrays.describe`, which also says what is
 * wrong. */

static int read_tensor(PyObject *value, const kind *own, kb_array *array, place *where) {
  dlpack_tensor tensor;
  int i;
  if (own->exchange->describe(value, &tensor)) return PyErr_Clear(), 0;
  if (!tensor.data || tensor.rank > KB_MAX_RANK || tensor.code >= DLPACK_CODES || tensor.bits > 64 || tensor.bits % 8 ||
      tensor.lanes != 1 || !(array->dtype = dlpack_dtypes[tensor.code][tensor.bits / 8]) ||
      (tensor.rank && !tensor.strides))
    return 0;
  array->address = (uintptr_t)tensor.data + tensor.byte_offset, array->is_writable = 1;
  for (i = 0, array->rank = tensor.rank; i < tensor.rank; ++i)
    array->shape[i] = tensor.shape[i], array->strides[i] = tensor.strides[i];
  *where = tensor.device;
  if (where->type == DLPACK_CPU) where->index = 0;
  return 1;
}

static int read_numpy(PyObject *value, kb_array *array, place *where) {
  PyObject *const dtype = PyObject_GetAttr(value, names.dtype),
                  *name = dtype ? PyDict_GetItemWithError(numpy_dtypes, dtype) : NULL;
  PyObject *capsule = NULL;
  const numpy_interface *interface = NULL;
  int is_read, i;
  if (dtype && !name && !PyErr_Occurred() && (name = PyObject_CallMethod(helpers.arrays, "dtype_name", "(O)", dtype)))
    PyDict_SetItem(numpy_dtypes, dtype, name);
  if (name && (capsule = PyObject_GetAttr(value, names.__array_struct__)))
    interface = PyCapsule_GetPointer(capsule, NULL);
  is_read = interface && interface->item_bytes && interface->rank <= KB_MAX_RANK &&
            (array->dtype = PyUnicode_AsUTF8AndSize(name, NULL));
  for (i = 0; is_read && i < interface->rank; ++i) {
    array->shape[i] = interface->shape[i], array->strides[i] = interface->strides[i] / interface->item_bytes;
    is_read = interface->strides[i] % interface->item_bytes == 0;
  }
  if (is_read)
    array->rank = interface->rank, array->address = (uintptr_t)interface->data,
    array->is_writable = interface->flags & NUMPY_WRITEABLE;
  else PyErr_Clear();
  where->type = DLPACK_CPU, where->index = 0;
  Py_XDECREF(capsule);
  Py_XDECREF(dtype);
  return is_read;
}

static int read_described(PyObject *value, const kind *own, const char *name, kb_array *array, place *where) {
  PyObject *const info = own->manner == SELF_DESCRIBED
                             ? PyObject_GetAttr(value, names._info)
                             : PyObject_CallMethod(helpers.arrays, "describe", "OsO", own->object, name, value);
  PyObject *shape, *strides, *dtype, *buffer;
  unsigned long long address;
  int i;
  if (info && PyArg_ParseTuple(info, "KO!OU(ii)pO", &address, &PyTuple_Type, &shape, &strides, &dtype, &where->type,
                               &where->index, &array->is_writable, &buffer)) {
    array->owner = buffer == Py_None ? NULL : buffer; /* The value keeps it. */
    array->address = address, array->dtype = lasting_text(dtype), array->rank = (int)PyTuple_Size(shape);
    if (array->rank > KB_MAX_RANK)
      array->rank = 0, PyErr_Format(helpers.argument_error, "'%s' has more than %d axes", name, KB_MAX_RANK);
    for (i = 0; i < array->rank && !PyErr_Occurred(); ++i) {
      PyObject *const stride = strides == Py_None ? NULL : PyTuple_GetItem(strides, i);
      array->shape[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i));
      if (stride) array->strides[i] = PyLong_AsLongLong(stride);
    }
    if (strides == Py_None && !PyErr_Occurred()) kb_set_dense_strides(array);
  }
  Py_XDECREF(info);
  return PyErr_Occurred() ? KB_INTERRUPTED : KB_OK;
}

/* Of a tensor that is not `is_new`, DLPack would hide that it is negated. */
static int read_array(PyObject *value, const kind *own, const char *name, int is_new, kb_array *array, place *where) {
  array->form = KB_SHAPED, array->owner = NULL;
  if (own->manner == NUMPY && read_numpy(value, array, where)) return KB_OK;
  if (own->exchange && read_tensor(value, own, array, where)) {
    const int is_negated = is_new ? 0 : truth(PyObject_CallMethodObjArgs(value, names.is_neg, NULL));
    if (is_negated <= 0) return is_negated ? KB_INTERRUPTED : KB_OK;
  }
  return read_described(value, own, name, array, where);
}

/* Whether a tensor has left the memory that was read, as after `share_memory_`. Below 0 for an exception. */
static int has_moved(PyObject *value, const kind *own, const kb_array *before) {
  kb_array now;
  place where;
  int i;
  if (!own->exchange) {
    PyObject *const address = PyObject_CallMethodObjArgs(value, names.data_ptr, NULL);
    const int differs = address && PyLong_AsUnsignedLongLong(address) != before->address;
    Py_XDECREF(address);
    return PyErr_Occurred() ? -1 : differs;
  }
  if (!read_tensor(value, own, &now, &where) || now.address != before->address) return 1;
  if (before->form != KB_SHAPED) return 0;
  for (i = 0; i < now.rank && now.rank == before->rank; ++i)
    if (now.shape[i] != before->shape[i] || (now.shape[i] > 1 && now.strides[i] != before->strides[i])) return 1;
  return now.rank != before->rank;
}

/* Whether PyTorch has to see the call, or the caller has to be warned. Below 0 for an exception. */
static int is_torch_concerned(PyObject *const *values, const kind *const *own, int count) {
  PyObject *level;
  Py_ssize_t at;
  int answer = 0, i;
  for (i = 0; i < count && !answer; ++i)
    if (own[i] && own[i]->manner == TENSOR) answer = truth(PyObject_GetAttr(values[i], names.requires_grad));
  if (answer > 0) answer = truth(PyObject_CallNoArgs(torch.is_grad_enabled));
  for (at = 0; at < PyTuple_Size(torch.is_watched) && !answer; ++at)
    answer = truth(PyObject_CallNoArgs(PyTuple_GetItem(torch.is_watched, at)));
  if (!answer && (answer = truth(PyObject_CallNoArgs(torch.has_function_mode))) > 0)
    answer = truth(PyObject_CallNoArgs(torch.is_before_dispatch));
  if (answer || !(level = PyObject_GetAttr(torch.forward_ad, names._current_level))) return answer ? answer : -1;
  answer = PyLong_AsLong(level) >= 0;
  Py_DECREF(level);
  return answer;
}

/* A tensor with the dtype and device of another. PyTorch reads separate lengths sooner than a tuple of them. */
static PyObject *new_empty(PyObject *like, const int64_t *shape, int rank) {
  PyObject *const method = PyObject_GetAttr(like, names.new_empty);
  PyObject *const lengths = method ? int_tuple(shape, rank) : NULL;
  PyObject *const made = lengths ? PyObject_CallObject(method, lengths) : NULL;
  Py_XDECREF(lengths);
  Py_XDECREF(method);
  return made;
}

static PyObject *new_array(PyObject *like, const kind *own, const int64_t *shape, int rank, const char *dtype) {
  return PyObject_CallMethod(own->object, "allocate", "ONs", like, int_tuple(shape, rank), dtype);
}

static int current_stream(const kind *own, place where, void **stream) {
  PyObject *number;
  *stream = NULL;
  if (!own || own->manner == SELF_DESCRIBED || where.type == DLPACK_CPU) return KB_OK;
  if (own->exchange && where.type == DLPACK_CUDA)
    return own->exchange->current_stream(where.type, where.index, stream) ? KB_INTERRUPTED : KB_OK;
  if ((number = PyObject_CallMethod(own->object, "stream", "i", where.index))) *stream = PyLong_AsVoidPtr(number);
  Py_XDECREF(number);
  return PyErr_Occurred() ? KB_INTERRUPTED : KB_OK;
}
