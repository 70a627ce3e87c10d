"""Builds IR for a program's stages, as a `Schedule` says. `lowering.lower` is the way in."""
