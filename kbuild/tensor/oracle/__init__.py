"""What a program means, in NumPy and f64. It shares no lowering with the kernels that it checks."""
