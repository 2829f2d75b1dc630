"""Writes the files of this folder for the current format version, each with the answers that it gives today.

Run `PYTHONPATH=tests python tests/regression/saved/write.py` when the format gains a version.
Files that exist are never replaced.
"""

import json
from pathlib import Path

import numpy as np

import fastlap as fl
from fastlap._util.archive import FORMAT_VERSION
from support.regressions import EVERY_TERM, fit_formula, frame, lasting_answers


def with_few_draws(fit):
    """So that a mixed model's file is small."""
    joint = fit._joint
    fit._data.joint = type(joint)(joint.named[:40], joint.parameters[:40], joint.effects[:, :40].copy(), joint.starts)
    return fit


def fits():
    data = frame(300)
    X = data[["x", "z"]].to_numpy()
    counts = (data.y * data.x).round()
    yield "arrays", fl.glm(X, counts, family="poisson", offset=data.k.to_numpy() / 9, rng=0)
    options = {"family": fl.families.Robit(4), "offset": "z", "trials": "k", "method": "laplace", "rng": 0}
    yield "frame", fl.glm(data[["x", 7, "z", "k"]], data.y.clip(upper=data.k), **options)
    yield "dispersion", fl.glm(X, counts, family="negative_binomial", method="laplace", rng=0)
    amounts, quick = data.x * np.exp(data.z + data.y / 5), {"offset": 0.25, "method": "laplace", "rng": 0}
    yield "gamma", fl.glm(X, amounts, family="gamma", link="inverse", **quick)
    yield "beta", fl.glm(X, amounts / (3 + amounts), family="beta", link="cloglog", **quick)
    yield "lognormal", fl.glm(X, amounts, family=fl.families.Lognormal(0.5), **quick)
    yield "weibull", fl.glm(X, amounts.clip(upper=9), family="weibull", censored=amounts > 9, offset=0.25, rng=0)
    yield "formula", fit_formula(EVERY_TERM, data)
    quick = {"method": "laplace", "rng": 0}
    yield "ordinal", fl.glm("o ~ x + g", data, family="ordinal", **quick)
    yield "student_t", fl.glm("y ~ x + z", data, family="student_t", **quick)
    yield "zero_inflated_poisson", fl.glm("y ~ x + z", data, family="zero_inflated_poisson", **quick)
    family = fl.families.ZeroInflatedNegativeBinomial(zero_probability=0.2)
    yield "zero_inflated_negative_binomial", fl.glm("y ~ x + z", data, family=family, **quick)
    terms = "ns(x, 3) + ifelse(is.na(z), 0, z) + factor(k) + offset(log(x)) + offset(z / 9)"
    yield "as_in_r", fl.glm(f"Surv(y + 1, k > 1) ~ {terms}", data, family="weibull", **quick)
    yield "treatment", fl.glm("y ~ C(g, Treatment('b')) / x", data, family="poisson", **quick)
    yield "lag", fit_formula(["np.nan_to_num(lag(x, 2))"], data)
    terms = "x + (x | k) + (1 | g:o) + (1 | date_) + s(z, k=5, by=g) + s(x, period=1)"
    yield "mixed", with_few_draws(fl.glm(f"y ~ {terms}", data, family="poisson", **quick))
    yield "surface", with_few_draws(fl.glm("y ~ s(x, z, k=4)", data, **quick))


if __name__ == "__main__":
    for name, fit in fits():
        path = Path(__file__).with_name(f"{name}_v{FORMAT_VERSION}.fastlap")
        if not path.exists():
            fit.save(path)
            path.with_suffix(".json").write_text(json.dumps(lasting_answers(name, fit)) + "\n")
