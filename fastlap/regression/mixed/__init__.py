"""Mixed and additive models: regressions with random effects or penalised smooths.

The *latent* coordinates are the effects, and then the fixed coefficients. The *hyperparameters* h are the effects' log
sds and correlations, and then the family's unknown parameters. The *leaves* are the levels of the largest grouping.
Each module imports only those above it.

| Module | Job |
|---|---|
| structure.py | The order of the latent coordinates, the pattern of their precision, and the passes over the rows |
| scales.py | The sds and correlations: their names, their priors and the user's scale |
| expansion.py | The quadratic that stands in for the likelihood, under which the latent coordinates integrate out |
| settling.py | Moves that quadratic, and h, to the bulk of the posterior |
| growth.py | Whether a smooth needs more knots |
| assembly.py | Puts a model together from its data |
| laplace.py | The mode of Laplace's approximate evidence, by exact gradients |
| proposal.py, quadrature.py, emulator.py, weighing.py | The parts of an importance sampler |
| importance.py | That sampler, with the leaves integrated out |
| chains.py | NUTS, in coordinates that move with h |
| joint.py | Draws of all the effects, made when they are first needed |
| ladder.py | From a model to a checked posterior |
| cases.py, predictions.py, unrolled.py | Linear predictors in each joint draw, and what is predicted from them |
| checking.py, loo.py | The fit against its own rows |
| curves.py, plots.py, fit.py | `MixedFit`, and its plots |
| marginal.py | The marginal likelihood of some sds, for `empirical_bayes` |
| model.py | The model as `fl.GLM` returns it |

docs/methods/mixed_models.md gives the reasons.
"""
