"""Turns a program into stages, each of which is one launch. `planning.plan` lists the steps."""
