"""Measures a device's peaks, checks and times variants on it, and writes its manifest."""
