"""`density` with its bands against KDEpy and R's logspline, which have none; and in two columns against SciPy."""

import functools
import subprocess
from pathlib import Path

import numpy as np
from KDEpy import FFTKDE
from scipy import stats

import fastlap as fl
from benchmarks.timing import side_by_side

POINTS, SAMPLES, GRID_SIDE = 512, 6, 100
LOGSPLINE = f"""
library(logspline)
samples <- matrix(scan("stdin", quiet = TRUE), ncol = {SAMPLES})
curve <- function(x) dlogspline(seq(min(x), max(x), length = {POINTS}), logspline(x))
fit <- function(x) capture.output(try(suppressWarnings(curve(x)), silent = TRUE))
cat(median(replicate(7, system.time(apply(samples, 2, fit))[3])))
"""
# No speed was tuned on these.
SHAPES = {
    "normal": lambda rng, n: rng.normal(50, 12, n),
    "logistic": lambda rng, n: rng.logistic(size=n),
    "Gumbel": lambda rng, n: rng.gumbel(size=n),
    "Weibull(1.3)": lambda rng, n: rng.weibull(1.3, n),
    "lognormal(0.8)": lambda rng, n: rng.lognormal(3, 0.8, n),
    "t(4)": lambda rng, n: rng.standard_t(4, n),
    "Pareto(2)": lambda rng, n: rng.pareto(2, n),
    "whole years": lambda rng, n: np.round(rng.gamma(12, 3.5, n)),
    "cents": lambda rng, n: np.round(rng.lognormal(2, 0.5, n), 2),
    "two betas": lambda rng, n: np.where(rng.random(n) < 0.4, rng.beta(6, 18, n), rng.beta(14, 6, n)),
    "three normals": lambda rng, n: rng.normal(size=n) + 4 * rng.integers(0, 3, n),
    "8% at -999": lambda rng, n: np.where(rng.random(n) < 0.08, -999, rng.gamma(9, 2, n)),
}
PAIRS = {
    "correlated": lambda rng, n: rng.normal(size=(n, 2)) @ [[2, -1], [0, 1]],
    "three clusters": lambda rng, n: rng.normal(size=(n, 2)) + rng.choice([[0, 0], [4, 1], [1, 4]], n),
    "skewed": lambda rng, n: np.cumsum(rng.gamma(4, size=(n, 2)), axis=1),
    "t(6)": lambda rng, n: rng.normal(size=(n, 2)) / np.sqrt(rng.chisquare(6, (n, 1)) / 6),
}
QUAKES = Path(__file__).parents[2] / "examples/data/quakes.csv"


def ours(x, grid):
    fit = fl.density(x, rng=0, progress=False)
    return fit.pdf(grid), fit.band(grid)


def against_kdepy(x):
    grid = np.linspace(x.min(), x.max(), POINTS)
    return side_by_side(lambda: ours(x, grid), lambda: FFTKDE(bw="ISJ").fit(x).evaluate(1024), rounds=3, warm=True)


def against_logspline(samples):
    grids, text = np.linspace(samples.min(1), samples.max(1), POINTS).T, " ".join(map(repr, samples.ravel().tolist()))
    done = subprocess.run(["Rscript", "-e", LOGSPLINE], input=text, check=True, capture_output=True, text=True)
    (own,) = side_by_side(lambda: list(map(ours, samples, grids)), rounds=3)
    return own / SAMPLES, float(done.stdout) / SAMPLES


def row(label, own, theirs, peer, least):
    detail = f"{own * 1e3:.3g} ms against {theirs * 1e3:.3g} ms ({peer})"
    return label, f"{theirs / own:.2f} times as fast", detail, f"at least {least:.2g}", theirs / own >= least


def rows_and_mean(label, timings, peer, least, least_mean):
    pairs = []
    for name, pair in timings:
        pairs.append(pair)
        yield row(name, *pair, peer, least)
    yield row(f"{label}, in all", *stats.gmean(pairs), peer, least_mean)


def small_densities():
    rng = np.random.default_rng(20)
    timings = (
        (f"{n}, {name}", against_logspline(sample(rng, n * SAMPLES).reshape(SAMPLES, n)))
        for n in (100, 1000)
        for name, sample in SHAPES.items()
    )
    return rows_and_mean("100 and 1000", timings, "logspline", 1 / 3, 1)


def large_densities():
    rng = np.random.default_rng(20)
    timings = ((f"1e7, {name}", against_kdepy(sample(rng, 10**7))) for name, sample in SHAPES.items())
    return rows_and_mean("1e7", timings, "KDEpy", 3, 5)


def joint_densities():
    """Fitted, and evaluated on a grid. `gaussian_kde` is timed on a part of the grid, as its time is in proportion."""
    rng = np.random.default_rng(20)
    samples = {f"{n}, {name}": sample(rng, n) for n in (1000, 100_000) for name, sample in PAIRS.items()}
    samples["1000, earthquakes"] = np.loadtxt(QUAKES, delimiter=",", skiprows=1, usecols=(0, 1))
    for name, x in samples.items():
        grid = np.reshape(np.meshgrid(*np.linspace(x.min(0), x.max(0), GRID_SIDE).T), (2, -1))
        step = 1 + len(x) // 10_000
        own, theirs = side_by_side(
            lambda x=x, grid=grid: fl.density(x, rng=0, progress=False).pdf(grid.T),
            lambda x=x, part=grid[:, ::step]: stats.gaussian_kde(x.T)(part),
            rounds=1,
        )
        yield row(name, own, step * theirs, "gaussian_kde", 10 if len(x) > 1000 else 1 / 2)


def queries():
    """Of a fit of 1000 lognormal points. A question is asked of one value, and of a thousand."""
    rng = np.random.default_rng(20)
    fit, x, q = fl.density(rng.lognormal(size=1000), rng=0), rng.lognormal(size=10**6), rng.random(10**6)
    calls = {"pdf": (1.0, x), "cdf": (1.0, x), "ppf": (0.3, q), "rvs": (None, 10**6), "band": (1.0, x)}
    for name, arguments in (calls | {"quantile": (0.3, q[:1000]), "probability": (1.0, x[:1000])}).items():
        one, many = side_by_side(*(functools.partial(getattr(fit, name), one) for one in arguments), rounds=5)
        yield name, f"{one * 1e3:.3g} ms for one", f"{many * 1e3:.3g} ms for many", "", None
    for name in ("moments", "entropy", "modes"):
        yield name, f"{side_by_side(getattr(fit, name), rounds=5)[0] * 1e3:.3g} ms", "", "", None
