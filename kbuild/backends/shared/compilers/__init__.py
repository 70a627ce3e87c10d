"""Finds and drives compilers, and reads what they make."""
