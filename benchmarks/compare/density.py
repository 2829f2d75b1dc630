"""`density` with its bands against KDEpy and R's logspline, which have none."""

import subprocess

import numpy as np
from KDEpy import FFTKDE

import fastlap as fl
from benchmarks.suite.problems import two_humps
from benchmarks.timing import side_by_side

POINTS, SAMPLES = 512, 10
LOGSPLINE = f"""
samples <- matrix(scan("stdin", quiet = TRUE), ncol = {SAMPLES})
fit <- function(x) logspline::dlogspline(seq(min(x), max(x), length = {POINTS}), logspline::logspline(x))
cat(median(replicate(7, system.time(apply(samples, 2, fit))[3])))
"""
# The targets are for the first. The others show how far the time depends on the shape.
SHAPES = {
    "two betas": two_humps,
    "normal": lambda n: np.random.default_rng(0).normal(size=n),
    "gamma(3)": lambda n: np.random.default_rng(0).gamma(3, size=n),
    "lognormal": lambda n: np.random.default_rng(0).lognormal(size=n),
}


def ours(x, grid):
    fit = fl.density(x, rng=0, progress=False)
    return fit.pdf(grid), fit.band(grid)


def against_kdepy(x):
    grid = np.linspace(x.min(), x.max(), POINTS)
    return side_by_side(lambda: ours(x, grid), lambda: FFTKDE(bw="ISJ").fit(x).evaluate(1024), warm=True)


def against_logspline(samples):
    grids, text = np.linspace(samples.min(1), samples.max(1), POINTS).T, " ".join(map(repr, samples.ravel().tolist()))
    done = subprocess.run(["Rscript", "-e", LOGSPLINE], input=text, check=True, capture_output=True, text=True)
    (own,) = side_by_side(lambda: list(map(ours, samples, grids)), rounds=7)
    return own / SAMPLES, float(done.stdout) / SAMPLES


def densities():
    for position, (name, sample) in enumerate(SHAPES.items()):
        x, free = sample(10**7), position > 0
        own, time = against_kdepy(x)
        detail, target = f"{own * 1e3:.0f} ms against {time * 1e3:.0f} ms (KDEpy)", "" if free else "at least 3"
        yield f"density, 1e7 {name}", f"{time / own:.1f} times as fast", detail, target, free or time / own >= 3
        own, time = against_logspline(x[: 1000 * SAMPLES].reshape(SAMPLES, -1))
        detail, target = f"{own * 1e3:.0f} ms against {time * 1e3:.1f} ms (logspline)", "" if free else "at most 3"
        yield f"density, 1000 {name}", f"{own / time:.1f} times as long", detail, target, free or own / time <= 3
