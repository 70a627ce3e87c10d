/* ---- Lending memory through DLPack. The consumer may let go of it on any thread. ---- */

enum { DLPACK_IS_COPIED = 2 };
typedef struct dlpack_unversioned {
  dlpack_tensor tensor;
  void *context;
  void (*deleter)(struct dlpack_unversioned *);
} dlpack_unversioned;
typedef struct dlpack_versioned {
  uint32_t major, minor;
  void *context;
  void (*deleter)(struct dlpack_versioned *);
  uint64_t flags;
  dlpack_tensor tensor;
} dlpack_versioned;
/* The capsule points to one of the two. */
typedef struct {
  dlpack_versioned versioned;
  dlpack_unversioned unversioned;
  PyObject *owner;
  int64_t shape[KB_MAX_RANK], strides[KB_MAX_RANK];
} loan;

static void end_loan(loan *own) {
  if (Py_IsInitialized()) {
    const PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(own->owner);
    PyGILState_Release(state);
  }
  free(own);
}
static void end_versioned(dlpack_versioned *own) { end_loan(own->context); }
static void end_unversioned(dlpack_unversioned *own) { end_loan(own->context); }

/* A consumer renames the capsule that it takes. */
static void close_loan(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, "dltensor_versioned"))
    end_versioned(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
  else if (PyCapsule_IsValid(capsule, "dltensor")) end_unversioned(PyCapsule_GetPointer(capsule, "dltensor"));
}

static PyObject *to_dlpack(KB_UNUSED PyObject *module, PyObject *args) {
  dlpack_tensor tensor = {0};
  PyObject *owner, *shape, *capsule;
  unsigned long long address;
  int is_versioned, is_copy, i;
  int64_t stride = 1;
  loan *own;
  if (!PyArg_ParseTuple(args, "OK(ii)(bb)O!pp", &owner, &address, &tensor.device.type, &tensor.device.index,
                        &tensor.code, &tensor.bits, &PyTuple_Type, &shape, &is_versioned, &is_copy))
    return NULL;
  if ((tensor.rank = (int32_t)PyTuple_Size(shape)) > KB_MAX_RANK)
    return PyErr_Format(PyExc_BufferError, "it has more than %d axes", KB_MAX_RANK);
  if (!(own = malloc(sizeof *own))) return PyErr_NoMemory();
  for (i = tensor.rank; i--; stride *= own->shape[i] ? own->shape[i] : 1)
    own->shape[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i)), own->strides[i] = stride;
  tensor.data = (void *)(uintptr_t)address, tensor.lanes = 1, tensor.shape = own->shape, tensor.strides = own->strides;
  own->versioned = (dlpack_versioned){1, 1, own, end_versioned, is_copy ? DLPACK_IS_COPIED : 0, tensor};
  own->unversioned = (dlpack_unversioned){tensor, own, end_unversioned};
  own->owner = Py_NewRef(owner);
  capsule = PyErr_Occurred() ? NULL
            : is_versioned   ? PyCapsule_New(&own->versioned, "dltensor_versioned", close_loan)
                             : PyCapsule_New(&own->unversioned, "dltensor", close_loan);
  if (!capsule) end_loan(own);
  return capsule;
}
