"""How often a default GLM's 95% intervals hold the coefficients that made the data.

Arguments: the number of regressions for each design and family, and a seed. Any more name the families to run.
"""

import multiprocessing
import sys
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import fastlap as fl

LOW, HIGH = 0.92, 0.98
ROWS = 40, 10_000
# The sd of the linear predictor, on the logit's scale. Counts get a third of it, as exp(12) has left all data behind.
EFFECTS = {"null": 0, "weak": 0.3, "strong": 2, "very strong": 6}
# Maximum likelihood is called regular if every direction rests on the information of about this many events.
LEAST_EVENTS = 5
MOST_IRREGULAR_ROWS = 2000  # beyond which the chains for a separated design can take many minutes


def plain(rng, n):
    return rng.normal(size=(n, rng.choice([1, 3, 8])))


def uncentred(rng, n):
    """A calendar year, a timestamp and a pressure in pascals."""
    return np.column_stack([rng.integers(2015, 2025, n), 1.7e9 + 1e5 * rng.random(n), rng.normal(101_325, 700, n)])


def skewed(rng, n):
    return np.column_stack([rng.lognormal(0, 2, n), rng.pareto(1.5, n), rng.exponential(size=n) ** 2])


def rare(rng, n):
    """Two dummies, each for between 1 and 10 rows in 100."""
    sizes = np.maximum(n * 10 ** rng.uniform(-2, -1, 2), 2)
    return np.column_stack([rng.normal(size=n), *(rng.permutation(n) < size for size in sizes)])


def correlated(rng, n):
    return rng.normal(size=(n, 1)) + 10 ** rng.uniform(-3, -0.5) * rng.normal(size=(n, 3))


def interacting(rng, n):
    year, group = rng.integers(2015, 2025, n), rng.permutation(n) % 2
    return np.column_stack([year, group, year * group])


def polynomial(rng, n):
    return rng.integers(2000, 2025, n)[:, None] ** np.arange(1.0, rng.choice([3, 4]))


def factor(rng, n):
    levels = rng.choice([3, 6, 12])
    return np.eye(levels)[rng.permutation(n) % levels][:, 1:]


