"""Whole runs as functions. Each returns a record, tells a `Listener` what happens, and prints nothing."""
