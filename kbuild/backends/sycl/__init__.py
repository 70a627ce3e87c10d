"""SYCL through DPC++: shared libraries that hold SPIR-V and the code that submits it."""
