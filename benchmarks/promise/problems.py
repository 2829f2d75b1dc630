"""Kinds of posterior on which to try `fit`. Each takes a generator, and returns a model and its exact posterior."""

import numpy as np
from scipy import special, stats

import fastlap as fl
from benchmarks.promise.exact import by_long_run, by_quadrature, from_marginals, from_normals, from_points


def log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def solved(model, rows=None):
    return model, (by_quadrature if model.dim <= 2 else by_long_run)(model, rows)


def regression(rng, X, y, family, **options):
    """Predictions are judged at some of the rows, and at others beyond them."""
    options.setdefault("prior", [None, fl.priors.Normal(2.5), fl.priors.Normal(10)][rng.integers(3)])
    rows = np.vstack([X[:5], X[-2:], 2 * X[5:8]]) if family in ("binomial", "poisson") else None
    return solved(fl.GLM(X, y, family=family, **options), rows)


def outcomes(rng, eta, family):
    return rng.poisson(np.exp(eta)) if family == "poisson" else 1 * (rng.logistic(size=len(eta)) < eta)


def design(rng, most_rows=5000, sizes=(1, 1, 2, 4, 9, 19)):
    p = rng.choice(sizes)
    n, rho = int(log_uniform(rng, 15 + 2 * p, most_rows)), rng.choice([0, 0.5, 0.9])
    X = rng.normal(size=(n, p)) @ np.linalg.cholesky(rho ** np.abs(np.subtract.outer(range(p), range(p)))).T
    return X, X @ rng.normal(size=p) / np.sqrt(p), str(rng.choice(["binomial", "poisson"]))


def ordinary(rng):
    X, eta, family = design(rng)
    return regression(rng, X, outcomes(rng, eta * rng.uniform(0, 1), family), family)


def rare_events(rng):
    X, eta, family = design(rng, sizes=(1, 1, 3))
    return regression(rng, X, outcomes(rng, eta / 2 + np.log(log_uniform(rng, 2, 40) / len(X)), family), family)


def rare_dummy(rng):
    X, eta, family = design(rng)
    X[:, 0] = np.arange(len(X)) < min(log_uniform(rng, 2, 80), len(X) / 2)
    return regression(rng, X, outcomes(rng, eta / 2 - 0.5, family), family)


def separation(rng):
    """A group with only successes, or only zero counts; or a covariate that splits all the outcomes."""
    X, eta, family = design(rng, 300, (1, 1, 3))
    y = outcomes(rng, eta / 2, family)
    if family == "binomial" and rng.random() < 0.4:
        return regression(rng, X, 1 * (X[:, 0] > 0), family)
    X[:, 0] = np.arange(len(X)) < len(X) / 6
    return regression(rng, X, np.where(X[:, 0], family == "binomial", y), family)


def symmetric(rng):
    """Every row twice, with opposite labels, so that the third derivative is zero."""
    X = design(rng, 150)[0]
    return regression(rng, np.vstack([X, X]), np.repeat([0, 1], len(X)), "binomial")


def outlier(rng):
    X, eta, family = design(rng, 1500, (1, 1, 3))
    y = outcomes(rng, eta * rng.choice([0.05, 0.5]), family)
    X[-3, 0], y[-3] = rng.choice([-1, 1]) * rng.choice([10, 100, 99999]), 0
    return regression(rng, X, y, family, prior=fl.priors.Normal(2.5))


def many_columns(rng):
    """From more columns than rows, to random intercepts and a hundred columns."""
    n, p = [(15, 30), (40, 60), (1500, 30), (3000, 60), (4000, 99)][rng.integers(5)]
    X = rng.normal(size=(n, p)) / np.sqrt(p) if rng.random() < 0.6 else np.eye(p)[rng.integers(p, size=n)]
    family = str(rng.choice(["binomial", "poisson"]))
    y = outcomes(rng, X @ rng.normal(size=p) * 0.7 - 0.5, family)
    return regression(rng, X, y, family, prior=fl.priors.Normal(rng.choice([0.3, 1])))


