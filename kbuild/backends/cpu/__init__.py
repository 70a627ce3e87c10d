"""The host: C through the system compiler."""
