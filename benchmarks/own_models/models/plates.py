"""Seeds that sprout on 40 plates, whose log odds scatter about a regression, without SciPy: 44 parameters."""

import numpy as np

rng = np.random.default_rng(17)
X = np.column_stack([np.ones(40), rng.integers(0, 2, (40, 2))])
sown = rng.integers(5, 80, 40)
sprouted = rng.binomial(sown, 1 / (1 + np.exp(-X @ [-0.5, 0.2, 1.1] - rng.normal(0, 0.35, 40))))


def logp(theta, X, sown, sprouted):
    beta, tau, log_odds = theta[:3], theta[3], theta[4:]
    prior = -np.sum(beta**2) / 50 - tau - np.sum((log_odds - X @ beta) ** 2) / (2 * tau**2) - len(X) * np.log(tau)
    return prior + np.sum(sprouted * log_odds - sown * np.logaddexp(0, log_odds))


x0 = np.r_[0, 0, 0, 1, np.zeros(40)]
args = (X, sown, sprouted)
bounds = [None] * 3 + [(0, None)] + [None] * 40
