"""Sampling a model that has hyperparameters h, and estimating their marginal likelihood m(h).

The posterior of the other coordinates v moves and stretches with h, and often forms a funnel. So Laplace's
approximation is first made at each node of a grid of h, and splines through its means and scales define standard scores
z for v. These are about standard normal whatever h is. `fit` and `sample` draw (z, h) jointly, and map the draws back.
Since a draw of z is nearly as typical of one h as of another, `empirical_bayes` can also reweight the draws of one run
to any h: m(h) is proportional to the mean of c_i u(z_i, h), where u is the joint density of the data and z, and the
constants c_i come from Rao-Blackwellisation or from an importance-weighted marginal density estimate (IWMDE). The
approximations only choose coordinates, so a poor one costs draws and adds no bias.
docs/methods/empirical_bayes.md says more.

Throughout, t stands for h on the scale on which work is done: log h, or h itself if it may be zero. A curve's width is
the distance in t over which it falls by half a nat from its top, which is one sd of a Gaussian.

The coordinates, in the order in which they are built:

| file | job |
|---|---|
| ranges.py | The range of h, and the maps between h and t |
| conditional_laplace.py | Laplace's approximation at a fixed h |
| evidence_mode.py | Where its evidence is highest, and a grid that resolves that peak |
| grid.py | A grid of t, splines on it, and a forecast of log m at its nodes |
| moment_matching.py | Better moments than Laplace's, for a small posterior that is not Gaussian |
| tabulation.py | The posterior's mean and scales at each node, along common axes |
| standardisation.py | The map between v and z |
| normal_scores.py | The map between t and scores that are standard normal too |
| standardised_posterior.py | The posterior in those coordinates, which the samplers take as a model |

Empirical Bayes:

| file | job |
|---|---|
| empirical_bayes.py | The public function |
| joint_run.py | Runs the chains until the estimate is precise enough |
| working_prior.py | The prior of h under which they run |
| estimators.py, miller.py | The constants c_i |
| reweighting.py, batch_means.py | The weights at any h, and Monte Carlo errors from them |
| curve.py, differences.py | The estimate of log m as a function, with its derivatives and Newton's method |
| maximum.py, likelihood_interval.py | Its maximiser with a Monte Carlo interval, and the values that the data allow |
| result.py, sensitivity.py | What the user gets |
"""
