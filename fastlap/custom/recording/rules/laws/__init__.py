"""The distributions of scipy.stats.

- `methods`: the rules for SciPy's objects, frozen or not.
- `real_line`, `half_line`, `intervals`, `discrete`: each distribution's formulas, in its standard form.
- `law`: what they share, which is the location and scale, the support, and the checks of parameters.
- `simplex`: the Dirichlet and multinomial distributions.
"""
