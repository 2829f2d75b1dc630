"""Models that the user writes.

From the top down:

- `model`: `Custom` itself. `bounded_prior` is its prior, cut off at its bounds.
- `routes`: the ways to run the user's function, fastest first, and the choice among them.
- `recording`: the first route, which replays a record of the function in compiled code.
- `bridge`: the second, which has Numba compile a `snapshot` of the function and its globals.
- `comparison`: holds a compiled value to Python's. `hidden_slopes` holds a record's gradient to its own values.
- `exceptions`: judges whether the function has raised where the posterior has mass.
- `functions`: the user's functions, checked, and as a target in Python, which is the last route.
- `layout`: a dict of parameters as one vector. `constraints` has the simplex, ordered and covariance ones.
- `arguments`, `calls`, `derivatives`: the copy of `args`, one call of a function, and the check of a given derivative.
"""
