"""100 pupils answer 20 questions. Abilities, difficulties and log discriminations each have a scale: 144 parameters."""

import numpy as np
from scipy import stats

rng = np.random.default_rng(19)
true_odds = rng.lognormal(0, 0.4, (20, 1)) * (rng.normal(size=100) - rng.normal(-0.3, 1.2, (20, 1)))
right = (rng.logistic(size=(20, 100)) < true_odds).astype(int)


def logp(theta, right):
    mu, tau = theta[0], theta[1:4]
    ability, log_slope, difficulty = theta[4:104], theta[104:124], theta[124:]
    prior = stats.norm.logpdf(mu, 0, 5) + stats.halfcauchy.logpdf(tau, scale=2).sum()
    prior += stats.norm.logpdf(ability, 0, tau[0]).sum() + stats.norm.logpdf(log_slope, 0, tau[1]).sum()
    prior += stats.norm.logpdf(difficulty, mu, tau[2]).sum()
    eta = np.exp(log_slope)[:, None] * (ability - difficulty[:, None])
    return prior + np.sum(right * eta - np.logaddexp(0, eta))


x0 = np.r_[0, 1, 1, 1, np.zeros(140)]
args = (right,)
bounds = [None] + [(0, None)] * 3 + [None] * 140
