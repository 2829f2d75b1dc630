"""A four-parameter Hill curve, as a closure over a dict of data, with a dict of frozen priors."""

import numpy as np
from scipy import stats


def hill(dose, bottom, top, ec50, slope):
    return bottom + (top - bottom) / (1 + (ec50 / dose) ** slope)


rng = np.random.default_rng(5)
dose = np.repeat(np.logspace(-2, 2, 9), 4)
assay = {"dose": dose, "response": hill(dose, 5, 95, 3.0, 1.1) + rng.normal(0, 7, dose.size)}

priors = {
    "bottom": stats.norm(0, 20),
    "top": stats.norm(100, 30),
    "ec50": stats.lognorm(2.0),
    "slope": stats.lognorm(0.5),
    "sigma": stats.halfcauchy(scale=10),
}


def make_log_posterior(data, priors):
    def log_posterior(theta):
        p = dict(zip(priors, theta, strict=True))
        log_prior = sum(prior.logpdf(p[name]) for name, prior in priors.items())
        fitted = hill(data["dose"], p["bottom"], p["top"], p["ec50"], p["slope"])
        return log_prior + stats.norm.logpdf(data["response"], fitted, p["sigma"]).sum()

    return log_posterior


logp = make_log_posterior(assay, priors)
x0 = [0, 100, 1, 1, 10]
args = ()
bounds = [None, None, (0, None), (0, None), (0, None)]
