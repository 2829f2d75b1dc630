"""Right-censored Weibull survival times with four covariates, as the bound method of a class."""

import numpy as np
from scipy.stats import gamma, norm, weibull_min


class WeibullRegression:
    def __init__(self, X, time, event):
        self.X = np.column_stack([np.ones(len(X)), X])
        self.time = time
        self.event = event

    def log_prior(self, beta, shape):
        return norm.logpdf(beta, scale=5).sum() + gamma.logpdf(shape, a=2)

    def log_likelihood(self, beta, shape):
        scale = np.exp(self.X @ beta)
        died = weibull_min.logpdf(self.time[self.event], shape, scale=scale[self.event])
        censored = weibull_min.logsf(self.time[~self.event], shape, scale=scale[~self.event])
        return died.sum() + censored.sum()

    def log_posterior(self, params):
        beta, shape = params[:-1], params[-1]
        return self.log_prior(beta, shape) + self.log_likelihood(beta, shape)


rng = np.random.default_rng(6)
X = np.column_stack([rng.binomial(1, 0.5, 400), rng.normal(size=(400, 3))])
death = np.exp(2.0 + X @ [0.5, -0.3, 0.2, 0.0]) * rng.weibull(1.5, 400)
dropout = rng.uniform(2, 20, 400)
study = WeibullRegression(X, np.minimum(death, dropout), death <= dropout)

logp = study.log_posterior
x0 = [1, 0, 0, 0, 0, 1]
args = ()
bounds = [None] * 5 + [(0, None)]
