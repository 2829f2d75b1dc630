"""Centred hierarchies as people write them, with no hint of which parameters are scales."""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

import fastlap as fl
from benchmarks.funnels import random_hierarchy
from benchmarks.promise.exact import TAILS, Exact, from_marginals, from_points, normal_mixtures
from benchmarks.promise.problems import funnel, log_uniform

LOCATION_SD = 5.0  # of the priors, in the data's units
SCALE_SD = 2.0
GRID = np.geomspace(1e-4, 6 * SCALE_SD, 90)


def _linear(v, design, y, contrasts, locations, unit):
    """The scales come first, and have no declared bounds unless the model gives them."""
    scales, rest = v[: len(contrasts)], v[len(contrasts) :]
    if np.any(scales <= 0):
        return -np.inf
    total = stats.norm.logpdf(y, design @ rest, unit).sum() + stats.halfnorm.logpdf(scales, 0, SCALE_SD * unit).sum()
    for scale, rows in zip(scales, contrasts, strict=True):
        total += stats.norm.logpdf(rows @ rest, 0, scale).sum()
    return total + stats.norm.logpdf(rest[:locations], 0, LOCATION_SD * unit).sum()


class LinearHierarchy(NamedTuple):
    """Unit noise about design @ v. Each of the `contrasts` times v has its own scale. The `locations` come first."""

    design: np.ndarray
    y: np.ndarray
    contrasts: list
    locations: int

    def model(self, unit=1.0, declares_bounds=True):
        count, size = len(self.contrasts), self.design.shape[1]
        args = self.design, unit * self.y, self.contrasts, self.locations, unit
        bounds = [(0, None)] * count + [None] * size if declares_bounds else None
        return fl.Custom(_linear, np.append(np.ones(count), np.zeros(size)), args=args, bounds=bounds)

    def exact(self, unit=1.0):
        """A mixture of normals over a grid of the scales, which is refined once around their mass."""
        lines = [GRID] * len(self.contrasts)
        masses = self._mixture(lines)[0].reshape([len(GRID)] * len(lines))
        for k in range(len(lines)):
            used = np.flatnonzero(np.moveaxis(masses, k, 0).reshape(len(GRID), -1).sum(axis=1) > 1e-6)
            low, high = GRID[max(used[0] - 1, 0)], GRID[min(used[-1] + 1, len(GRID) - 1)]
            lines[k] = np.linspace(low**0.5, high**0.5, 50) ** 2
        masses, means, sds = self._mixture(lines)
        mean, sd, ends = normal_mixtures(masses, means, sds)
        rows = []
        for k, line in enumerate(lines):
            own = np.moveaxis(masses.reshape([len(line)] * len(lines)), k, 0).reshape(len(line), -1).sum(axis=1)
            rows.append(_summary(line, own))
        table = unit * np.vstack([rows, np.column_stack([mean, sd, ends.T])])
        return Exact(table[:, 0], table[:, 1], table[:, 2:])

    def _mixture(self, lines):
        fixed = self.design.T @ self.design + np.diag(np.arange(self.design.shape[1]) < self.locations) / LOCATION_SD**2
        squares, pull = np.array([rows.T @ rows for rows in self.contrasts]), self.design.T @ self.y
        scales, widths = (
            np.stack(np.meshgrid(*of, indexing="ij"), -1).reshape(-1, len(lines))
            for of in (lines, map(np.gradient, lines))
        )
        precisions = fixed + np.tensordot(scales**-2, squares, 1)
        covariances = np.linalg.inv(precisions)
        means = covariances @ pull
        logs = (means @ pull - np.linalg.slogdet(precisions)[1]) / 2 - np.log(scales) @ list(map(len, self.contrasts))
        logs += np.sum(np.log(widths) - (scales / SCALE_SD) ** 2 / 2, axis=1)
        return special.softmax(logs), means, np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))