def other_families(rng):
    X, eta, _ = design(rng, 4000, (1, 2, 5))
    kind = rng.integers(4)
    if kind == 0:
        return regression(rng, X, eta + rng.normal(size=len(X)), "gaussian")
    if kind == 1:
        return regression(rng, X, rng.poisson(np.exp(eta / 2) * rng.gamma(2, size=len(X))), "negative_binomial")
    if kind == 2:
        return regression(rng, X, outcomes(rng, eta, "binomial"), "probit")
    return regression(rng, X[:300], outcomes(rng, eta[:300], "binomial"), fl.families.Robit(log_uniform(rng, 0.5, 8)))


def conflict(rng):
    """A narrow t prior against data some sds away, which often gives two modes."""
    n = rng.integers(5, 30)
    y = (rng.normal(size=n) + rng.uniform(2, 5) / np.sqrt(n)) * 10
    prior = fl.priors.StudentT(rng.choice([1, 3]), log_uniform(rng, 0.3, 5) / np.sqrt(n))
    return solved(fl.GLM(np.ones((n, 1)), y, family=fl.families.Gaussian(10), prior=prior))


def log_density(rng):
    x, size = rng.beta(*rng.uniform(1, 4, 2), int(log_uniform(rng, 10, 1e6))), int(rng.choice([2, 2, 6, 16]))
    if size > 2 and rng.random() < 0.4:
        return solved(fl.LogDensity(x, basis=fl.bases.BSpline(size, (0, 1)), prior=fl.priors.Roughness(2, 3)))
    return solved(fl.LogDensity(x, basis=fl.bases.Cosine(size, (0, 1)), prior=fl.priors.Sobolev(2, 10)))


def _independent_t(v, df):
    return -np.sum((df + 1) / 2 * np.log1p(v * v / df))


def _independent_t_grad(v, df):
    return -(df + 1) * v / (df + v * v)


def _joint_t(v, df, precision):
    return -(df + len(v)) / 2 * np.log1p(v @ precision @ v / df)


def _gammas(v, shapes):
    return np.sum((shapes - 1) * np.log(v) - v)


def _mixture(v, shares, means, sds):
    z = (v - means) / sds
    terms = np.log(shares) - np.sum(z * z / 2 + np.log(sds), axis=1)
    return terms.max() + np.log(np.sum(np.exp(terms - terms.max())))


def funnel(v, sd):
    return -((v[0] / sd) ** 2 + np.sum(v[1:] ** 2) * np.exp(-v[0]) + (len(v) - 1) * v[0]) / 2


def _banana(v, bend):
    return -(v[0] ** 2 + np.sum((v[1:] - bend * v[0] ** 2) ** 2)) / 2


def independent_t(df):
    return fl.Custom(_independent_t, np.ones(len(df)), grad=_independent_t_grad, args=(df,))


def mixture(shares, means, sds, start):
    return fl.Custom(_mixture, start, args=(shares, means, sds)), from_normals(shares, means, sds)


def t_coordinates(rng):
    """Some or all of them heavy, among nearly normal ones."""
    df = np.full(rng.choice([1, 1, 2, 5, 10, 30]), 1000.0)
    df[: rng.choice([1, len(df)])] = rng.choice([3, 4, 5, 8, 15, 50])
    return independent_t(df), from_marginals([stats.t(one) for one in df])


def _turned_t(v, df, rotation):
    return _independent_t(rotation @ v, df)


def turned_t(rng):
    """One or two heavy directions, along no coordinate."""
    df = np.append(rng.choice([3, 4, 6, 10]), np.full(rng.choice([1, 4, 9]), 1000.0))
    df[1] = df[rng.integers(2)]
    return turned(df, rng)


def turned(df, rng):
    rotation = stats.ortho_group.rvs(len(df), random_state=rng)
    model = fl.Custom(_turned_t, np.ones(len(df)), args=(df, rotation))
    exact = from_points(model, rng.standard_t(df, (500_000, len(df))) @ rotation)
    return model, exact._replace(mean=0 * df, sd=np.sqrt(df / (df - 2) @ rotation**2))


