"""How often `density` is right: its promise against long runs, and its bands against the true density."""

from pathlib import Path

import numpy as np
from scipy import stats

import fastlap as fl
from fastlap.results.answers import Sampled

DATA = Path(__file__).parents[1] / "examples" / "data"
REPEATS = 200
LAWS = {
    "normal": stats.Normal(),
    "two normals": stats.Mixture([stats.Normal(), stats.Normal(mu=4, sigma=0.7)], weights=[0.6, 0.4]),
    "Student t(3)": stats.make_distribution(stats.t)(df=3),
    "gamma(3)": stats.make_distribution(stats.gamma)(a=3),
}


def promise_kept(x):
    """The share of fits within every tolerance of a run of a million draws, for the coefficients and the bands."""
    first = fl.density(x, rng=0)
    long_run = fl.sample(first.model, draws=250_000, rng=0, progress=False)
    exact = fl.DensityFit(fl.Posterior(first.model, first.laplace, Sampled(long_run), ""), [])
    grid, ends = exact.ppf(np.linspace(0.001, 0.999, 25)), exact.interval()
    band = np.log(exact.band(grid))
    curves = long_run.pooled[::20] @ first.model.basis(grid).T
    curve_sd = (curves - first.model.likelihood.partition.values(long_run.pooled[::20].copy())[:, None]).std(axis=0)
    kept = 0
    for seed in range(1, REPEATS + 1):
        fit = fl.DensityFit(fl.fit(first.model, rng=seed, progress=False), [])
        kept += bool(
            np.all(np.abs(fit.mean - exact.mean) < 0.1 * exact.sd)
            and np.all(np.abs(fit.sd / exact.sd - 1) < 0.1)
            and np.all(np.abs(fit.interval() - ends) < 0.2 * exact.sd[:, None])
            and np.all(np.abs(np.log(fit.band(grid)) - band) < 0.2 * curve_sd)
        )
    return kept / REPEATS


def band_coverage(law, n, rng):
    """Over the central 94% of the mass: the mean pointwise coverage, and how often the whole curve is held."""
    grid = law.icdf(np.linspace(0.03, 0.97, 60))
    truth, held = law.pdf(grid), []
    for _ in range(REPEATS):
        fit = fl.density(law.sample(n, rng=rng), rng=rng, progress=False)
        (low, high), (lowest, highest) = fit.band(grid), fit.band(grid, simultaneous=True)
        held.append((np.mean((low < truth) & (truth < high)), np.all((lowest < truth) & (truth < highest))))
    return np.mean(held, axis=0)


def main():
    rng = np.random.default_rng(0)
    eruptions, waiting = np.loadtxt(DATA / "faithful.csv", delimiter=",", skiprows=1).T
    samples = {
        "eruptions": eruptions,
        "waiting (rounded)": waiting,
        "galaxies": np.loadtxt(DATA / "galaxies.csv", skiprows=1),
        "five points": [1, 2, 4, 7, 9],
        "200 normals and 1e6": np.append(rng.normal(size=200), 1e6),
    }
    for name, x in samples.items():
        print(f"promise kept, {name}: {promise_kept(x):.1%}", flush=True)
    for name, law in LAWS.items():
        for n in (100, 2000):
            pointwise, simultaneous = band_coverage(law, n, rng)
            print(f"95% bands, {name}, n = {n}: pointwise {pointwise:.1%}, simultaneous {simultaneous:.1%}", flush=True)


if __name__ == "__main__":
    main()
