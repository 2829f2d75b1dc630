"""Adds any missing file to this folder, with the answers that its fit gave before it was saved.

Run `python tests/engine/saved/write.py` after a new format version or a new form of answer. Never replace a file that
is here: each stands for those that users have, which every later release must read.
"""

import json
from pathlib import Path
from unittest import mock

import numpy as np

import fastlap as fl
from fastlap._util.archive import FORMAT_VERSION


def normals(v):
    """Normal(1, 2) and, independently, a log-normal whose log is Normal(0.5, 0.05)."""
    return -(((v[0] - 1) / 2) ** 2) / 2 - ((np.log(v[1]) - 0.5) / 0.05) ** 2 / 2 - np.log(v[1])


def beta(v):
    """Beta(3, 9)."""
    return 2 * np.log(v[0]) + 8 * np.log1p(-v[0])


def hierarchy(v, scale):
    """One observation, 2, of v with unit noise, where v is Normal(0, scale)."""
    return -((v[0] - 2) ** 2) / 2 - (v[0] / scale) ** 2 / 2 - np.log(scale)


def nested_with_few_draws():
    """Counts with hardly more spread than a Poisson's. The draws are few, so that the file is small."""
    counts = np.repeat(np.arange(9), [5, 14, 21, 21, 16, 11, 6, 4, 2])
    with mock.patch("fastlap.engine.nested.result.PAIRS", 100):
        return fl.fit(fl.GLM(np.ones(100), counts, family="negative_binomial", intercept=False), rng=0)


def simplex_with_few_draws():
    """Dirichlet(3, 9), with an axis as a PyMC model's would have."""
    model = fl.Custom(lambda p: beta(p["w"]), {"w": [0.5, 0.5]}, bounds={"w": "simplex"})
    model.parameters.axes = {"w": [("outcome", ["won", "lost"])]}
    with mock.patch("fastlap.engine.results.mapped.GAUSSIAN_DRAWS", 200):
        return fl.fit(model, method="laplace", rng=0)


def fits():
    pair = fl.Custom(normals, [0, 1.5], bounds=[None, (0, None)], names=["theta[1]", "theta[2]"])
    chance = fl.Custom(beta, [0.5], bounds=[(0, 1)], names=["chance"])
    unknown_scale = fl.Custom(hierarchy, [0.0], args=(fl.Hyper(0.5, 4, name="scale"),), names=["effect"])
    # Only a built-in model has the derivatives for a skew correction. Two groups have 30 and 60 events in all.
    counts = fl.GLM(
        np.repeat([[0.0], [1.0]], 10, axis=0), np.repeat([3, 6], 10), family="poisson", prior=fl.priors.Normal(100)
    )
    few = fl.GLM([0, 0, 1, 1], [1, 3, 2, 4], family="poisson", prior=fl.priors.Normal(100))
    no_events = fl.GLM(np.ones(10), np.zeros(10), family="binomial", prior=fl.priors.StudentT(5, 2.5), intercept=False)
    line = [0.0, 1, 2, 3, 4, 5], [1.2, 1.9, 3.4, 3.8, 5.3, 5.7]
    return {
        "exact": fl.fit(fl.GLM(*line, family="gaussian", prior=fl.priors.Normal(2)), rng=0),
        "exact_normal": fl.fit(fl.GLM(*line, family=fl.families.Gaussian(0.3), prior=fl.priors.Normal(2)), rng=0),
        "expectation_propagation": fl.fit(few, rng=0),
        "expectation_propagation_with_bends": fl.fit(no_events, rng=0),
        "nested_laplace": nested_with_few_draws(),
        "laplace": fl.fit(chance, method="laplace", rng=0),
        "laplace_of_simplex": simplex_with_few_draws(),
        "checked_laplace": fl.fit(pair, rng=0),
        "importance": fl.fit(chance, rng=0),
        "mcmc": fl.fit(chance, method="mcmc", rng=0),
        "mcmc_with_evidence": fl.fit(chance, method="mcmc", rng=0),
        "importance_with_hyper": fl.fit(unknown_scale, rng=0),
        "skew_laplace": fl.fit(counts, rng=0),
        "skew_laplace_as_cubes": fl.fit(counts, rng=0),
    }


def answers(post):
    """`words` must be equal, and `numbers` equal to rounding."""
    words = {"names": post.names, "method": post.method, "check": post.check, "notes": str(post).splitlines()[-2:]}
    numbers = {"mean": post.mean, "sd": post.sd, "cov": post.cov, "interval": post.interval(0.9)}
    numbers |= {"mode": post.mode, "log_evidence": post.log_evidence}
    if post.laplace:
        for name in ("mode", "cov", "precision", "effective_dimension", "log_evidence"):
            numbers[f"laplace.{name}"] = getattr(post.laplace, name)
    if post.draws:
        for name in ("rhat", "ess_bulk", "mcse_mean", "step_size", "divergences", "evaluations"):
            numbers[f"draws.{name}"] = getattr(post.draws, name)
    known = {name: np.asarray(value).tolist() for name, value in numbers.items() if value is not None}
    return {"words": words, "numbers": known}


if __name__ == "__main__":
    for name, post in fits().items():
        path = Path(__file__).with_name(f"v{FORMAT_VERSION}_{name}.fastlap")
        assert name.startswith(post.method), (name, post.method)
        if path.exists():
            continue
        if name.endswith("as_cubes"):  # the form of a wide model, in a small file
            with mock.patch("fastlap.engine.results.saved_third.MAX_TENSOR_DIM", 0):
                post.save(path)
        else:
            post.save(path)
        path.with_suffix(".json").write_text(json.dumps(answers(post), indent=1) + "\n")
