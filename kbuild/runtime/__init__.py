"""What applications use: opening a bundle, choosing a variant, and launching it."""
