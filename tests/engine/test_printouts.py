"""A printout describes the prior in words and ends with one plain line. The diagnostics are an attribute."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastlap as fl
from fastlap.priors import Flat, Gamma, Normal, Roughness, Sobolev, StudentT, Truncation

DATA = Path(__file__).parents[2] / "examples" / "data"
JARGON = re.compile(r"Pareto|fourth-order|R-hat|effective draws|Rao|passed over|\b[Cc]hecked")
SCALE = fl.Hyper(0.01, 10)


def read(name):
    return pd.read_csv(DATA / f"{name}.csv")


def logistic(**options):
    return fl.GLM("low ~ smoke + lwt", read("birthwt"), family="binomial", **options)


FITS = {
    "regression": (lambda: fl.fit(logistic(), rng=0), "fourth-order size"),
    "chains": (lambda: fl.fit(logistic(), method="mcmc", rng=0), "R-hat"),
    "linear": (lambda: fl.glm("bwt ~ lwt", read("birthwt"), rng=0), "normal given sigma"),
    "mixed": (lambda: fl.glm("Reaction ~ Days + (1 | Subject)", read("sleepstudy"), rng=0), "Pareto k"),
    "density": (lambda: fl.density(read("faithful").eruptions, rng=0), "Pareto k"),
    "joint density": (lambda: fl.density(read("faithful"), rng=0), "Pareto k"),
    "discrete": (lambda: fl.density(read("birthwt").ftv, rng=0), "exact"),
}


@pytest.mark.parametrize("kind", FITS)
def test_the_diagnostics_are_not_printed_and_survive_saving(kind, tmp_path):
    make, measured = FITS[kind]
    fit = make()
    fit.save(tmp_path / "fit")
    loaded = fl.load(tmp_path / "fit")
    assert str(fit).splitlines()[-1] == fit.check
    assert fit.check.startswith("Computed ")
    assert not JARGON.search(str(fit))
    assert measured in fit.diagnostics
    assert (loaded.check, loaded.diagnostics) == (fit.check, fit.diagnostics)


def test_empirical_bayes_keeps_its_diagnostics_apart():
    result = fl.empirical_bayes(logistic(prior=Normal(SCALE)), rng=0)
    assert str(result).splitlines()[-1] == result.check
    assert not JARGON.search(str(result))
    assert "R-hat" in result.diagnostics


def test_a_file_from_before_the_attribute_gives_its_check_for_both():
    loaded = fl.load(Path(__file__).with_name("saved") / "v1_importance.fastlap")
    assert "Pareto k" in loaded.diagnostics
    assert loaded.diagnostics == loaded.check


@pytest.mark.parametrize(
    ("prior", "words"),
    [
        (Flat(), "flat"),
        (Normal(2.5), "normal with mean 0 and sd 2.5"),
        (Normal([1, 2], mean=[3, 4]), "normal with means [3, 4] and sds [1, 2]"),
        (Normal(precision=np.eye(2)), "normal with mean 0 and a given precision matrix"),
        (Normal(precision=SCALE), "normal with mean 0 and precision unknown (0.01 to 10)"),
        (Normal([5, SCALE, SCALE]), "sd unknown (0.01 to 10) for 2 of the coefficients, and given for the rest"),
        (Normal(fl.Hyper(1, 2, Gamma(3, 4))), "(1 to 2; its own prior is gamma with shape 3 and rate 4)"),
        (StudentT(3, 2), "Student's t with 3 degrees of freedom, centre 0 and scale 2"),
        (StudentT(3, scatter=np.eye(2)), "and a given scatter matrix"),
        (Sobolev(2, 10), "variance 10 for the first coefficient, falling as j^-4"),
        (Roughness(2, SCALE), "roughness of order 2, with weight unknown (0.01 to 10)"),
        (Truncation(3), "flat on the first 3 coefficients"),
    ],
)
def test_a_prior_is_described_in_words(prior, words):
    assert words in prior.in_words()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "cubic B-splines with knots placed by the data, on the whole line"),
        ({"bounds": (0, None)}, "from 0 upwards"),
        ({"bounds": (None, 6)}, "up to 6"),
        ({"period": 6}, "over one period from"),
        ({"basis": fl.bases.Cosine(8, (1, 6))}, "8 Cosine functions, from 1 to 6"),
    ],
)
def test_a_basis_is_described_in_words(options, words):
    assert words in str(fl.density(read("faithful").eruptions, method="laplace", rng=0, **options))
