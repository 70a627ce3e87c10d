"""Reverse-mode differentiation, from one `Program` to another. `programs` is the way in."""
