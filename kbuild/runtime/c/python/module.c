/* The core as a Python extension, in the stable ABI. What a call does every time is here. What is done once, or only
 * on a slow device, is left to the Python objects that `_core.pyi` names. */
#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <pthread.h>

#include "../core.c"

#include "objects.c"
#include "arrays.c"
#include "dlpack.c"
#include "sites.c"
#include "calls.c"

static PyObject *configure(KB_UNUSED PyObject *module, PyObject *args) {
  PyObject *dtypes, *key, *name;
  Py_ssize_t at = 0;
  if (!PyArg_ParseTuple(args, "OOOOO!", &helpers.argument_error, &helpers.device_error, &helpers.format_error,
                        &helpers.arrays, &PyDict_Type, &dtypes))
    return NULL;
  Py_INCREF(args);
  while (PyDict_Next(dtypes, &at, &key, &name)) {
    unsigned code, bits;
    if (!PyArg_ParseTuple(key, "II", &code, &bits)) return NULL;
    if (code < DLPACK_CODES && bits <= 64 && !(dlpack_dtypes[code][bits / 8] = lasting_text(name))) return NULL;
  }
  Py_RETURN_NONE;
}

static PyObject *configure_torch(KB_UNUSED PyObject *module, PyObject *args) {
  if (!PyArg_ParseTuple(args, "O!OOOOOO", &PyTuple_Type, &torch.is_watched, &torch.has_function_mode,
                        &torch.is_before_dispatch, &torch.forward_ad, &torch.is_grad_enabled, &torch.mark_written,
                        &torch.empty_like))
    return NULL;
  Py_INCREF(args);
  Py_RETURN_NONE;
}

static void note_fork(void) { ++generation; }

static PyMethodDef functions[] = {
    {"configure", configure, METH_VARARGS, NULL},
    {"configure_torch", configure_torch, METH_VARARGS, NULL},
    {"open_kernel", open_kernel, METH_O, NULL},
    {"call", (PyCFunction)(void (*)(void))call_kernel, METH_FASTCALL, NULL},
    {"prepare", prepare_call, METH_VARARGS, NULL},
    {"describe", describe_call, METH_O, NULL},
    {"repeat", repeat_call, METH_O, NULL},
    {"record_into", record_into, METH_O, NULL},
    {"recorder", current_recorder, METH_NOARGS, NULL},
    {"to_dlpack", to_dlpack, METH_VARARGS, NULL},
    {"resolve", resolve_plan, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_core", KB_SOURCES, -1, functions, NULL, NULL, NULL, NULL};

PyMODINIT_FUNC PyInit__core(void) {
#define INTERN(name) \
  if (!(names.name = PyUnicode_InternFromString(#name))) return NULL;
  NAMES(INTERN)
  if (!(kinds = PyDict_New()) || !(numpy_dtypes = PyDict_New()) || !(lasting_texts = PyDict_New())) return NULL;
  pthread_atfork(NULL, NULL, note_fork);
  return PyModule_Create(&definition);
}
