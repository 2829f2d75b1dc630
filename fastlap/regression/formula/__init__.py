"""Formulas in the notation of R and statsmodels.

`terms` and `expressions` parse the text, and `row_wise` judges from the syntax whether a term can predict. `data` reads
the columns. `evaluation` computes each factor with `arithmetic` and `transforms`, `coding` turns factors into columns,
and `predictors` joins these steps. Splines, polynomials and contrasts are formulaic's.
"""

from fastlap.regression.formula.predictors import FormulaPredictors

__all__ = ["FormulaPredictors"]
