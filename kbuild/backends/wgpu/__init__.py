"""WebGPU: WGSL through wgpu."""
