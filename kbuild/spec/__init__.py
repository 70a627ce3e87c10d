"""YAML specs to validated kernels, and kernels to variants."""
