"""A mixed model's posterior by another route: written out in NumPy in a partly centred form, and sampled at length.

It takes the model's priors and its smooths' columns as given, and shares no other code with the mixed engine.
"""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

import fastlap as fl
from fastlap.engine.results.diagnostics import Series

TOLERANCES = np.array([0.1, 0.1, 0.2, 0.2])
LKJ_SHAPE = 2


def _zero_inflated(y, log_counts, log_zero, probability):
    kept = np.log1p(-probability)
    return np.where(y == 0, np.logaddexp(np.log(probability), kept + log_zero), kept + log_counts)


def _negative_binomial(y, eta, shape):
    total = np.logaddexp(eta, np.log(shape))
    return special.gammaln(y + shape) - special.gammaln(shape) + y * (eta - total) + shape * (np.log(shape) - total)


def _log_time(noise):
    def of(y, eta, censored, sigma):
        z = (np.log(y) - eta) / sigma
        return np.where(censored, noise.logsf(z), noise.logpdf(z) - np.log(sigma))

    return of


def _ordinal(y, eta, _, *gaps):
    """eta has the first cut taken from it."""
    cuts = np.concatenate([[-1e3, 0], np.stack(gaps), [1e3]])
    low, high = cuts[y.astype(int)] - eta, cuts[y.astype(int) + 1] - eta
    return special.log_expit(high) + special.log_expit(-low) + np.log(-np.expm1(low - high))


LOG_LIKELIHOODS = {
    "gaussian": lambda y, eta, _, sigma: stats.norm.logpdf(y, eta, sigma),
    "binomial": lambda y, eta, _: special.log_expit((2 * y - 1) * eta),
    "probit": lambda y, eta, _: special.log_ndtr((2 * y - 1) * eta),
    "poisson": lambda y, eta, _: y * eta - np.exp(eta),
    "negative_binomial": lambda y, eta, _, shape: _negative_binomial(y, eta, shape),
    "gamma": lambda y, eta, _, shape: stats.gamma.logpdf(y, shape, scale=np.exp(eta) / shape),
    "student_t": lambda y, eta, _, df, sigma: stats.t.logpdf(y, df, eta, sigma),
    "beta": lambda y, eta, _, size: stats.beta.logpdf(y, size * special.expit(eta), size * special.expit(-eta)),
    "ordinal": _ordinal,
    "zero_inflated_poisson": lambda y, eta, _, p: _zero_inflated(y, y * eta - np.exp(eta), -np.exp(eta), p),
    "zero_inflated_negative_binomial": lambda y, eta, _, p, shape: _zero_inflated(
        y, _negative_binomial(y, eta, shape), _negative_binomial(0, eta, shape), p
    ),
    "weibull": _log_time(stats.gumbel_l),
    "lognormal": _log_time(stats.norm),
}


class Block(NamedTuple):
    """Correlated effects. A smooth has no `codes`, and its columns are as many as its levels."""

    codes: np.ndarray | None
    columns: np.ndarray
    centres: np.ndarray
    levels: int

    @property
    def width(self):
        return len(self.centres)


def _blocks(model):
    predictors, blocks = model.ordinary.predictors, []
    for grouping, (codes, columns) in zip(predictors.groupings, predictors.fitted_values.groups, strict=True):
        blocks += [Block(codes, columns[:, run], grouping.centres[run], grouping.count) for run in grouping.runs()]
    for smooth, values in zip(predictors.smooths, predictors.fitted_values.smooths, strict=True):
        blocks.append(Block(None, np.ascontiguousarray(smooth.basis.columns(values)), np.zeros(1), smooth.width))
    return blocks


def _log_scale_prior(form, sd):
    if hasattr(form, "rate"):
        return (form.shape - 1) * np.log(sd) - form.rate * sd
    return -(form.df + 1) / 2 * np.log1p((sd / form.scales[0]) ** 2 / form.df)


