"""Every family with each link that is not its usual one, or with censoring, and the families of positive amounts."""

import numpy as np
from scipy import special, stats

from fastlap.families import as_family
from fastlap.families.base import BY_NAME

INVERSE_LINKS = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "sqrt": np.square,
    "inverse": np.reciprocal,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
}
# SciPy's law of y, given the inverse link at eta and the dispersion.
LAWS = {
    "gaussian": stats.norm,
    "binomial": lambda mean, _: stats.bernoulli(mean),
    "poisson": lambda mean, _: stats.poisson(mean),
    "negative_binomial": lambda mean, r: stats.nbinom(r, r / (r + mean)),
    "gamma": lambda mean, a: stats.gamma(a, scale=mean / a),
    "beta": lambda mean, phi: stats.beta(mean * phi, (1 - mean) * phi),
    "weibull": lambda scale, sigma: stats.weibull_min(1 / sigma, scale=scale),
    "lognormal": lambda scale, sigma: stats.lognorm(sigma, scale=scale),
}
DISPERSIONS = {"negative_binomial": 3.0, "gamma": 3.0, "beta": 8.0, "gaussian": 0.5, "weibull": 0.5, "lognormal": 0.5}
VARIANTS = [
    *("gamma", "beta", "weibull", "lognormal"),
    *(f"{name} {link}" for name, kind in BY_NAME.items() if name in LAWS for link in kind.links[1:]),
    *(f"{name} censored" for name, kind in BY_NAME.items() if kind.takes_censoring),
    "gaussian log censored",
]


def family_of(variant):
    name, *words = variant.split()
    link = next((word for word in words if word != "censored"), None)
    return as_family(name, link).with_censoring("censored" in words)


def law(family, eta, dispersion):
    return LAWS[family.name](INVERSE_LINKS[family.link](eta), dispersion)


def log_likelihoods(family, eta, dispersion, y, censored=None):
    of_y = law(family, eta, dispersion)
    exact = of_y.logpmf(y) if family.discrete else of_y.logpdf(y)
    return (
        exact if censored is None else np.select([censored > 0, censored < 0], [of_y.logsf(y), of_y.logcdf(y)], exact)
    )


def level_and_reach(family):
    """A range of linear predictors that is well inside any walls."""
    by_walls = {"None": (-0.5, 1.0), "above 0": (3.0, 1.5), "below 0": (-1.2, 0.6), "between 0 and 1": (0.5, 0.25)}
    return by_walls[str(family.walls)]


def simulate(variant, rng, n):
    """X of two columns, y, the options of `glm` with an offset among them, and the true coordinates."""
    family = family_of(variant)
    (level, reach), dispersion = level_and_reach(family), DISPERSIONS.get(family.name)
    X, offset, slopes = rng.uniform(-1, 1, (n, 2)), rng.uniform(-0.1, 0.1, n) * reach, reach * np.array([0.6, -0.3])
    y = law(family, level + X @ slopes + offset, dispersion).rvs(random_state=rng).astype(float)
    options = {"family": family.name, "link": family.link, "offset": offset}
    if family.is_censored:
        low, high = np.quantile(y, [0.15, 0.7])
        y, options["censored"] = np.clip(y, low, high), (y > high) * 1 - (y < low)
    return X, y, options, np.array([level, *slopes, *([dispersion] if dispersion else [])])
