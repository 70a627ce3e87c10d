"""The compiler of `compute`, `elementwise` and `reduce`.

`front` reads a body into a `Program` over the expressions of `graph`. From there two ways part, and share
nothing more: `oracle` evaluates the program in f64, and `fusion`, then `schedules`, turn it into IR.
"""
