"""Normal hierarchies with one scale, in several forms and under several priors.

The exact posterior is a mixture of normals over a fine grid of the group sd tau.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

import fastlap as fl
from benchmarks.promise.exact import TAILS, Exact, normal_mixtures

FORMS = ("sd", "log sd", "variance", "precision")
MEAN_SD = 5.0


def log_prior(tau, prior):
    """The density of tau: a half-normal, a half-Cauchy, an exponential, or that of an inverse gamma on tau^2."""
    if prior == 0:
        return -(tau**2) / 18
    if prior == 1:
        return -np.log1p((tau / 5) ** 2)
    if prior == 2:
        return -tau
    return -2 * np.log(tau) - 0.05 / tau**2


def logp(v, y, sigma, prior, form, centred):
    """v is mu, the scale in one of FORMS, and the effects."""
    mu, scale = v[0], v[1]
    tau = np.exp(scale) if form == 1 else scale ** (1.0, 0.0, 0.5, -0.5)[form]
    jacobian = (0.0, 1.0, -1.0, 3.0)[form] * np.log(tau)
    theta, z = (v[2:], (v[2:] - mu) / tau) if centred else (mu + tau * v[2:], v[2:])
    effects = -0.5 * np.sum(z * z) - centred * len(y) * np.log(tau)
    return (
        log_prior(tau, prior)
        + jacobian
        - 0.5 * (mu / MEAN_SD) ** 2
        + effects
        - 0.5 * np.sum(((y - theta) / sigma) ** 2)
    )


def grad(v, y, sigma, prior, form, centred):
    mu, scale, step = v[0], v[1], np.zeros(len(v))
    tau = np.exp(scale) if form == 1 else scale ** (1.0, 0.0, 0.5, -0.5)[form]
    theta, z = (v[2:], (v[2:] - mu) / tau) if centred else (mu + tau * v[2:], v[2:])
    pull, result = (y - theta) / sigma**2, np.empty(len(v))
    step[1] = 1e-6 * (1 if form == 1 else scale)
    rise = logp(v + step, y, sigma, prior, form, centred) - logp(v - step, y, sigma, prior, form, centred)
    result[0], result[1] = np.sum(z / tau if centred else pull) - mu / MEAN_SD**2, rise / (2 * step[1])
    result[2:] = pull - z / tau if centred else tau * pull - z
    return result


class Hierarchy(NamedTuple):
    y: np.ndarray
    sigma: np.ndarray
    prior: int = 1
    form: int = 0
    centred: bool = True

    def model(self, wrap=lambda function: function):
        size = len(self.y)
        return fl.Custom(
            wrap(logp),
            [0, 1, *np.zeros(size)],
            grad=wrap(grad),
            args=tuple(self),
            bounds=[None, None if self.form == 1 else (0, None), *[None] * size],
            names=["mu", "tau", *(f"effect{j}" for j in range(size))],
        )

    def exact(self):
        tau = np.geomspace(1e-7, 300, 3000)[:, None]
        variances = tau**2 + self.sigma**2
        mu_variance = 1 / (MEAN_SD**-2 + np.sum(1 / variances, axis=1, keepdims=True))
        mu = mu_variance * np.sum(self.y / variances, axis=1, keepdims=True)
        deviance = np.sum(np.log(variances) + self.y**2 / variances, axis=1, keepdims=True)
        deviance -= np.log(mu_variance) + mu**2 / mu_variance
        mass = special.softmax(log_prior(tau, self.prior) + np.log(tau) - deviance / 2)[:, 0]

        pooling = self.sigma**2 / variances
        if self.centred:
            means, spreads = self.y + pooling * (mu - self.y), pooling * tau**2 + pooling**2 * mu_variance
        else:
            means, spreads = tau * (self.y - mu) / variances, pooling + (tau / variances) ** 2 * mu_variance
        means, sds = np.hstack([mu, means]), np.sqrt(np.hstack([mu_variance, spreads]))
        mean, sd, ends = normal_mixtures(mass, means, sds)

        scale = np.log(tau[:, 0]) if self.form == 1 else tau[:, 0] ** (1, 0, 2, -2)[self.form]
        scale_ends = np.sort(np.interp(TAILS, mass.cumsum() - mass / 2, scale))
        scale_sd = np.sqrt(mass @ (scale - mass @ scale) ** 2)
        return Exact(np.insert(mean, 1, mass @ scale), np.insert(sd, 1, scale_sd), np.insert(ends.T, 1, scale_ends, 0))


def random_hierarchy(rng):
    """The data are placed from where the neck holds most of the mass to where it holds none."""
    size, form = int(rng.choice([8, 12, 20, 30, 50, 100])), int(rng.integers(4))
    sigma, noise = np.exp(rng.choice([0, 0.4]) * rng.normal(size=size)), rng.normal(size=size)
    evidence = np.exp(rng.uniform(np.log(1.5), np.log(30)))  # of tau > 0, in standard errors
    y = rng.normal() + noise / noise.std() * np.sqrt(sigma**2 + evidence * np.sqrt(2 / size))
    # Under the other priors a precision has no mean.
    return Hierarchy(
        y, sigma, 3 if FORMS[form] == "precision" else int(rng.integers(4)), form, bool(rng.random() < 0.85)
    )
