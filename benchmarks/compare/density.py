"""`density` with its bands against KDEpy and R's logspline, which have none."""

import subprocess

import numpy as np
from KDEpy import FFTKDE

import fastlap as fl
from benchmarks.suite.problems import two_humps
from benchmarks.timing import side_by_side

GRID = np.linspace(0, 1, 512)
SAMPLES = 10
LOGSPLINE = f"""
samples <- matrix(scan("stdin", quiet = TRUE), ncol = {SAMPLES})
fit <- function(x) logspline::dlogspline(seq(0, 1, length = {len(GRID)}), logspline::logspline(x))
cat(median(replicate(7, system.time(apply(samples, 2, fit))[3])))
"""


def ours(x):
    fit = fl.density(x, rng=0, progress=False)
    return fit.pdf(GRID), fit.band(GRID)


def densities():
    x = two_humps(10**7)
    own, time = side_by_side(lambda: ours(x), lambda: FFTKDE(bw="ISJ").fit(x).evaluate(1024), rounds=7)
    detail = f"{own * 1e3:.0f} ms against {time * 1e3:.0f} ms (KDEpy)"
    yield "density, 1e7 points", f"{time / own:.1f} times as fast", detail, "at least 3", time / own >= 3

    samples = x[: 1000 * SAMPLES].reshape(SAMPLES, -1)
    text = " ".join(map(repr, samples.ravel().tolist()))
    time = float(
        subprocess.run(["Rscript", "-e", LOGSPLINE], input=text, check=True, capture_output=True, text=True).stdout
    )
    (own,) = side_by_side(lambda: list(map(ours, samples)), rounds=7)
    detail = f"{own / SAMPLES * 1e3:.0f} ms against {time / SAMPLES * 1e3:.1f} ms (logspline)"
    yield "density, 1000 points", f"{own / time:.1f} times as long", detail, "at most 3", own / time <= 3
