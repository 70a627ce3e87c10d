"""Turns a bundle into source for applications that have no Python."""
