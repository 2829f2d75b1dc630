"""Each family's log evidence, with all its constants, against quadrature over SciPy's densities."""

import numpy as np
import pytest
from scipy import special, stats

import fastlap as fl
from fastlap import families

SCALE = 2  # of the coefficient's prior
LAWS = {
    "gaussian": (families.Gaussian(0.7), lambda eta: stats.norm(eta, 0.7)),
    "log_link": (families.Gaussian(0.7, link="log"), lambda eta: stats.norm(np.exp(eta), 0.7)),
    "binomial": ("binomial", lambda eta: stats.bernoulli(special.expit(eta))),
    "probit": (families.Binomial(link="probit"), lambda eta: stats.bernoulli(special.ndtr(eta))),
    "poisson": ("poisson", lambda eta: stats.poisson(np.exp(eta))),
    "negative_binomial": (families.NegativeBinomial(3), lambda eta: stats.nbinom(3, 3 / (3 + np.exp(eta)))),
    "gamma": (families.Gamma(3), lambda eta: stats.gamma(3, scale=np.exp(eta) / 3)),
    "beta": (families.Beta(9), lambda eta: stats.beta(9 * special.expit(eta), 9 * special.expit(-eta))),
    "student_t": (families.StudentT(sigma=0.7, df=5), lambda eta: stats.t(5, eta, 0.7)),
    "weibull": (families.Weibull(0.5), lambda eta: stats.weibull_min(2, scale=np.exp(eta))),
    "lognormal": (families.Lognormal(0.5), lambda eta: stats.lognorm(0.5, scale=np.exp(eta))),
}
CASES = [(name, False) for name in LAWS] + [(name, True) for name in ("gaussian", "weibull", "lognormal")]


@pytest.mark.parametrize(("name", "is_censored"), CASES)
@pytest.mark.parametrize(("n", "method"), [(8, "auto"), (8, "mcmc"), (100, "auto")])
def test_the_evidence_is_that_of_quadrature(name, is_censored, n, method, rng):
    family, law = LAWS[name]
    x, weights = rng.uniform(-1, 1, n), rng.integers(1, 3, n)
    y, censored = law(x / 2).rvs(random_state=rng), is_censored & (np.arange(n) % 3 == 0)
    slopes = np.linspace(-8, 8, 801)
    given = law(np.outer(slopes, x))
    values = given.logpmf(y) if hasattr(given.dist, "pmf") else given.logpdf(y)
    if is_censored:
        values = np.where(censored, given.logsf(y), values)
    exact = special.logsumexp(values @ weights + stats.norm(0, SCALE).logpdf(slopes)) + np.log(slopes[1] - slopes[0])
    options = {"weights": weights, "censored": censored if is_censored else None, "intercept": False}
    fit = fl.glm(x, y, family=family, prior=fl.priors.Normal(SCALE), method=method, rng=0, **options)
    assert fit.log_evidence == pytest.approx(exact, abs=0.05)
