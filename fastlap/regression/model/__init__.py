"""The posterior of a regression.

`GLM` is what the user and the engine see. It holds `Parts`: the data, a `Likelihood` with its `Dispersion`, and a
`CoefficientPrior`. The other files each serve one thing that the engine may ask of it.
"""
