"""`density` beside SciPy, KDEpy and R's logspline, and the coverage of its bands. It needs Rscript with logspline.

python -m benchmarks.densities [accuracy] [coverage] [joint]
"""

import sys
import warnings
from multiprocessing import Pool
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from threadpoolctl import threadpool_limits

import fastlap as fl
from benchmarks.densities.features import JUDGED, shows_its_features
from benchmarks.densities.laws import HELD_OUT, TUNING
from benchmarks.densities.peers import PEERS

DATA = Path(__file__).parents[2] / "examples" / "data"
LAWS = TUNING | HELD_OUT
SAMPLES = {200: 60, 2000: 30, 50_000: 10}
COVERAGE_SAMPLES = {100: 200, 2000: 100}
LEAST_DENSITY = 1e-12  # in the log score, since a kernel estimate is zero far from the data
FOLDS = 10


def ours(samples, grid):
    return np.array([fl.density(x, method="laplace").pdf(grid) for x in samples])


def accuracy_of(name, n):
    """Our MISE over the best peer's, that peer, and our mean log score less the best peer's."""
    law, rng = LAWS[name], np.random.default_rng([list(LAWS).index(name), n])
    samples, grid = np.array([law.sample(n, rng) for _ in range(SAMPLES[n])]), law.grid(2000)
    truth, errors, scores = law.pdf(grid), {}, {}
    for label, estimator in {"ours": ours, **PEERS}.items():
        with warnings.catch_warnings(action="ignore"):
            found = estimator(samples, grid)
            # A peer is judged on the samples that it can fit. On heavy tails logspline may return a mass of 1e200.
            found = found[np.trapezoid(found, grid) < 2]
            assert label != "ours" or len(found) == len(samples)
            errors[label] = np.mean(np.trapezoid((found - truth) ** 2, grid))
            # The mean log score of a held-out value, by quadrature and so without the noise of a test sample.
            scores[label] = np.mean(np.trapezoid(truth * np.log(np.maximum(found, LEAST_DENSITY)), grid))
    best = min(PEERS, key=lambda peer: np.nan_to_num(errors[peer], nan=np.inf))
    return errors["ours"] / errors[best], best, scores["ours"] - np.nanmax([scores[peer] for peer in PEERS])


def accuracy(pool):
    cases = [(name, n) for name in LAWS for n in SAMPLES]
    found = dict(zip(cases, pool.starmap(accuracy_of, cases, 1), strict=True))
    for name in LAWS:
        cells = [f"{ratio:.2f} {peer}, {1000 * gain:+.1f}" for ratio, peer, gain in (found[name, n] for n in SAMPLES)]
        print(f"| {name} | {' | '.join(cells)} |")
    for label, names in {"tuning": TUNING, "held out": HELD_OUT, "all": LAWS}.items():
        ratios, gains = (np.array([[found[name, n][part] for n in SAMPLES] for name in names]) for part in (0, 2))
        print(
            f"{label}: geometric mean {stats.gmean(ratios, axis=None):.2f} {stats.gmean(ratios).round(2)}, worst "
            f"{ratios.max():.2f}, MISE wins {np.sum(ratios < 1)}, log score wins {np.sum(gains > 0)} of {gains.size}"
        )


def coverage_of(name, n):
    """Over the central 94% of the mass: the mean pointwise coverage, and how often the whole curve is held."""
    law, rng = LAWS[name], np.random.default_rng([list(LAWS).index(name), n, 2])
    grid, held = law.ppf(JUDGED), []
    for _ in range(COVERAGE_SAMPLES[n]):
        fit = fl.density(law.sample(n, rng), rng=rng, threads=1, progress=False)
        bands = np.array([fit.band(grid), fit.band(grid, simultaneous=True)])
        pointwise, simultaneous = (bands[:, 0] < law.pdf(grid)) & (law.pdf(grid) < bands[:, 1])
        held.append((pointwise.mean(), simultaneous.all()))
    return np.mean(held, axis=0)


def coverage(pool):
    cases = [(name, n) for name in LAWS for n in COVERAGE_SAMPLES]
    found = np.reshape(pool.starmap(coverage_of, cases, 1), (len(LAWS), -1, 2))
    shown = np.array([shows_its_features(law, min(COVERAGE_SAMPLES)) for law in LAWS.values()])
    names = [name + " ✓" * int(is_shown) for name, is_shown in zip(LAWS, shown, strict=True)]
    means = {"Mean of ✓": found[shown].mean(axis=0), "Mean of all": found.mean(axis=0)}
    for name, shares in [*zip(names, found, strict=True), *means.items()]:
        print(f"| {name} | {' | '.join(f'{pointwise:.1%}, {whole:.0%}' for pointwise, whole in shares)} |")


def held_out_scores(x, fold):
    train, test = x[np.arange(len(x)) % FOLDS != fold], x[fold::FOLDS]
    return fl.density(train, method="laplace").logpdf(test).sum(), stats.gaussian_kde(train.T).logpdf(test.T).sum()


def joint(pool):
    faithful, quakes = pd.read_csv(DATA / "faithful.csv"), pd.read_csv(DATA / "quakes.csv")
    for frame in (faithful, quakes[["long", "lat"]], quakes[["depth", "mag"]], quakes[["long", "lat", "depth"]]):
        x = np.random.default_rng(0).permutation(frame.to_numpy(float))
        scores = np.sum(pool.starmap(held_out_scores, [(x, fold) for fold in range(FOLDS)]), axis=0) / len(x)
        print(f"| {', '.join(frame)} | {scores[0]:.3f} | {scores[1]:.3f} |")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (accuracy, coverage, joint)}
    with threadpool_limits(1), Pool() as workers:
        for chosen in sys.argv[1:] or studies:
            studies[chosen](workers)
