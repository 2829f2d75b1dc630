"""The third and fourth derivatives of a likelihood, which the skew correction and the error bounds need.

The likelihood is a sum over rows x_i of -count_i b(x_i . v), beside a linear term, for a cumulant function b. With the
weights w = count b'' and the ratios c = b''' / b'', minus its Hessian is sum w x x', and minus its third derivative is
the tensor T = sum w c x^3. `_core/rows/cumulants.pyx` has each b, with the suprema that the bounds need of it. Any
other family's b is differenced, which serves the skew correction but not the bounds.

| file | job |
|---|---|
| rows.py | What a model offers: its rows at a point, in this process or summed over several |
| normalised.py | Rows whose masses are normalised, which make a log-partition function |
| whitened.py | Sums over the rows in coordinates where a Gaussian is standard |
| slices.py | The derivatives that involve a family's own parameters, from differences of the Hessian |
| radial.py | Those of a multivariate t prior |
| third.py | T in the form that skews normal draws |
| remainder.py | The remainder of the exponential series, by which a weight can grow |
| blocks.py | Writes arrays in the layout that the compiled code reads |
"""
