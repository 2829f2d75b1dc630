"""Each posterior as a Stan program, whose parameters are in the order of the NumPy function's vector."""

import re
from pathlib import Path

import numpy as np
import stanli

from benchmarks.own_models import models

# The data of each program, from its NumPy module. Stan counts from 1.
DATA = {
    "robust_regression": lambda m: {"N": len(m.y), "X": m.X, "y": m.y},
    "line_fit": lambda m: {"N": len(m.y), "x": m.x, "y": m.y, "yerr": m.yerr},
    "logistic": lambda m: {"N": len(m.y), "X": m.X, "y": m.y},
    "negative_binomial": lambda m: {
        "N": len(m.claims),
        "X": m.claims[["age", "urban"]].to_numpy(),
        "region": m.claims["region"] + 1,
        "log_exposure": np.log(m.claims["exposure"]),
        "count": m.claims["count"],
    },
    "dose_response": lambda m: {"N": len(m.dose), **m.assay},
    "weibull_survival": lambda m: {
        "N_died": m.study.event.sum(),
        "N_censored": (~m.study.event).sum(),
        "X_died": m.study.X[m.study.event],
        "X_censored": m.study.X[~m.study.event],
        "time_died": m.study.time[m.study.event],
        "time_censored": m.study.time[~m.study.event],
    },
    "ordinal": lambda m: {"N": len(m.X), "X": m.X, "rating": m.rating + 1},
    "mixture": lambda m: {"N": len(m.y), "y": m.y},
    "garch": lambda m: {"T": len(m.returns), "r": m.returns, "first_variance": np.var(m.returns)},
    "hidden_markov": lambda m: {"T": len(m.counts), "counts": m.counts},
    "gaussian_process": lambda m: {"N": len(m.y), "x": m.x, "y": m.y},
    "epidemic": lambda m: {"T": len(m.cases), "days": m.days[1:], "cases": m.cases, "population": m.POPULATION},
    "hierarchy": lambda m: {"N": len(m.X), "X": m.X, "school": m.school + 1, "passed": m.pupils["passed"]},
    "spatial": lambda m: {
        "N": len(m.cases),
        "nonzeros": m.Q.nnz,
        "entries": m.Q.data,
        "columns": m.Q.indices + 1,
        "row_starts": m.Q.indptr + 1,
        "log_expected": np.log(m.expected),
        "deprivation": m.deprivation,
        "cases": m.cases,
    },
    "schools": lambda m: {"y": m.y, "errors": m.errors},
    "counties": lambda m: {"N": len(m.y), "county": m.county + 1, "upstairs": m.upstairs, "y": m.y},
    "plates": lambda m: {"X": m.X, "sown": m.sown, "sprouted": m.sprouted},
    "growth": lambda m: {"N": len(m.y), "child": m.child + 1, "age": m.age, "y": m.y},
    "item_response": lambda m: {"right": m.right},
    "volatility": lambda m: {"returns": m.returns},
}


def program(name, form=""):
    """The arguments of `stanli.Model`. The `form` "_non_centred" has the effects as transformed parameters."""
    code = (Path(__file__).parent / f"{name}{form}.stan").read_text()
    return {"stan_code": code, "data": DATA[name](models.load(name)), "fast_math": True}


def on_users_scale(name):
    """The model with its bounds struck out. It has no Jacobian, so within the bounds it is the NumPy function."""
    arguments = program(name)
    arguments["stan_code"] = re.sub(r"<lower=[^>]*>", "", arguments["stan_code"])
    return stanli.Model(**arguments)


def unconstrained(model, point):
    """A vector of the NumPy function's, on the scale of stanli's sampler."""
    values = {}
    for label, value in zip(model.constrained_names[: len(point)], point, strict=True):
        variable, is_element, _ = label.partition("[")
        values[variable] = [*values.get(variable, []), value] if is_element else value
    return model.unconstrain(values)
