"""Chooses what to try next in a large space of variants. It knows no spec, compiler or device."""
