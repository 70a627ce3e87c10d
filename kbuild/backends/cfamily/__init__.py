"""One printer for every language that descends from C. What differs between them is in a `Dialect`."""
