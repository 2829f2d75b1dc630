"""Generalised linear models.

`glm` is in api.py. The data go down this path:

1. data/reading.py takes X and y in whatever form they come. predictors.py, or formula/ for a formula, makes a matrix
   of them, and can do so again for new rows. data/ stores the rows where the compiled likelihood can read them.
2. default_prior/ places a prior, if none was given, by a pilot fit. walls.py finds a start for a link that has a range.
3. model/ composes a `GLM` from the rows, a family and the prior. The engine's `fit` finds its posterior.
4. results/ adds predictions, effects, residuals and leave-one-out to that posterior.

docs/methods/regression.md gives the reasons behind the default prior and the sandwich.
"""
