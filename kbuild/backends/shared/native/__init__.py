"""Frames users' own source, in the languages that are like C."""
