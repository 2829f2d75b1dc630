"""A sample as users hold it, and what its ties mean: rounding, heaps, atoms or repeated rows."""
