"""The `kbuild` command."""
