"""The time and peak memory of every public call, on a small input, a usual one, and one ten times that size.

python -m benchmarks.every_call [part of a subject's name ...]

Each call is made on a new result, so that it pays for whatever is put off until first use.
"""

import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import special, stats

import fastlap as fl
from fastlap.sklearn import DensityEstimator, GLMClassifier, GLMRegressor

ROWS = (200, 5000, 50_000)
# Ten times the rows may take this many times the time or the memory, once those are past noise.
MOST_GROWTH, LEAST_SECONDS, LEAST_BYTES = 15, 0.02, 5e6


def table(n):
    rng = np.random.default_rng(n)
    x, z, groups = rng.normal(size=n), rng.uniform(0, 10, n), rng.integers(0, max(n // 25, 12), n)
    eta = 0.5 * x + np.sin(z) / 2 + rng.normal(0, 0.6, n)[groups]
    responses = {"y": eta + rng.normal(size=n), "count": rng.poisson(np.exp(eta)), "yes": rng.logistic(size=n) < eta}
    return pd.DataFrame({"x": x, "z": z, "g": groups, "kind": rng.choice(list("abcde"), n)} | responses)


def reloaded(result):
    with tempfile.TemporaryDirectory() as folder:
        result.save(path := Path(folder) / "result.fastlap")
        return fl.load(path)


def robust_line(theta, x, y):
    return stats.t.logpdf(y, 4, theta[0] + theta[1] * x, np.exp(theta[2])).sum() - theta @ theta / 50


def logistic(data, prior):
    return fl.GLM(data[["x", "z"]].to_numpy(), data.yes.to_numpy(), family="binomial", prior=prior)


def without_arguments(*names):
    return {name: lambda result, _, name=name: getattr(result, name)() for name in names}


POSTERIOR = without_arguments("summary", "interval", "to_frame", "named_draws", "plot", "to_arviz") | {
    "cov": lambda post, _: post.cov,
    "log_evidence": lambda post, _: post.log_evidence,
    "sample": lambda post, _: post.sample(1000),
    "save and load": lambda post, _: reloaded(post),
}
REGRESSION = POSTERIOR | without_arguments("predict", "predict_draws", "sample_predictive", "residuals", "loo")
REGRESSION |= without_arguments("plot_check") | {
    "predict(new rows, level)": lambda fit, data: fit.predict(data, level=0.9),
    "effect": lambda fit, _: fit.effect("x"),
    "plot_effect": lambda fit, _: fit.plot_effect("x"),
}
MIXED = REGRESSION | without_arguments("random_effects", "plot_random_effects")
DENSITY = POSTERIOR | without_arguments("moments", "entropy", "modes") | {"rvs": lambda fit, d: fit.rvs(len(d))}
COLUMN = DENSITY | {
    "pdf": lambda fit, data: fit.pdf(data.y),
    "cdf": lambda fit, data: fit.cdf(data.y),
    "ppf": lambda fit, data: fit.ppf(special.expit(data.y)),
    "band": lambda fit, data: fit.band(data.y, simultaneous=True),
    "quantile": lambda fit, _: fit.quantile(0.9),
    "probability": lambda fit, _: fit.probability(1),
    "expectation": lambda fit, _: fit.expectation(np.cos),
    "estimate": lambda fit, _: fit.estimate(lambda law: law.ppf(0.75) - law.ppf(0.25)),
}
JOINT = DENSITY | {
    "pdf": lambda fit, data: fit.pdf(data[["x", "y"]]),
    "band": lambda fit, data: fit.band(data[["x", "y"]]),
    "marginal": lambda fit, _: fit.marginal("x").band([0.0]),
    "probability": lambda fit, _: fit.probability([0, 0], [1, 1]),
}
LAPLACE = {
    "accuracy": lambda lap, _: fl.accuracy(lap),
    "theory.bvm": lambda lap, _: fl.theory.bvm(lap),
    "theory.dimensions": lambda lap, _: fl.theory.dimensions(lap),
    "theory.next_order": lambda lap, _: fl.theory.next_order(lap),
    "theory.credible_ellipsoid": lambda lap, _: fl.theory.credible_ellipsoid(lap, 0.9),
}
CURVE = without_arguments("summary", "plot") | {"sensitivity": lambda found, _: found.sensitivity(lambda v, h: v[1])}
ESTIMATOR = {"score": lambda fit, d: fit.score(d[["x", "z"]], d.yes if isinstance(fit, GLMClassifier) else d.y)}

# For each subject: how its result is made from the data, and the calls on that result.
SUBJECTS = {
    "density": (lambda d: fl.density(d.y, rng=0), COLUMN),
    "density of counts": (lambda d: fl.density(d["count"], rng=0), COLUMN | without_arguments("atoms")),
    "density with an atom": (lambda d: fl.density(d.y.clip(lower=0), rng=0), COLUMN),
    "censored density": (lambda d: fl.density(np.minimum(d.y, d.z), censored=d.y > d.z, rng=0), COLUMN),
    "joint density": (lambda d: fl.density(d[["x", "y"]], rng=0), JOINT),
    "linear model": (lambda d: fl.glm("y ~ x + kind + bs(z, df=5)", d, rng=0), REGRESSION),
    "logistic model": (lambda d: fl.glm("yes ~ x * kind", d, family="binomial", rng=0), REGRESSION),
    "negative binomial": (lambda d: fl.glm("count ~ x + kind", d, family="negative_binomial", rng=0), REGRESSION),
    "linear mixed model": (lambda d: fl.glm("y ~ x + (1 + x | g)", d, rng=0), MIXED),
    "Poisson mixed model": (lambda d: fl.glm("count ~ x + (1 | g)", d, family="poisson", rng=0), MIXED),
    "additive model": (lambda d: fl.glm("y ~ x + s(z)", d, rng=0), REGRESSION | without_arguments("plot_smooths")),
    "own model": (lambda d: fl.fit(fl.Custom(robust_line, np.zeros(3), args=(d.x, d.y)), rng=0), POSTERIOR),
    "laplace": (lambda d: fl.laplace(logistic(d, fl.priors.Normal(2))), LAPLACE),
    "sample": (lambda d: fl.sample(logistic(d, None), rng=0), without_arguments("summary", "to_arviz")),
    "empirical_bayes": (lambda d: fl.empirical_bayes(logistic(d, fl.priors.Normal(fl.Hyper(0.05, 5))), rng=0), CURVE),
    "GLMClassifier": (lambda d: GLMClassifier().fit(d[["x", "z"]], d.yes), ESTIMATOR),
    "GLMRegressor": (lambda d: GLMRegressor().fit(d[["x", "z"]], d.y), ESTIMATOR),
    "DensityEstimator": (lambda d: DensityEstimator().fit(d[["y"]]), {"score": lambda fit, d: fit.score(d[["y"]])}),
}


def cost(make, call, data):
    """The seconds and the peak bytes of a call, from two runs, as tracing memory slows it."""
    result, start = make(data), time.perf_counter()
    call(result, data)
    seconds, result = time.perf_counter() - start, make(data)
    tracemalloc.start()
    call(result, data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    plt.close("all")
    return seconds, peak


def main(*wanted):
    plt.switch_backend("agg")
    tables = list(map(table, ROWS))
    print(f"| Call | {' | '.join(f'{rows} rows: ms, MB' for rows in ROWS)} | |\n|---|---|---|---|---|")
    for subject, (make, calls) in SUBJECTS.items():
        if wanted and not any(part in subject for part in wanted):
            continue
        jobs = {subject: (len, lambda _, data, make=make: make(data))}
        for name, job in (jobs | {f"{subject}: {name}": (make, call) for name, call in calls.items()}).items():
            job[1](job[0](tables[0]), tables[0])  # which imports what it needs
            costs = np.array([cost(*job, data) for data in tables])
            outgrows = np.any(costs[-1] > np.maximum(MOST_GROWTH * costs[-2], [LEAST_SECONDS, LEAST_BYTES]))
            cells = [f"{seconds * 1e3:.3g}, {peak / 1e6:.3g}" for seconds, peak in costs]
            print(f"| {name} | {' | '.join(cells)} | {'outgrows its job' if outgrows else ''} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
