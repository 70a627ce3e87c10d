"""One printer for every language that descends from C. Each language is a subclass of `CPrinter`."""
