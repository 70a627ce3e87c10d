"""Finds the sums that are matrix products, alone or chained around a softmax, and puts them in one form."""
