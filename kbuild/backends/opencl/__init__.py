"""OpenCL C 1.2, compiled and run by the device's own driver."""