class Written:
    """The coordinates are the coefficients, the family's parameters, and each block's scales and standard scores."""

    def __init__(self, model, frame):
        self.model, self.blocks, self.parameters = model, _blocks(model), model.problem.parts.dispersion.coordinates
        self.X = model.ordinary.predictors.dense_matrix(frame)
        if model.family.has_cuts:
            self.X = np.column_stack([self.X, -np.ones(len(self.X))])
        self.intercept = -np.eye(self.X.shape[1])[-1] if model.family.has_cuts else np.eye(self.X.shape[1])[0]
        prior = model.prior.form(model.ordinary.names[: self.X.shape[1]])
        self.prior_root, self.prior_mean = prior.root(), prior.mean
        each = 0.15 if model.family.separable or model.family.has_cuts else min(model.response.y.mean(), 3)
        each = each if model.family.discrete else 1  # roughly the information in a row
        self.information = [
            each * np.square(block.columns).sum(axis=0)[None]
            if block.codes is None
            else each * np.array([np.bincount(block.codes, x * x) for x in (block.columns - block.centres).T])
            for block in self.blocks
        ]

    def start(self):
        parts = self.model.problem.parts
        sizes = [block.width * (block.width + 1) // 2 + block.width * block.levels for block in self.blocks]
        ordinary = parts.coordinates().shear.apply(parts.start(1))
        ordinary[self.X.shape[1] :] = parts.start(1)[self.X.shape[1] :]
        return np.append(ordinary, np.zeros(sum(sizes)))

    def unpack(self, v):
        """The log prior, the linear predictor, the family's parameters, each block's root and effects, and the
        coefficients."""
        at = self.X.shape[1]
        coefficients, log_prior, eta = v[:at], 0, 0
        values, drawn, forms = [], [], iter(self.model.problem.scales.forms)
        for _, _, low, high, (a, b, c, *_) in self.parameters:
            log_prior += a * v[at] - b * np.exp(v[at]) - c * np.logaddexp(0, v[at])
            bounded = low + (np.exp(v[at]) if high == np.inf else (high - low) * special.expit(v[at]))
            values.append(v[at] if low == -np.inf else bounded)
            at += 1
        for block, information in zip(self.blocks, self.information, strict=True):
            q, rows, widths = block.width, [], []
            for i in range(q):  # row i of the correlations' root is (free, 1), scaled to a length of one
                sd, free = np.exp(v[at]), np.concatenate([v[at + 1 : at + 1 + i], [1], np.zeros(q - i - 1)])
                squares = np.sum(free**2)
                log_prior += v[at] + _log_scale_prior(next(forms), sd) - (q + 2 * LKJ_SHAPE - 1) / 2 * np.log(squares)
                rows.append(sd * free / np.sqrt(squares))
                widths.append(np.sqrt(1 + sd**2 * information[i]))
                at += 1 + i
            # The more the data say of an effect, the less its coordinate moves with the sd.
            scores, root = v[at : at + q * block.levels].reshape(-1, q) / np.stack(widths, axis=1), np.stack(rows)
            log_prior -= np.sum(np.log(np.stack(widths)))
            effects = scores @ root.T
            if block.codes is None:
                eta = eta + block.columns @ effects[:, 0]
            for j in range(0 if block.codes is None else q):
                eta = eta + (block.columns[:, j] - block.centres[j]) * effects[:, j][block.codes]
            if block.codes is not None and np.all(block.columns[:, 0] == 1):  # the intercept is that of these groups
                coefficients = coefficients - np.mean(effects[:, 0]) * self.intercept
            log_prior, at = log_prior - np.sum(scores**2) / 2, at + q * block.levels
            drawn.append((root, effects))
        log_prior -= np.sum((self.prior_root @ (coefficients - self.prior_mean)) ** 2) / 2
        return log_prior, eta + self.X @ coefficients, values, drawn, coefficients

    def logp(self, v):
        log_prior, eta, values, *_ = self.unpack(v)
        y, censored = self.model.response.y, self.model.response.censored != 0
        return log_prior + np.sum(LOG_LIKELIHOODS[self.model.family.name](y, eta, censored, *values))

    def quantities(self, v):
        """The named coordinates; the effects of each block of groups; and the linear predictors."""
        _, eta, values, drawn, v = self.unpack(v)
        p, has_cuts, scales, effects = self.X.shape[1], self.model.family.has_cuts, [], []
        for block, (root, centred) in zip(self.blocks, drawn, strict=True):
            raw = np.eye(block.width)
            raw[0] -= block.centres
            cov = raw @ root @ root.T @ raw.T
            sds = np.sqrt(cov.diagonal())
            scales += [*sds, *(cov / np.outer(sds, sds))[np.tril_indices(block.width, -1)]]
            effects += [] if block.codes is None else list(raw @ centred.T)
        cut = v[p - 1] if has_cuts else 0
        named = [*v[: p - has_cuts], *scales, *v[p - has_cuts : p], *(np.array(values) + cut)]
        return np.array(named), np.concatenate([[], *effects]), eta + cut


class Reference(NamedTuple):
    """Each summary has a row of means, of sds, and of each end of the 95% intervals."""

    named: np.ndarray
    effects: np.ndarray
    predictors: np.ndarray
    effective: float
    divergent: float

    def errors(self, fit):
        """For the names, the effects and the fitted rows' linear predictors: each one's, in tolerances."""
        groupings = fit.model.ordinary.predictors.groupings
        tables = [fit.random_effects(one.name).to_numpy().reshape(one.count, one.width, 4).T for one in groupings]
        effects = np.hstack([np.empty((4, 0)), *(table.reshape(4, -1) for table in tables)])
        found = fit.to_frame().to_numpy().T, effects, summary(fit.predict_draws(size=4000, scale="linear", rng=0))
        pairs = zip(found, self, strict=False)
        return [np.max(np.abs(own - exact) / exact[1] / TOLERANCES[:, None], axis=0) for own, exact in pairs]


def summary(draws):
    return np.array([draws.mean(axis=0), draws.std(axis=0), *np.quantile(draws, [0.025, 0.975], axis=0)])


def by_long_run(model, frame, draws=12_000, seed=0):
    """Four chains of NUTS."""
    written = Written(model, frame)
    custom = fl.Custom(written.logp, written.start())
    run = fl.sample(custom, method="nuts", draws=draws, warmup=1500, rng=seed, progress=False)
    kept = run.values[:, :: max(1, draws // 6000)].reshape(-1, run.values.shape[2])
    named, effects, predictors = map(np.array, zip(*map(written.quantities, kept), strict=True))
    effective = min(Series(column.reshape(4, -1)).ess_tail() for column in named.T)
    return Reference(
        summary(named), summary(effects), summary(predictors), effective, run.divergences / len(run.pooled)
    )
