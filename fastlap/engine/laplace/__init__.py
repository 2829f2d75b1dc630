"""Modes, the Gaussian approximation at each, and the reasons why there may be none.

The first mode, for `approximation`, which has `laplace`:

- `first_mode` chooses among climbs. An `ascent` takes quasi-Newton steps, and `trust_region` more cautious ones.
- `summit` ends a climb by Newton's method, and `quadratic` tests what that found.
- `noise` measures the rounding in the values, and `steps` finds and climbs a staircase.
- `failures` says why there was no mode, and `improper` looks for mass without end towards a bound.
- `quasi_newton` brings a model with many rows near its mode before the first Hessian.

The other modes: `mode_search` climbs from many `starts` and adds any `shoulders`. Each is a `local_gaussian`.
`walls` finds bounds that a model has not declared.

Gaussians for some coordinates given the others come from Laplace's method in `slices`, or else from a `linearisation`.

Tools: `probes` for values far out, `half_nat` for widths without a Hessian, `conditional_mode` for a mode in some of
the coordinates, `gradients` for those of any target, and `gradient_draws` for how well a Gaussian fits.
"""
