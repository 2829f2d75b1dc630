"""How far the Laplace approximation is from the posterior in total variation: an estimate, and three bounds.

Take coordinates z in which Laplace's Gaussian is standard normal. The posterior is then that Gaussian times
exp(delta) / Z, where delta(z) = logp(z) - logp(0) + |z|^2 / 2. The estimate weighs draws by this ratio, and serves any
model. The bounds control delta over all of space, through the likelihood's third and fourth derivatives, and so need a
model that has the rows of `engine/cumulants`. docs/methods/laplace_accuracy.md has the proofs.

| file | job |
|---|---|
| measure.py | `accuracy`, which puts the rest together |
| result.py | `Accuracy`, which it returns |
| estimate.py | The estimate, by importance sampling |
| suprema.py | Bounds on the largest third and fourth derivative in any direction |
| envelopes.py | From those, bounds on delta at each distance from the mode |
| certified.py | The bound that uses no randomness |
| sampled.py | The bound that holds with 99% confidence |
| paper.py | Spokoiny's bounds |
| rounding.py | Allowances for floating point |
"""
