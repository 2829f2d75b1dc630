"""Formulas in the notation of R and statsmodels. `predictors` joins these steps:

1. Parsing. `tokens`, `terms` and `expressions` split the text into terms, and those into factors. `infixes` rewrites
   R's %in% and its like. `namespace` has the names that a factor may use, and `row_wise` judges from its syntax
   whether it can predict.
2. Reading. `frame` takes the columns from any library, `dtypes` makes them plain, and `column_types` brings new rows to
   the types of the fit. `misread` notices numbers and dates that are held as text.
3. Computing. `translation` turns each of the `factors` into a tree. Its `nodes` are plain data, which can be saved, and
   apply `operators`, `functions`, `transforms` and `splines`. Whatever else a term does takes `python_nodes`, which
   cannot be saved. `values` and `calls` keep track of missing rows, and `complete` drops them.
   `left_side` computes the response, and `offsets` the offset() terms.
4. Coding. `coding` turns a factor into columns, with formulaic's contrasts, `blocks` chooses their products,
   and `products` forms those, as a dense or a sparse matrix.
5. Mixed and additive models. `smooth_terms` parses s(), `groups` and `smooths` make the columns of the penalised terms,
   and `mixed` holds those beside the ordinary ones.
"""

from fastlap.regression.formula.frame import Frame
from fastlap.regression.formula.mixed import MixedPredictors
from fastlap.regression.formula.predictors import FormulaPredictors
from fastlap.regression.formula.terms import is_mixed

__all__ = ["FormulaPredictors", "Frame", "MixedPredictors", "is_mixed"]
