"""Runs a user's function once on recording arrays, and turns what it did into a compiled target.

From the top down:

- `record`: the paths through a function's branches, as a target. `path` records one of them.
- `explanation`: tells the user which line could not be recorded, and what to write instead.
- `stand_ins`: a copy of the function and of all that it reaches, in which libraries and data are recorded too.
- `rules`: for each function of NumPy, SciPy and `math`, how to record it.
- `linear_algebra`: the products, factors and systems of matrices from which rules are built.
- `library_rounding`: how much a library's own formula loses to rounding, where the record's is more accurate.
- `traced`: the recording arrays and numbers.
- `schedule`: the order in which to run the steps. `loops` merges a loop's, and `blocks` cuts up those on long arrays.
- `reductions`, `arithmetic`: sums and elementwise operations on cells, in their cheapest form.
- `tape`: the list of steps.

`_core/tape/cells.pyx` explains the cells by which steps refer to each other.
"""
