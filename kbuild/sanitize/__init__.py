"""`--sanitize`: runs variants on small problems, and finds races and stray accesses that results may hide."""
