"""Array functions whose kernels were compiled and tuned before the package was built."""

from importlib.resources import files

import kbuild

# This reads one file. A device is opened, and a kernel loaded, by the first call that needs it.
_KERNELS = kbuild.load(files(__name__) / "kernels.kbundle")


def softplus(x):
    """log(1 + exp(x)) of a NumPy, PyTorch, CuPy or JAX array, on the array's own device."""
    return _KERNELS["softplus"](x)
