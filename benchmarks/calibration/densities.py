"""How often the default 95% intervals of `density` hold the true means, quantiles, probabilities and densities.

python -m benchmarks.calibration.densities [samples] [part of a kind's name ...]
"""

import sys
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

import fastlap as fl

LEVELS = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
SIZES, SAMPLES = (100, 3000), 200
MORE_IF_DISCRETE = 5  # times the samples, as these fits cost next to nothing


class Kind(NamedTuple):
    """`draw(n, rng)` gives x and the options of `density`. The rest is the truth; a discrete law has no densities."""

    draw: Callable
    mean: float
    quantiles: np.ndarray
    points: np.ndarray
    probabilities: np.ndarray  # of a value at or below each point
    densities: np.ndarray | None = None


def discrete(values, masses):
    masses = np.asarray(masses) / np.sum(masses)
    below = masses.cumsum()
    at = np.searchsorted(below, LEVELS - 1e-12)
    asked = np.unique(np.minimum(at, len(values) - 2))

    def draw(n, rng):
        return rng.choice(values, n, p=masses), {}

    return Kind(draw, values @ masses, values[at], values[asked], below[asked])


def counts(law, extra_zeros=0.0):
    values = np.arange(law.ppf(1 - 1e-12) + 1)
    return discrete(values, (1 - extra_zeros) * law.pmf(values) + extra_zeros * (values == 0))


def continuous(law, draw):
    x = law.ppf(LEVELS)
    return Kind(draw, law.mean(), x, x, LEVELS, law.pdf(x))


def rounded(law, step):
    """The truth is the law before rounding."""
    return continuous(law, lambda n, rng: (step * np.round(law.rvs(n, random_state=rng) / step), {}))


def with_atom(law, share, atom=0.0, decimals=15):
    """The atom lies below or above all of the law. Quantiles are asked within the continuous part."""
    x, start = law.ppf(LEVELS), share * (atom < law.median())

    def draw(n, rng):
        return np.where(rng.random(n) < share, atom, law.rvs(n, random_state=rng).round(decimals)), {}

    return Kind(
        draw, share * atom + (1 - share) * law.mean(), x, x, start + (1 - share) * LEVELS, (1 - share) * law.pdf(x)
    )


def top_coded(law, share):
    top, x = law.isf(share), law.ppf(LEVELS * (1 - share))
    mean = law.expect(ub=top) + share * top
    return Kind(lambda n, rng: (np.minimum(law.rvs(n, random_state=rng), top), {}), mean, x, x, law.cdf(x), law.pdf(x))


def sampled(kind, chance):
    """Rows of the population, each kept with the probability chance(x, rng), and weighted by its inverse."""

    def draw(n, rng):
        x, weights = np.empty(0), np.empty(0)
        while len(x) < n:
            population, _ = kind.draw(10 * n, rng)
            chances = np.minimum(chance(population, rng), 1)
            kept = rng.random(len(population)) < chances
            x, weights = np.append(x, population[kept]), np.append(weights, 1 / chances[kept])
        return x[:n], {"weights": weights[:n], "weight_kind": "sampling"}

    return kind._replace(draw=draw)


def exact(law):
    return continuous(law, lambda n, rng: (law.rvs(n, random_state=rng), {}))


KINDS = {
    "Poisson(0.1)": counts(stats.poisson(0.1)),
    "Poisson(4)": counts(stats.poisson(4)),
    "Negative binomial visits": counts(stats.nbinom(0.6, 0.12)),
    "Zero-inflated Poisson(8)": counts(stats.poisson(8), 0.35),
    "Ratings 1 to 5": discrete(np.arange(1.0, 6), [0.07, 0.06, 0.17, 0.38, 0.32]),
    "Normal rounded to a third of its sd": rounded(stats.norm(40, 3), 1),
    "Gamma rounded to tenths": rounded(stats.gamma(4), 0.1),
    "Gamma with 10% zeros": with_atom(stats.gamma(2, scale=5), 0.1),
    "Gamma with 68% zeros": with_atom(stats.gamma(2, scale=5), 0.68),
    "Lognormal in cents with 30% zeros": with_atom(stats.lognorm(0.8, scale=40), 0.3, decimals=2),
    "Skewed whole amounts with 50% zeros": with_atom(stats.lognorm(1.2, scale=500), 0.5, decimals=0),
    "Normal with 8% at 9999": with_atom(stats.norm(50, 10), 0.08, atom=9999),
    "Lognormal, top 15% coded": top_coded(stats.lognorm(1), 0.15),
    "Sampling: weights unrelated to x": sampled(exact(stats.norm()), lambda x, rng: rng.lognormal(-2, 0.8, len(x))),
    "Sampling: in proportion to x": sampled(exact(stats.gamma(4)), lambda x, _: x / 25),
    "Sampling: large x ten times as often": sampled(exact(stats.lognorm(0.6)), lambda x, _: np.where(x > 1.8, 1, 0.1)),
    "Sampling: large x a fifth as often": sampled(exact(stats.norm()), lambda x, _: np.where(x > 0.4, 0.2, 1)),
    "Sampling: counts, by size": sampled(counts(stats.poisson(3)), lambda x, _: (1 + x) / 15),
    "Sampling: 40% zeros, seldom taken": sampled(with_atom(stats.gamma(3), 0.4), lambda x, _: (1 + x) / 15),
}


def coverage(name, n, samples):
    """For each question, whether its intervals held the truth: an array with a row for each sample."""
    kind, held = KINDS[name], {"mean": [], "quantiles": [], "probabilities": [], "band": []}
    rng = np.random.default_rng([n, zlib.crc32(name.encode())])
    levels = LEVELS if kind.densities is None else kind.probabilities
    for _ in range(samples):
        x, options = kind.draw(n, rng)
        fit = fl.density(x, rng=rng, threads=1, progress=False, **options)
        asked = {
            "mean": (fit.moments()["mean"][1:], [kind.mean]),
            "quantiles": (fit.quantile(levels)[1:], kind.quantiles),
            "probabilities": (fit.probability(high=kind.points)[1:], kind.probabilities),
        }
        if kind.densities is not None:
            asked["band"] = fit.band(kind.points), kind.densities
        for question, ((low, high), truth) in asked.items():
            held[question].append((low <= np.array(truth)) & (np.array(truth) <= high))
    return {question: np.array(rows) for question, rows in held.items() if rows}


def main():
    samples, wanted = int(sys.argv[1]) if sys.argv[1:] else SAMPLES, sys.argv[2:]
    print("| Data | n | Mean | Quantiles | Probabilities | Band |\n|---|---|---|---|---|---|")
    for name in (name for name in KINDS if not wanted or any(part in name for part in wanted)):
        count = samples * (MORE_IF_DISCRETE if KINDS[name].densities is None else 1)
        for n in SIZES:
            cells = [f"{100 * held.mean():.1f}" for held in coverage(name, n, count).values()]
            print("|", " | ".join([name, str(n), *cells, *[""] * (4 - len(cells))]), "|", flush=True)


if __name__ == "__main__":
    main()
