"""Reads a declarative body, in any of its three forms. Mistakes raise `SourceError`."""
