"""How often default densities keep the promise of `fit`, against long runs."""

from pathlib import Path

import numpy as np

import fastlap as fl
from benchmarks.suite.problems import two_humps
from fastlap.densities.results.smooth.fit import smooth_fit
from fastlap.engine.results.answers import Sampled
from fastlap.engine.results.posterior import PosteriorData

DATA = Path(__file__).parents[2] / "examples" / "data"
REPEATS = 100


def promise_kept(x, draws):
    """The share of fits within every tolerance of a run of `draws` a chain, for the coefficients and the bands."""
    first = fl.density(x, rng=0)
    long_run = fl.sample(first.model, draws=draws, rng=0, progress=False)
    exact = smooth_fit(fl.Posterior(PosteriorData.of_model(first.model, first.laplace, Sampled(long_run), "", "")))
    ends = exact.interval()
    grid = exact.ppf(np.linspace(0.001, 0.999, 25)) if np.ndim(x) == 1 else exact.rvs(25, 0)
    band = np.log(exact.band(grid))
    curves = long_run.pooled[::20] @ first.model.basis(grid).T
    curve_sd = (curves - first.model.likelihood.partition.values(long_run.pooled[::20].copy())[:, None]).std(axis=0)
    kept = 0
    for seed in range(1, REPEATS + 1):
        fit = smooth_fit(fl.fit(first.model, rng=seed, progress=False))
        kept += bool(
            np.all(np.abs(fit.mean - exact.mean) < 0.1 * exact.sd)
            and np.all(np.abs(fit.sd / exact.sd - 1) < 0.1)
            and np.all(np.abs(fit.interval() - ends) < 0.2 * exact.sd[:, None])
            and np.all(np.abs(np.log(fit.band(grid)) - band) < 0.2 * curve_sd)
        )
    return kept / REPEATS


def main():
    rng = np.random.default_rng(0)
    eruptions, waiting = np.loadtxt(DATA / "faithful.csv", delimiter=",", skiprows=1).T
    samples = {
        "eruptions": eruptions,
        "waiting (rounded)": waiting,
        "galaxies": np.loadtxt(DATA / "galaxies.csv", skiprows=1),
        "both columns": np.column_stack([eruptions, waiting]),
        "five points": [1, 2, 4, 7, 9],
        "200 normals and 1e6": np.append(rng.normal(size=200), 1e6),
        "200 normals": rng.normal(size=200),
        "100 ages in years": np.round(rng.gamma(12, 3.5, 100)),
        "1000 in tenths": np.round(rng.gamma(5, 1, 1000), 1),
        "30 lognormals": rng.lognormal(size=30),
        "100 from a Pareto(2)": rng.pareto(2, 100),
        "two skewed columns": np.cumsum(rng.gamma(4, size=(300, 2)), axis=1),
        "1000 from two humps": two_humps(1000),
        "2000 gammas": rng.gamma(3, size=2000),
        "5000 from a t(3)": rng.standard_t(3, 5000),
        "1e5 normals": rng.normal(size=10**5),
        "1e7 from two humps": two_humps(10**7),
    }
    for name, x in samples.items():
        print(f"promise kept, {name}: {promise_kept(x, 100_000):.0%} by {fl.density(x, rng=0).method}", flush=True)


if __name__ == "__main__":
    main()
