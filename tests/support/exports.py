"""Compiles exported C as strictly as an application might."""

import ctypes
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from kbuild.exporters import c
from kbuild.runtime.library import open_catalog

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-pedantic"]
LIBRARIES = ["-ldl", "-lm", "-lpthread"]
OK, BAD_ARGUMENT, UNAVAILABLE, DEVICE_ERROR = range(4)


def run(*command, **env):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | env, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def mock_cuda_driver(folder):
    """Gives the folder, for LD_LIBRARY_PATH."""
    source = Path(__file__).parents[1] / "export" / "mock_cuda.c"
    run("cc", "-shared", "-fPIC", source, "-Wl,-soname,libcuda.so.1", "-o", folder / "libcuda.so.1")
    return folder


def compile_export(source, folder, *flags, embed=True):
    """Writes k.h and k.c, and gives the object file."""
    c.export(open_catalog(source), "k", folder, embed=embed)
    run("cc", *STRICT, *flags, "-fPIC", "-c", folder / "k.c", "-o", folder / "k.o")
    return folder / "k.o"


def scalars_of_each_type(real):
    """The arguments of the kernel `scalars`, as Python takes them and as `Exported` does."""
    pairs = [
        (ctypes.c_int32, -128),
        (ctypes.c_double, 0.1),
        (ctypes.c_int32, 255),
        (ctypes.c_int32, -32768),
        (ctypes.c_uint64, 2**64 - 2),
        (ctypes.c_int32, 65535),
        (ctypes.c_float, real),
        (ctypes.c_float, real),
        (ctypes.c_int64, -(2**63)),
        (ctypes.c_float, real),
        (ctypes.c_int32, -(2**31)),
        (ctypes.c_uint32, 2**32 - 1),
    ]
    return [value for _, value in pairs], [kind(value) for kind, value in pairs]


class Queue(ctypes.Structure):
    _fields_ = (("backend", ctypes.c_int), ("stream", ctypes.c_void_p))


class Exported:
    """The exported functions, called from Python. A plain int is an int64_t and a plain float a float."""

    def __init__(self, source, folder, *flags, embed=True):
        run(
            "cc",
            "-shared",
            compile_export(source, folder, *flags, embed=embed),
            "-o",
            folder / "k.so",
            *LIBRARIES,
        )
        self.library = ctypes.CDLL(folder / "k.so")

    @classmethod
    def already_in(cls, folder):
        """For another process than the one that compiled it."""
        own = cls.__new__(cls)
        own.library = ctypes.CDLL(folder / "k.so")
        return own

    def queue(self, backend, *stream):
        function = self.library[f"k_{backend}"]
        function.restype = Queue
        return function(*map(ctypes.c_void_p, stream))

    def last(self, what):
        function = self.library[f"k_last_{what}"]
        function.restype = ctypes.c_char_p
        return function().decode()

    def __call__(self, name, *args, queue=None):
        return self.library[f"k_{name}"](queue or self.queue("cpu"), *map(_to_c, args))


def _to_c(value):
    if hasattr(value, "data_ptr"):
        return ctypes.c_void_p(value.data_ptr())
    if hasattr(value, "ctypes"):
        return ctypes.c_void_p(value.ctypes.data)
    return {int: ctypes.c_int64, float: ctypes.c_float}.get(type(value), lambda same: same)(value)
