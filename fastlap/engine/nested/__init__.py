"""Laplace's approximation nested in a quadrature over one parameter, as Tierney and Kadane (1986) proposed.

It serves a regression whose data say little about one of the family's own parameters, such as the degrees of freedom of
noise that is nearly normal. That parameter is far from Gaussian, while all else is close to Gaussian given it.

| file | job |
|---|---|
| profile.py | The mode and the Gaussian of all else, at a row of values of that parameter |
| result.py | The choice of the parameter, the check, and the draws |
"""
