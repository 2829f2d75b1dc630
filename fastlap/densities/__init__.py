"""Density estimation: from a sample, through the choice of a model, to bands and answers.

`density` is in api.py, and estimate.py lists its steps. They take x down this path:

1. data/ checks the sample, and reads from a small sorted sketch of it what its ties mean. By those rules split.py sets
   any point masses apart, and data/column.py finds how the rest was rounded, heaped or repeated.
2. selection/ chooses a model by the evidence, starting from choose.py.
   maps.py proposes maps from x to [0, 1]. On each, splines/ places knots for one column, or tensors/ grows a product
   basis for several. smoothness/ fits each basis under several families of priors, and averages them into one prior.
3. model/ holds what was chosen: a `LogDensity`, which keeps sufficient statistics and not the data. The engine's `fit`
   finds its posterior, as it does for any model.
4. results/ turns that posterior, and any point masses, into curves, bands and answers.

docs/methods/densities.md gives the rules behind each choice.
"""
