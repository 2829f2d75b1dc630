"""Grouped data, and the exact posteriors of small mixed models by grids and dense algebra."""

import functools
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

import fastlap as fl
from fastlap.engine.promise import TOLERANCES

PRIOR_SD, SCALE_RATE = 5.0, 0.5
PRIORS = {"prior": fl.priors.Normal(PRIOR_SD), "scale_prior": fl.priors.Gamma(1, SCALE_RATE)}


def grouped(rows=240, levels=12, seed=0):
    """h is crossed with g, and each `school` holds three levels of g. `eta` has effects of g and of t."""
    rng = np.random.default_rng(seed)
    g = np.arange(rows) % levels
    frame = pd.DataFrame({"g": g, "school": g // 3, "h": rng.choice(list("abcde"), rows)})
    frame = frame.assign(x=rng.normal(1, 1, rows), z=rng.normal(size=rows), t=rng.random(rows))
    frame["eta"] = 0.5 * frame.x - 0.5 + rng.normal(0, 0.8, levels)[g] + 0.7 * np.sin(2 * np.pi * frame.t)
    frame["y"] = frame.eta + rng.normal(size=rows)
    return frame.assign(event=1 * (rng.logistic(size=rows) < frame.eta), count=rng.poisson(np.exp(frame.eta)))


@functools.cache
def sleepstudy():
    return pd.read_csv("examples/data/sleepstudy.csv")


def glm(formula, frame, **options):
    return fl.glm(formula, frame, **{"rng": 0, "progress": False} | options)


class Exact(NamedTuple):
    """The `table` of the names, and that of the effects, have the columns of `to_frame`."""

    table: np.ndarray
    effects: np.ndarray
    log_evidence: float

    def error(self, fit):
        return errors(fit.to_frame(), self.table).max()


def errors(found, exact):
    """Each row's worst, as a share of the promise's tolerance."""
    exact = np.asarray(exact)
    return np.max(np.abs(np.asarray(found) - exact) / exact[:, 1:2] / TOLERANCES, axis=1)


def on_grid(values, masses):
    """The summary of a law with these masses at the middles of even cells."""
    masses = masses / masses.sum()
    mean, step = masses @ values, values[1] - values[0]
    ends = np.interp([0.025, 0.975], np.append(0, masses.cumsum()), np.append(values - step / 2, values[-1] + step / 2))
    return [mean, np.sqrt(masses @ (values - mean) ** 2), *ends]


def of_normals(means, sds, masses):
    """The summary of a mixture of normals."""
    mean = masses @ means
    points = mean + np.sqrt(masses @ (sds**2 + (means - mean) ** 2)) * np.linspace(-12, 12, 1201)
    return on_grid(points, stats.norm.pdf(points[:, None], means, sds) @ masses)


def exact_gaussian(X, Z, y, sigma):
    """For y ~ N(X b + Z u, sigma^2), with one sd for u, under the PRIORS."""
    sds = (np.arange(1200) + 0.5) * 0.02
    A, p = np.hstack([X, Z]), X.shape[1]
    variances = np.hstack([np.full((len(sds), p), PRIOR_SD**2), np.tile(sds[:, None] ** 2, Z.shape[1])])
    covariances = np.linalg.inv(A.T @ A / sigma**2 + np.eye(A.shape[1]) / variances[:, None])
    means = covariances @ (A.T @ y) / sigma**2
    logs = (np.linalg.slogdet(covariances)[1] - np.log(variances).sum(axis=1) + means @ (A.T @ y) / sigma**2) / 2
    logs += stats.norm.logpdf(y, 0, sigma).sum() + stats.expon.logpdf(sds, scale=1 / SCALE_RATE)
    masses = special.softmax(logs)
    rows = [of_normals(means[:, j], np.sqrt(covariances[:, j, j]), masses) for j in range(A.shape[1])]
    return Exact(
        np.array([*rows[:p], on_grid(sds, masses)]), np.array(rows[p:]), special.logsumexp(logs) + np.log(0.02)
    )


def exact_binary(successes, trials):
    """For an intercept and an effect for each group, under the PRIORS. A group's logit is summed over a fine grid."""
    intercepts, sds, logits = np.linspace(-10, 6, 161), (np.arange(100) + 0.5) * 0.15, np.linspace(-70, 70, 2801)
    kinds, of_group, counts = np.unique([successes, trials], axis=1, return_inverse=True, return_counts=True)
    likelihoods = special.expit(logits) ** kinds[0, :, None] * special.expit(-logits) ** (kinds[1] - kinds[0])[:, None]
    integrals = np.array([stats.norm.pdf(logits, b, sds[:, None]) @ likelihoods.T * 0.05 for b in intercepts])
    logs = np.log(integrals) @ counts + stats.norm.logpdf(intercepts, 0, PRIOR_SD)[:, None]
    logs += stats.expon.logpdf(sds, scale=1 / SCALE_RATE)
    masses = special.softmax(logs)
    effects = np.zeros((len(counts), len(logits)))
    for b, of_sds, own in zip(intercepts, masses, integrals, strict=True):
        shifted = np.array([np.interp(logits + b, logits, one) for one in likelihoods])
        effects += (of_sds[:, None] / own).T @ stats.norm.pdf(logits, 0, sds[:, None]) * shifted
    table = np.array([on_grid(intercepts, masses.sum(axis=1)), on_grid(sds, masses.sum(axis=0))])
    of_kinds = np.array([on_grid(logits, one) for one in effects])
    return Exact(table, of_kinds[of_group.ravel()], special.logsumexp(logs) + np.log(0.1 * 0.15))
