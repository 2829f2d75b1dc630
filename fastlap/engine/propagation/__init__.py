"""Expectation propagation, for a log density that is a quadratic plus a sum over rows of functions of x . v.

Each row's function is replaced by a quadratic *site*, which makes the posterior a Gaussian. Putting one row's function
back gives that row's *tilted* law. The sites are moved, all at once, until every tilted law has the Gaussian's mean and
variance. What is then left out is the interplay of different rows' skewness and kurtosis, which the error measures.

| file | job |
|---|---|
| sites.py | What a model offers: its rows, as one stack |
| sweeps.py | The sites' fixed point |
| parameters.py | A family's own parameters, whose marginal posterior is the evidence of the sites |
| clusters.py | Rows that nearly share a predictor, and so are skewed together, as in a level with no events |
| marginals.py | The law of each such predictor |
| evidence.py | What clusters and pairs of rows add to the sites' log evidence |
| result.py | The answer, and the measure of its error |

docs/methods/propagation.md derives the formulas.
"""