def many_columns(rng, n):
    return rng.normal(size=(n, min(n // 8, 30)))


DESIGNS = [plain, uncentred, skewed, rare, correlated, interacting, polynomial, factor, many_columns]
LINKS = {"binomial": stats.logistic, "probit": stats.norm, "robit": stats.t(3), "cloglog": stats.gumbel_l}
ORDINAL_LINKS = {"ordinal": stats.logistic, "ordinal_probit": stats.norm, "ordinal_cloglog": stats.gumbel_l}
# The noise of y or its log, in the families that can be censored.
NOISES = {"weibull": stats.gumbel_l, "lognormal": stats.norm, "tobit": stats.norm}
# A family's position is part of its seed, so new ones go last.
FAMILIES = [
    "gaussian",
    "binomial",
    "probit",
    "robit",
    "poisson",
    "negative_binomial",
    "gamma",
    "beta",
    *NOISES,
    "cloglog",
    *ORDINAL_LINKS,
    "student_t",
    "zero_inflated_poisson",
    "zero_inflated_negative_binomial",
]
GIVEN_AS = {
    "robit": fl.families.Robit(3),
    "tobit": "gaussian",
    "cloglog": fl.families.Binomial(link="cloglog"),
    "ordinal_probit": fl.families.Ordinal(link="probit"),
    "ordinal_cloglog": fl.families.Ordinal(link="cloglog"),
}
LARGEST_BETA_EFFECT = 3  # on the logit scale. Further out, many responses would round to 0 or 1


class Problem(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    truth: np.ndarray  # the coefficients, and then the family's own parameters
    effect: str
    regular: bool
    censored: np.ndarray | None = None


class Outcome(NamedTuple):
    design: str
    family: str
    effect: str
    rows: int
    regular: bool
    covered: np.ndarray  # for each coefficient
    parameters_covered: np.ndarray  # for each of the family's own


def simulate(design, family, rng, rows=ROWS):
    """The effect points along a random direction of the orthogonalised design, so that every column has its part."""
    n, effect = int(np.exp(rng.uniform(*np.log(rows)))), str(rng.choice(list(EFFECTS)))
    X = design(rng, n).astype(float)
    axes, triangle = np.linalg.qr(X - X.mean(axis=0))
    direction = rng.normal(size=X.shape[1])
    effects = axes @ direction
    if family in LINKS:
        size, level = EFFECTS[effect] / effects.std(), rng.uniform(-2.5, 1)
        size, level = (value * stats.logistic.pdf(0) / LINKS[family].pdf(0) for value in (size, level))
    elif family in ORDINAL_LINKS:
        size, level = EFFECTS[effect] / effects.std() * stats.logistic.pdf(0) / ORDINAL_LINKS[family].pdf(0), 0
    elif family == "beta":
        size, level = (
            min(EFFECTS[effect] / effects.std(), LARGEST_BETA_EFFECT / np.abs(effects).max()),
            rng.uniform(-1.5, -0.5),
        )
    elif family in ("gaussian", "tobit", "student_t"):
        size, level = EFFECTS[effect] ** 2 / effects.std(), rng.normal(0, 100)
    else:
        size, level = min(EFFECTS[effect] / 3 / effects.std(), 12 / effects.max()), rng.uniform(-1.5, 4)
    slopes, eta = np.linalg.solve(triangle, size * direction), level + size * effects
    if family in NOISES:
        y, weights, own, censored = respond_with_censoring(family, eta, rng)
    else:
        (y, weights, own), censored = respond(family, eta, rng), None
    regular = weights is None or least_events(np.column_stack([np.ones(n), axes]), weights) >= LEAST_EVENTS
    if regular and family in ORDINAL_LINKS:
        below = ORDINAL_LINKS[family].cdf(np.minimum(own - eta[:, None], 40))
        regular = least_events_with_cuts(axes, below) >= LEAST_EVENTS
    intercept = level - X.mean(axis=0) @ slopes
    truth = [*slopes, *(own - intercept)] if family in ORDINAL_LINKS else [intercept, *slopes, *own]
    return Problem(X, y, np.array(truth), effect, regular, censored)


def respond(family, eta, rng):
    """The responses, Fisher's information in each, and the family's own parameters."""
    if family in LINKS:
        link = LINKS[family]
        weights = np.exp(2 * link.logpdf(eta) - link.logcdf(eta) - link.logsf(eta))
        return rng.random(len(eta)) < link.cdf(eta), weights, []
    if family in ORDINAL_LINKS:
        return respond_in_categories(ORDINAL_LINKS[family], eta, rng)
    if family.startswith("zero_inflated"):
        return respond_with_extra_zeros(family, eta, rng)
    if family == "student_t":
        df = 10 ** rng.uniform(0.2, 1.5)
        return eta + rng.standard_t(df, len(eta)), None, [df, 1.0]
    if family == "gaussian":
        return eta + rng.normal(size=len(eta)), None, [1.0]
    if family == "beta":
        means, precision = special.expit(eta), 10 ** rng.uniform(0.7, 5)
        return np.minimum(rng.beta(means * precision, (1 - means) * precision), 1 - 1e-16), None, [precision]
    means = np.exp(eta)
    if family == "gamma":
        shape = 10 ** rng.uniform(-1.3, 4)
        return rng.gamma(shape, means / shape), np.full(len(eta), shape), [shape]
    if family == "poisson":
        return rng.poisson(means), means, []
    shape = 10 ** rng.uniform(-0.7, 1)
    return rng.poisson(rng.gamma(shape, means / shape)), means / (1 + means / shape), [shape]


def respond_in_categories(noise, eta, rng):
    """There are 3 to 7, of uneven sizes. The information is the logit's, at the same probabilities."""
    shares = rng.dirichlet(np.full(rng.integers(3, 8), 3))
    cuts = np.quantile(rng.choice(eta, 10_000) + noise.rvs(size=10_000, random_state=rng), shares.cumsum()[:-1])
    y = np.digitize(eta + noise.rvs(size=len(eta), random_state=rng), cuts)
    if len(np.unique(y)) < len(shares):  # an empty category would get no cut
        return respond_in_categories(noise, eta, rng)
    probabilities = np.diff(noise.cdf(np.minimum(cuts - eta[:, None], 40)), prepend=0, append=1)
    return y, (1 - np.sum(probabilities**3, axis=1)) / 3, cuts


def respond_with_extra_zeros(family, eta, rng):
    """The information is the plain count's, times the chance of keeping it and roughly that of telling so."""
    y, weights, own = respond(family.removeprefix("zero_inflated_"), eta, rng)
    probability = rng.uniform(0.05, 0.7)
    kept = (1 - probability) * (1 - probability * np.exp(-weights))
    return y * (rng.random(len(y)) > probability), kept * weights, [probability, *own]


def respond_with_censoring(family, eta, rng):
    """With the censoring too. Up to 90% of the rows are beyond a limit, fixed or random, on either side."""
    sigma = 1.0 if family == "tobit" else 10 ** rng.uniform(-1.5, 0.5)
    noise, side = NOISES[family], rng.choice([-1, 1])
    truth = eta + sigma * noise.rvs(size=len(eta), random_state=rng)
    limits = np.quantile(truth, 0.5 + side * rng.uniform(-0.4, 0.5))
    limits = limits + rng.choice([0, truth.std()]) * rng.normal(size=len(eta))
    censored = side * (side * truth > side * limits)
    y = np.where(censored, limits, truth)
    # A row has about the information of one event, times the chance that it is seen.
    chances = (noise.cdf if side > 0 else noise.sf)(np.clip((limits - eta) / sigma, -30, 30))
    return (y if family == "tobit" else np.exp(y)), chances, [sigma], censored


def least_events(X, weights):
    """One over the largest mean, along any direction, of the variances of the linear predictors that inform it.

    For a group with a coefficient of its own, that is the number of events to be expected in it.
    """
    axes = np.linalg.svd(X * np.sqrt(weights)[:, None], full_matrices=False)[0]
    variances = np.sum(axes**2, axis=1) / np.maximum(weights, 1e-300)
    return 1 / np.linalg.eigvalsh(axes.T * np.minimum(variances, 1e100) @ axes)[-1]


def least_events_with_cuts(X, below):
    """`least_events` of an ordinal regression whose rows are below each cut with these probabilities.

    Where groups share no category, the data say nothing of a gap and the slopes together, however much they say of
    either alone. The logit's information is that of a binary row at each cut, and of one more row for each gap.
    """
    (n, p), cuts = X.shape, below.shape[1]
    probabilities, variances = np.diff(below, prepend=0, append=1), below * (1 - below)
    at_cuts = np.column_stack([np.repeat(X, cuts, axis=0), np.tile(np.eye(cuts), (n, 1))])
    cut_weights = variances * (probabilities[:, 1:] + probabilities[:, :-1])
    gaps = np.column_stack([np.zeros((cuts - 1, p)), np.diff(np.eye(cuts), axis=0)])
    gap_weights = np.sum(variances[:, 1:] * variances[:, :-1] / np.maximum(probabilities[:, 1:-1], 1e-300), axis=0)
    return least_events(np.vstack([at_cuts, gaps]), np.append(cut_weights, gap_weights))


def outcomes(design, family, count, seed, rows=ROWS, only_regular=False):
    for index in range(count):
        rng = np.random.default_rng([seed, DESIGNS.index(design), FAMILIES.index(family), index])
        X, y, truth, effect, regular, censored = simulate(design, family, rng, rows)
        if regular or not (only_regular or len(y) > MOST_IRREGULAR_ROWS):
            options = {"family": GIVEN_AS.get(family, family), "censored": censored}
            try:
                low, high = fl.glm(X, y, **options, rng=rng, threads=1, progress=False).interval().T
            except fl.InferenceError as error:  # which counts as a miss
                print(design.__name__, family, index, error, file=sys.stderr)
                low = high = truth
            covered, p = (low < truth) & (truth < high), X.shape[1] + (family not in ORDINAL_LINKS)
            yield Outcome(design.__name__, family, effect, len(y), regular, covered[:p], covered[p:])


def coverage(found, field="covered"):
    """The mean over regressions, and its standard error."""
    shares = [getattr(one, field).mean() for one in found if len(getattr(one, field))]
    return (np.mean(shares), np.std(shares) / np.sqrt(len(shares))) if shares else (np.nan, np.nan)


def _all_outcomes(*arguments):
    return list(outcomes(*arguments))


def main(count="100", seed="0", *families):
    families = families or FAMILIES
    with multiprocessing.Pool() as pool:
        parts = pool.starmap(_all_outcomes, [(d, f, int(count), int(seed)) for d in DESIGNS for f in families], 1)
    found = [one for part in parts for one in part]
    groups = {
        **{d.__name__.replace("_", " "): [one for one in found if one.design == d.__name__] for d in DESIGNS},
        **{family: [one for one in found if one.family == family] for family in families},
        **{f"{effect} effects": [one for one in found if one.effect == effect] for effect in EFFECTS},
        "under 300 rows": [one for one in found if one.rows < 300],
        "300 rows or more": [one for one in found if one.rows >= 300],
        "all": found,
    }
    print("| kind | regular | coverage | of the family's parameters | irregular | coverage |")
    missed = False
    for label, group in groups.items():
        regular, others = [one for one in group if one.regular], [one for one in group if not one.regular]
        figures = [coverage(regular), coverage(regular, "parameters_covered"), coverage(others)]
        cells = [f"{100 * mean:.1f} ± {100 * error:.1f}" if mean == mean else "" for mean, error in figures]
        print(f"| {label} | {len(regular)} | {cells[0]} | {cells[1]} | {len(others)} | {cells[2]} |")
        missed |= not LOW <= figures[0][0] <= HIGH
    return missed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
