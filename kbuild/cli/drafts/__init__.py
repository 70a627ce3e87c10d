"""Drafts specs from the signatures of kernels that a user already has."""
