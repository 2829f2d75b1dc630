"""The replay of a recorded function, forwards for its value and backwards for its gradient.

`operation.pxd` is the contract that each kind of operation fulfils. `cells` is how a record names its numbers,
`assembler` lays its steps out as a `program`, and `replay` makes a target of the programs for its paths.

The other modules are kinds of operation:

- Entry by entry: `elementwise`, the `special` functions, and the `tails` of distributions.
- Along an array: `sums`, `log_sum_exp`, `logistic_sum`, a filter's `recurrence`, and `positions` for sorts and tables.
- On matrices: `products`, `triangular`, `solves` and `spectral`.
- Around other compiled code: `block_sum` for programs, and `target_step` for a target.
- Solvers: `ode`, whose `stepper` is `runge_kutta` or `radau`, and `quadrature`. Each calls an `inner` function, and
  looks for the `switches` at which that jumps.
"""
