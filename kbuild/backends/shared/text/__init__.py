"""Writes generated source: names, lines, and users' text within it."""