def linear_hierarchy(structure, groups, sds, rng):
    """Two locations, and then `groups` effects and perhaps more, drawn with these true `sds`."""
    n, others = int(groups * rng.uniform(1.5, 5)), groups if structure == "slopes" else max(groups // 3, 3)
    size = 2 + groups + others * (structure in ("crossed", "nested", "slopes"))
    axes, x, group = np.eye(size), rng.normal(size=(n, 1)), 2 + rng.integers(groups, size=n)
    first, second = axes[2 : 2 + groups], axes[2 + groups :]
    design = axes[group] + x * axes[1]
    if structure == "group predictor":
        design, contrasts = axes[group], [first - axes[0] - rng.normal(size=(groups, 1)) * axes[1]]
    elif structure == "random walk":
        contrasts = [np.diff(np.vstack([axes[0], first]), axis=0)]
    elif structure == "crossed":
        design, contrasts = design + second[rng.integers(others, size=n)], [first - axes[0], second]
    elif structure == "nested":
        contrasts = [first - second[np.arange(groups) % others], second - axes[0]]
    else:
        design, contrasts = axes[group] + x * axes[group + groups], [first - axes[0], second - axes[1]]
    deviations = [
        rng.normal(size=2),
        *(sd * rng.normal(size=len(rows)) for sd, rows in zip(sds, contrasts, strict=False)),
    ]
    truth = np.linalg.solve(np.vstack([axes[:2], *contrasts]), np.concatenate(deviations))
    return LinearHierarchy(design, design @ truth + rng.normal(size=n), contrasts, 2)


STRUCTURES = ["group predictor", "random walk", "crossed", "nested", "slopes"]


def one_scale(rng):
    """It is written as an sd, a log sd, a variance or a precision. One in seven is non-centred."""
    problem = random_hierarchy(rng)
    return problem.model(), problem.exact()


def structured(rng):
    """From no spread to a clear one, in any units, with the scales' bounds declared or not."""
    sds = rng.choice([0, 0.2, 0.5, 1.5], 2)
    problem = linear_hierarchy(rng.choice(STRUCTURES), int(log_uniform(rng, 5, 30)), sds, rng)
    unit = rng.choice([1, 1, 1e-3, 1e3])
    return problem.model(unit, rng.random() < 0.75), problem.exact(unit)


def _log_law(z, law):
    """That of a standardised effect: a normal, a t or a double exponential."""
    return [-(z**2) / 2, -4.5 * np.log1p(z**2 / 8), -np.abs(z)][law]


def _log_likelihood(eta, total, rows, is_binary):
    return total * eta - rows * (np.logaddexp(0, eta) if is_binary else np.exp(eta))


def _counts(v, group, y, law, is_binary):
    mu, tau, effects = v[0], v[1], v[2:]
    prior = _log_law((effects - mu) / tau, law).sum() - len(effects) * np.log(tau) - (mu / 3) ** 2 / 2 - tau**2 / 2
    return prior + np.sum(_log_likelihood(effects[group], y, 1, is_binary))


def _summary(values, masses):
    mean = masses @ values
    return mean, np.sqrt(masses @ (values - mean) ** 2), *np.interp(TAILS, masses.cumsum() - masses / 2, values)


def _exact_counts(totals, rows, law, is_binary):
    """Given their mean and scale the effects are independent. The grid of those two closes in on their mass."""
    z, ranges = np.linspace(-10, 10, 201), np.array([[-6.0, 6], [0, 5]])
    for size in (25, 30, 50):
        mu, tau = (low + (high - low) * (np.arange(size) + 0.5) / size for low, high in ranges)
        eta = mu[:, None, None] + tau[:, None] * z
        logs = -((mu[:, None] / 3) ** 2) / 2 - tau**2 / 2
        for group in zip(totals, rows, strict=True):
            logs = logs + special.logsumexp(_log_likelihood(eta, *group, is_binary) + _log_law(z, law), axis=2)
        masses = special.softmax(logs)
        for k, line in enumerate((mu, tau)):
            used, step = line[masses.sum(axis=1 - k) > 1e-6], line[1] - line[0]
            ranges[k] = max(used[0] - step, ranges[k, 0]), min(used[-1] + step, ranges[k, 1])
    table, order = [_summary(mu, masses.sum(axis=1)), _summary(tau, masses.sum(axis=0))], np.argsort(eta, axis=None)
    for group in zip(totals, rows, strict=True):
        given = special.softmax(_log_likelihood(eta, *group, is_binary) + _log_law(z, law), axis=2)
        table.append(_summary(eta.ravel()[order], (masses[..., None] * given).ravel()[order]))
    table = np.array(table)
    return Exact(table[:, 0], table[:, 1], table[:, 2:])


def count_hierarchy(groups, sd, law, is_binary, rng):
    group = rng.integers(groups, size=int(groups * log_uniform(rng, 2, 15)))
    eta = (rng.normal(0, 0.5) + sd * rng.normal(size=groups))[group]
    y = 1 * (rng.logistic(size=len(eta)) < eta) if is_binary else rng.poisson(np.exp(eta))
    x0, bounds = np.append([0, 1], np.zeros(groups)), [None, (0, None), *[None] * groups]
    exact = _exact_counts(np.bincount(group, y, groups), np.bincount(group, minlength=groups), law, is_binary)
    return fl.Custom(_counts, x0, args=(group, y, law, is_binary), bounds=bounds), exact


def of_counts(rng):
    sd, law, is_binary = rng.choice([0, 0.3, 1]), int(rng.choice(3, p=[0.5, 0.35, 0.15])), bool(rng.integers(2))
    return count_hierarchy(int(log_uniform(rng, 5, 80)), sd, law, is_binary, rng)


def _lines(v, group, x, y, centred):
    mu, tau, rho, sigma, (first, second) = v[:2], v[2:4], v[4], v[5], v[6:].reshape(2, -1)
    total = stats.norm.logpdf(v[:6], 0, [5, 5, 2, 2, 1, 2]).sum() + np.log1p(-(rho**2))
    if centred:
        cov = np.array([[1, rho], [rho, 1]]) * np.outer(tau, tau)
        total += stats.multivariate_normal.logpdf(np.column_stack([first, second]), mu, cov).sum()
    else:
        total -= np.sum(v[6:] ** 2) / 2
        first, second = _lines_at(mu, tau, rho, first, second)
    return total + stats.norm.logpdf(y, first[group] + second[group] * x, sigma).sum()


def _lines_at(mu, tau, rho, u, z):
    return mu[0] + tau[0] * u, mu[1] + tau[1] * (rho * u + np.sqrt(1 - rho**2) * z)


def correlated_slopes(rng):
    """With a noise sd too. The reference is NUTS on the non-centred form."""
    groups, visits = int(log_uniform(rng, 8, 40)), rng.integers(3, 10)
    group, x = np.repeat(np.arange(groups), visits), rng.normal(size=groups * visits)
    lines = _lines_at([3, 1], [1, rng.choice([0, 0.3, 1])], 0.5, *rng.normal(size=(2, groups)))
    y = lines[0][group] + lines[1][group] * x + rng.normal(0, 0.7, len(x))
    x0, bounds = [0, 0, 1, 1, 0, 1, *np.zeros(2 * groups)], [None, None, (0, None), (0, None), (-1, 1), (0, None)]
    bounds += [None] * (2 * groups)
    model, other = (fl.Custom(_lines, x0, args=(group, x, y, form), bounds=bounds) for form in (True, False))
    v = fl.sample(other, method="nuts", draws=20_000, rng=0, progress=False).pooled.T
    return model, from_points(model, np.vstack([v[:6], *_lines_at(v[:2], v[2:4], v[4], *np.split(v[6:], 2))]).T)


def neal(dim, sd):
    """Neal's own has ten coordinates and an sd of 3."""
    noise = np.random.default_rng(0).normal(size=(2, 1_000_000))
    exact = from_marginals([stats.norm(0, sd)] * dim)
    exact.sd[1:], exact.ends[1:] = np.exp(sd**2 / 4), np.quantile(noise[0] * np.exp(sd * noise[1] / 2), TAILS)
    return fl.Custom(funnel, np.ones(dim), args=(sd,)), exact


def deep_funnel(rng):
    return neal(rng.choice([2, 5, 10, 30]), rng.uniform(2, 3.5))


KINDS = {one_scale: 20, structured: 30, of_counts: 15, correlated_slopes: 8, deep_funnel: 6}
