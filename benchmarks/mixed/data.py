"""The data of the speed benchmark: those of lme4's examples, which R exports, and simulated designs."""

import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

FOLDER = Path("build/mixed")
SCRIPT = Path(__file__).with_name("peers.R")


class Case(NamedTuple):
    """`groups` are the columns of labels, and `truth` is the linear predictor of a simulation."""

    formula: str
    frame: pd.DataFrame
    family: str
    groups: tuple = ()
    truth: np.ndarray | None = None


def from_lme4(name):
    FOLDER.mkdir(parents=True, exist_ok=True)
    subprocess.run(["Rscript", SCRIPT, "export", FOLDER / f"{name}.csv", name], check=True)
    return pd.read_csv(FOLDER / f"{name}.csv")


def respond(rng, eta, family):
    if family == "binomial":
        return 1 * (rng.logistic(size=len(eta)) < eta)
    return rng.poisson(np.exp(eta)) if family == "poisson" else eta + rng.normal(size=len(eta))


def grouped(n, levels, family, terms="(1 | g)", seed=0):
    """h is crossed with g, and `outer` holds ten levels of g."""
    rng = np.random.default_rng(seed)
    g, h, (a, b, c) = rng.integers(levels, size=n), rng.integers(40, size=n), rng.normal(size=(3, n))
    eta = 0.3 * a - 0.2 * b - 0.3 + 0.8 * rng.normal(size=levels)[g]
    eta += 0.4 * a * rng.normal(size=levels)[g] * ("a |" in terms) + 0.5 * rng.normal(size=40)[h] * ("h" in terms)
    eta += 0.5 * rng.normal(size=levels)[g // 10] * ("outer" in terms)
    frame = pd.DataFrame({"y": respond(rng, eta, family), "a": a, "b": b, "c": c, "g": g, "h": h, "outer": g // 10})
    return Case(f"y ~ a + b + c + {terms}", frame, family, tuple(name for name in ("g", "h", "outer") if name in terms))


def four_smooths(n, family, seed=0):
    """Gu and Wahba's (1991) test functions, of which the last is zero."""
    rng = np.random.default_rng(seed)
    a, b, c, d = rng.random((4, n))
    bumps = 0.2 * c**11 * (10 * (1 - c)) ** 6 + 10 * (10 * c) ** 3 * (1 - c) ** 10
    eta = (2 * np.sin(np.pi * a) + np.exp(2 * b) + bumps - 7.5) / 2
    frame = pd.DataFrame({"y": respond(rng, eta, family), "a": a, "b": b, "c": c, "d": d})
    return Case("y ~ s(a) + s(b) + s(c) + s(d)", frame, family, truth=eta)


def _real(name, formula, family, *groups, **columns):
    return lambda: Case(formula, from_lme4(name).assign(**columns), family, groups)


MIXED = {
    "sleepstudy": _real("sleepstudy", "Reaction ~ Days + (Days | Subject)", "gaussian", "Subject"),
    "cbpp": _real("cbpp", "cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)", "binomial", "herd"),
    "toenail": _real(
        "toenail",
        "y ~ treatment * time + (1 | patientID)",
        "binomial",
        "patientID",
        y=lambda frame: 1 * (frame.outcome != "none or mild"),
    ),
    "grouseticks": _real(
        "grouseticks", "TICKS ~ factor(YEAR) + cHEIGHT + (1 | BROOD) + (1 | LOCATION)", "poisson", "BROOD", "LOCATION"
    ),
    "VerbAgg": _real(
        "VerbAgg",
        "y ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)",
        "binomial",
        "id",
        "item",
        y=lambda frame: 1 * (frame.r2 == "Y"),
    ),
    "InstEval": _real("InstEval", "y ~ service + (1 | s) + (1 | d) + (1 | dept)", "gaussian", "s", "d", "dept"),
    "binary, 20,000 rows in 2000 groups": lambda: grouped(20_000, 2000, "binomial"),
    "counts, 5000 rows, slopes in 100 groups": lambda: grouped(5000, 100, "poisson", "(a | g)"),
    "normal, 50,000 rows, nested": lambda: grouped(50_000, 5000, "gaussian", "(1 | g) + (1 | outer)"),
    "binary, 6000 rows, crossed, slopes": lambda: grouped(6000, 150, "binomial", "(a | g) + (1 | h)"),
}
ADDITIVE = {
    f"{family}, {n:,} rows": lambda n=n, family=family, seed=0: four_smooths(n, family, seed)
    for family in ("gaussian", "binomial")
    for n in (2000, 200_000)
}
