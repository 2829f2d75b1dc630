"""The loops that climb a target.

- `newton`: Newton's method, which gives a mode to the last digits, and the Hessian there.
- `approach`: BFGS from a poor start, which learns the posterior's axes on the way. It serves the first mode.
- `climbs`: a cheaper BFGS along axes that are already known. It serves the many short climbs that come after.
- `cholesky`: the factor of a Hessian, which is cheap if most of its coordinates share no entry.
- `gradients`: a target's gradient at many points.
"""
