"""The whole Finney analysis, beside PyMC sampling the same joint posterior. Needs the `bench` extra.

Each has four chains on two cores. Effective draws are ArviZ's bulk ESS, of the worst coordinate. The exact mean
of df is 3.88; empirical Bayes runs under another prior, and has none to compare.
"""

import logging
import time

import arviz
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

import fastlap as fl
from benchmarks.hypers import finney, finney_data

ROUNDS, DRAWS = 3, 2000
X, y, scatter = finney_data()


def least_ess(values):
    return min(float(arviz.ess(series)) for series in np.moveaxis(values, 2, 0))


def analysis(seed):
    """From raw arrays to the optimum, the curve and its band, and the fitted probabilities there."""
    start = time.perf_counter()
    eb = fl.empirical_bayes(finney().model, draws=DRAWS, rng=seed, threads=2, progress=False)
    eb.band(np.linspace(0.1, 10, 50), simultaneous=True)
    eb.sensitivity(lambda v, df: special.stdtr(df, v @ X.T), eb.optimum, vectorized=True)
    return time.perf_counter() - start, least_ess(eb.draws.values), np.nan


def sampling(seed):
    start = time.perf_counter()
    run = fl.sample(finney().model, draws=DRAWS, rng=seed, threads=2, progress=False)
    return time.perf_counter() - start, least_ess(run.values), run.mean[-1]


def with_pymc(sampler, seed):
    """With a dense metric, in coefficients that the prior whitens. The time leaves out compilation."""
    root = np.linalg.cholesky(scatter)
    with pm.Model():
        df = pm.Truncated("df", pm.Gamma.dist(2, 0.1), 0.1, 100)
        z = pm.Flat("z", shape=3, initval=np.linalg.solve(root, [-13, 22, 18]))
        signed = (X @ root * (2 * y[:, None] - 1)) @ z
        tail = pt.betainc(df / 2, 0.5, df / (df + signed**2)) / 2
        pm.Potential("rest", pt.log(pt.where(signed > 0, 1 - tail, tail)).sum() - 3 * pt.log1p(z @ z / 3))
        if sampler == "nutpie":
            import nutpie

            compiled = nutpie.compile_pymc_model(pm.modelcontext(None))
            start = time.perf_counter()
            trace = nutpie.sample(
                compiled,
                draws=DRAWS,
                chains=4,
                cores=2,
                seed=seed,
                progress_bar=False,
                low_rank_modified_mass_matrix=True,
            )
            seconds = time.perf_counter() - start
        else:
            options = {"chains": 4, "cores": 2, "progressbar": False, "compute_convergence_checks": False}
            trace = pm.sample(DRAWS, init="jitter+adapt_full", random_seed=seed, **options)
            seconds = trace.posterior.sampling_time
    values = np.dstack([trace.posterior["z"].values @ root.T, trace.posterior["df"].values])
    return seconds, least_ess(values), values[..., -1].mean()


def main():
    logging.getLogger("pymc").setLevel(logging.ERROR)
    jobs = {
        "fastlap, whole analysis": analysis,
        "fastlap, sample": sampling,
        "PyMC": lambda seed: with_pymc("pymc", seed),
        "PyMC with nutpie": lambda seed: with_pymc("nutpie", seed),
    }
    results = np.array([[job(seed) for job in jobs.values()] for seed in range(ROUNDS)])
    rates = np.median(results[..., 1] / results[..., 0], axis=0)
    for label, (seconds, ess, mean), rate in zip(jobs, np.median(results, axis=0), rates, strict=True):
        ratios = "{:7.1f} times PyMC,{:6.1f} times nutpie".format(*rate / rates[2:])
        df = "" if np.isnan(mean) else f"; mean df {mean:.2f}"
        print(f"{label:26}{seconds:7.2f} s{ess:7.0f} effective draws{ratios}{df}")


if __name__ == "__main__":
    main()
