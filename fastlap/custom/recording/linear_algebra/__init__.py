"""Products, factors and systems of matrices of cells, each in its cheapest form. The rules are built from these.

From the top down:

- `covariance`: what a normal or t density needs of its covariance.
- `systems`: factors, solutions, inverses and determinants.
- `spectrum`: matrices whose eigenvectors are constant, and so are found only once.
- `products`: the product of two matrices.
- `layout`: how a matrix's cells lie in the record, and whether it is diagonal or triangular.
- `unrecorded`: a result that has no record, and is refused only if it is used.
"""