def joint_t(rng):
    dim, df = rng.choice([2, 5, 20]), float(rng.choice([3, 5, 10, 100]))
    scatter = np.cov(rng.normal(size=(dim, 2 * dim)))
    model = fl.Custom(_joint_t, np.ones(dim), args=(df, np.linalg.inv(scatter)))
    return model, from_marginals([stats.t(df, scale=scale) for scale in np.sqrt(np.diag(scatter))])


def bounded(rng):
    shapes = log_uniform(rng, 0.5, 2000) * rng.uniform(1, 2, rng.choice([1, 3, 10]))
    model = fl.Custom(_gammas, shapes, args=(shapes,), bounds=[(0, None)] * len(shapes))
    return model, from_marginals([stats.gamma(shape) for shape in shapes])


def several_modes(rng):
    """Normals 4 to 60 sds apart, of unequal weights and widths, with the start at any of them."""
    dim, count = rng.choice([1, 2, 5, 12]), rng.choice([2, 2, 3])
    means = rng.normal(size=(count, dim))
    means *= log_uniform(rng, 4, 60) / np.linalg.norm(means[0] - means[1])
    sds = np.exp(rng.uniform(-0.7, 0.7, (count, dim)) / dim**0.5)
    return mixture(special.softmax(rng.uniform(-1, 1, count)), means + 20, sds, means[rng.integers(count)] + 20)


def curved(rng):
    """Funnels and bananas, from slight to severe."""
    noise = rng.normal(size=(1_000_000, rng.choice([2, 4, 10])))
    if rng.random() < 0.5:
        model = fl.Custom(_banana, noise[0], args=(bend := log_uniform(rng, 0.01, 0.7),))
        noise[:, 1:] += bend * noise[:, :1] ** 2
    else:
        model = fl.Custom(funnel, noise[0], args=(sd := log_uniform(rng, 0.1, 1.5),))
        noise[:, 0] *= sd
        noise[:, 1:] *= np.exp(noise[:, :1] / 2)
    return model, from_points(model, noise)


def _boxed_banana(v, bend, mixing, lows, highs):
    return _banana(mixing @ v, bend) if np.all((lows < v) & (v < highs)) else -np.inf


def boxed_banana(dim, bend, reach, rng):
    """It bends along no coordinate, and undeclared walls cut it off between one and `reach` sds from its mean."""
    noise, rotation = rng.normal(size=(500_000, dim)), stats.ortho_group.rvs(dim, random_state=rng)
    noise[:, 1:] += bend * noise[:, :1] ** 2
    points = noise @ rotation
    lows, highs = points.mean(axis=0) + [[-1], [1]] * rng.uniform(1, reach, (2, dim)) * points.std(axis=0)
    points = points[np.all((lows < points) & (points < highs), axis=1)]
    model = fl.Custom(_boxed_banana, points[0], args=(bend, rotation, lows, highs))
    return model, from_points(model, points)


def curved_in_a_box(rng):
    return boxed_banana(rng.choice([2, 3, 5, 8]), log_uniform(rng, 0.1, 3), log_uniform(rng, 2, 30), rng)


def beyond_reach(rng):
    """Dozens of t(3) coordinates. An error is a right answer here."""
    dim = rng.integers(30, 60)
    return independent_t(np.full(dim, 3.0)), from_marginals([stats.t(3)] * dim)


# Each kind, and how many of it the study has.
KINDS = {
    ordinary: 30,
    rare_events: 20,
    rare_dummy: 20,
    separation: 15,
    symmetric: 15,
    outlier: 15,
    many_columns: 10,
    other_families: 20,
    conflict: 15,
    log_density: 30,
    t_coordinates: 25,
    joint_t: 10,
    bounded: 15,
    several_modes: 25,
    curved: 15,
    beyond_reach: 2,
    turned_t: 10,
    curved_in_a_box: 20,
}
