"""The compiled parts of density estimation.

- binning.pyx makes the passes over the data, and spreading.pyx turns the moments of its bins back into points.
- splines.pyx evaluates B-splines, knots.pyx places their knots, and legendre.pyx evaluates Legendre's polynomials.
- design.pyx and composite.pyx hold a basis at its quadrature nodes.
- log_density.pyx builds the log-partition function and the likelihoods on such a design.
- ascent.pyx searches for the smoothness. For a spline, spline_evidence.pyx is what it climbs, and banded_newton.pyx
  finds the mode at each step.
- peaks.pyx finds the modes of a fitted density, and panel_cdf.pyx holds its distribution function. curves.pyx gives
  its log density and quantiles under many draws.
"""
