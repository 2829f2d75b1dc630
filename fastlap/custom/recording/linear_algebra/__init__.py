"""Products, factors and systems of matrices of cells, each in its cheapest form. The rules are built from these."""
