"""NVIDIA GPUs: compiled by NVRTC, launched through the driver."""
