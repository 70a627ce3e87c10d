"""Runs a contraction in tiles.

A *pipeline* brings tiles of the operands near, an *engine* multiplies them into *fragments* of sums, and
`kernels` and `rescaling` say which. Any pipeline of a machine goes with any of its engines that it can feed.
"""
