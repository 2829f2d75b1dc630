"""Exact posteriors, and how far a fit is from one in units of the promise."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

import fastlap as fl
from fastlap.densities.results.smooth.fit import smooth_fit

TAILS = [0.025, 0.975]
COARSE_SDS = 100  # from the mode, past which the grid's points are several of Laplace's sds apart
BAND_POINTS = (np.arange(20) + 0.3) / 20


class Exact(NamedTuple):
    """The coordinates come first in each array; predictions or log densities follow in `sd` and `ends`."""

    mean: np.ndarray
    sd: np.ndarray
    ends: np.ndarray
    rows: np.ndarray | None = None

    def error(self, post):
        """The worst error as a share of its tolerance, so above one is a miss."""
        dim, ends = len(post.names), post.interval()
        if isinstance(post.model, fl.LogDensity):
            ends = np.vstack([ends, np.log(smooth_fit(post).band(BAND_POINTS)).T])
        elif self.rows is not None:
            ends = np.vstack([ends, linear_intervals(post, self.rows).T])
        with np.errstate(invalid="ignore"):
            beyond = np.abs(ends - self.ends) / self.sd[:, None]
        beyond[np.isinf(ends) & (np.abs(self.ends) > 30)] = 0  # a probability that rounds to 0 or 1
        means, sds = np.abs(post.mean - self.mean) / self.sd[:dim], np.abs(post.sd / self.sd[:dim] - 1)
        return max(means.max() / 0.1, sds.max() / 0.1, beyond.max() / 0.2)


def normal_mixtures(masses, means, sds):
    """The mean, sd and two ends of each column's mixture. Each row is one normal."""
    mean = masses @ means
    sd = np.sqrt(masses @ (sds**2 + (means - mean) ** 2))
    ends, step = np.tile(mean, (2, 1)), 4 * sd
    for _ in range(14):  # bisection
        below = masses @ special.ndtr((ends[:, None] - means) / sds) < np.array(TAILS)[:, None]
        ends, step = ends + np.where(below, step, -step), step / 2
    return mean, sd, ends


def design_of(model, rows):
    return np.insert(rows, 0, 1, axis=1) if model.layout.added else rows


def linear_intervals(post, rows):
    """Those of the linear predictor: through `predict` where the link can be undone, and otherwise as it finds them."""
    links = {"Binomial()": special.logit, "Poisson()": np.log}
    if link := links.get(repr(post.model.family)):
        return link(fl.GLMFit(post).predict(rows, level=0.95)[1:])
    design, answer = design_of(post.model, rows), post._answer
    if hasattr(answer, "linear"):
        return answer.linear(design, TAILS[0])[2]
    return np.quantile(answer.points[:, : design.shape[1]] @ design.T, TAILS, axis=0)


def from_marginals(laws):
    """Of SciPy's frozen distributions."""
    rows = [(law.mean(), law.std(), law.ppf(TAILS)) for law in laws]
    return Exact(*map(np.array, zip(*rows, strict=True)))


def from_normals(shares, means, sds):
    """Of a mixture, with a row of `means` and `sds` for each component."""

    def quantile(q, centres, widths):
        parts = stats.norm(centres, widths)
        low, high = parts.ppf(q / 2).min(), parts.isf((1 - q) / 2).max()
        return optimize.brentq(lambda x: shares @ parts.cdf(x) - q, low, high)

    mean = shares @ means
    ends = [[quantile(q, *pair) for q in TAILS] for pair in zip(means.T, sds.T, strict=True)]
    return Exact(mean, np.sqrt(shares @ (sds**2 + (means - mean) ** 2)), np.array(ends))


def from_points(model, points, weights=None, rows=None):
    quantities = points
    if isinstance(model, fl.LogDensity):
        curves = points @ model.basis(BAND_POINTS).T - model.likelihood.partition.values(points)[:, None]
        quantities = np.hstack([points, curves])
    elif rows is not None:
        design = design_of(model, rows)
        quantities = np.hstack([points, points[:, : design.shape[1]] @ design.T])
    mean = np.average(quantities, axis=0, weights=weights)
    sd = np.sqrt(np.average((quantities - mean) ** 2, axis=0, weights=weights))
    ends = [np.quantile(column, TAILS, weights=weights, method="inverted_cdf") for column in quantities.T]
    return Exact(mean[: model.dim], sd, np.array(ends), rows)


def grid(lap, size):
    """Points on the internal scale out to 700 sds, their log volumes, and their squared distances from the mode.

    The grid is turned, so that no coordinate takes few distinct values.
    """
    dim = lap.model.dim
    u = np.stack(np.meshgrid(*[np.linspace(-6.5, 6.5, size)] * dim), axis=-1).reshape(-1, dim)
    z = 2 * np.sinh(u) @ (stats.ortho_group(dim, seed=1).rvs() if dim > 1 else np.eye(1))
    log_volumes = np.log(2 * np.cosh(u) * 13 / (size - 1)).sum(axis=1) + lap.internal_precision.log_volume
    return lap.centre + lap.internal_precision.unwhiten(z), log_volumes, (z**2).sum(axis=1)


def by_quadrature(model, rows=None):
    """For one or two coordinates. The grid is too coarse for a posterior that is far wider than at its mode."""
    points, log_volumes, squares = grid(fl.laplace(model), 20_001 if model.dim == 1 else 501)
    weights = special.softmax(np.nan_to_num(model.target().values(points), nan=-np.inf) + log_volumes)
    if weights[squares > COARSE_SDS**2].sum() > TAILS[0]:
        return by_long_run(model, rows)
    points = points[weights > 1e-15]
    model.to_user_scale(points)
    return from_points(model, points, weights[weights > 1e-15], rows)


def by_long_run(model, rows=None):
    """Long enough for its own errors to be about a tenth of the tolerances."""
    run = fl.sample(model, draws=6000, rng=0, progress=False)
    if (least := min(run.ess_tail.min(), run.ess_bulk.min())) < 20_000:
        run = fl.sample(model, draws=int(min(6000 * 25_000 / least, 250_000)), rng=0, progress=False)
    return from_points(model, run.pooled, None, rows)
