"""What each family says of itself is true. The families are found from the package, so a new one is covered."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlap as fl
from fastlap._util.record import Record
from fastlap.families import Family, Response, as_family, family_from_record
from fastlap.families.base import BY_NAME

DISPERSIONS = [0.3, 2.5, 30.0]  # a lognormal's mean overflows at a sigma of 38
ETA = np.linspace(-12, 12, 193)

each_family = pytest.mark.parametrize("kind", BY_NAME.values(), ids=list(BY_NAME))


def with_dispersion(kind, value):
    """Any other parameters are known."""
    others = {"student_t": {"df": 3}}.get(kind.name, {"zero_probability": 0.3} if "zero" in kind.name else {})
    return kind(**others, **({kind.dispersion_name: value} if kind.dispersion_name else {}))


def instances(kind):
    if kind.has_cuts:
        family = kind().for_response(Response(np.arange(-1.0, 2), np.ones(3), np.ones(3), np.zeros(3)))
        family.other_parameters[0] = family.other_parameters[0]._replace(value=1.5)
        return [family]
    return [with_dispersion(kind, value) for value in (DISPERSIONS if kind.dispersion_name else [None])]


def simulated(family, rng, n=40):
    """Responses from the family itself, over a wide range of linear predictors."""
    trials = np.full(n, 3.0 if family.takes_trials else 1.0)
    y = family.simulate_at(rng, np.linspace(-4, 4, n)[:, None], trials[:, None], np.array([family.dispersion or 1]))[
        :, 0
    ]
    return Response(y.astype(float), trials, np.ones(n), np.zeros(n))


def log_likelihoods(family, response, order=0):
    """Each row's compiled value or derivative, of shape (eta, rows)."""
    eta = np.repeat(ETA[:, None], len(response.y), axis=1)
    parameters = np.tile(family.known_parameters, (len(ETA), 1))
    return family.compile(response).values(eta, np.array(family.columns(response)), parameters, order)


def is_log_concave(family, rng):
    """By second differences of the values, so that it does not rest on the family's own derivatives."""
    values = log_likelihoods(family, simulated(family, rng))
    return bool(np.all(np.diff(values, 2, axis=0) <= 1e-12 * (1 + np.abs(values[1:-1]))))


def test_every_exported_family_has_its_own_name():
    exported = {getattr(fl.families, name) for name in fl.families.__all__} - {Family}
    assert exported == set(BY_NAME.values())
    assert not [(one, other) for one in exported for other in exported if one is not other and issubclass(one, other)]


@each_family
def test_it_is_log_concave_exactly_if_it_says_so(kind, rng):
    assert all(is_log_concave(family, rng) for family in instances(kind)) == kind.log_concave


@each_family
def test_its_link_is_canonical_exactly_if_it_says_so(kind, rng):
    """Only then is the curvature in eta the same for every y."""

    def curvature_ignores_y(family):
        curvatures = log_likelihoods(family, simulated(family, rng), order=2)
        return np.allclose(curvatures, curvatures[:, :1], rtol=1e-9, atol=0)

    assert all(curvature_ignores_y(family) for family in instances(kind)) == kind.canonical_link


@each_family
def test_it_is_least_squares_exactly_if_it_says_so(kind, rng):
    family = instances(kind)[0]
    response, sd = simulated(family, rng), family.dispersion or 1
    squares = -((family.columns(response)[1] - ETA[:, None]) ** 2) / (2 * sd**2) - np.log(sd)
    assert np.allclose(log_likelihoods(family, response), squares) == kind.least_squares


@each_family
def test_its_first_columns_count_its_observations(kind, rng):
    family = instances(kind)[0]
    response = simulated(family, rng)._replace(weights=rng.random(40))
    assert_allclose(sum(family.columns(response)[: kind.counting_columns]), response.weights * response.trials)
    assert (response.y.min() >= 0) == kind.nonnegative


@each_family
def test_its_information_is_never_negative(kind, rng):
    for family in instances(kind):
        response = simulated(family, rng, len(ETA))
        data, parameters = np.array(family.columns(response)), family.known_parameters[None]
        # The linear predictors run against those of the data, so that many rows are outliers.
        assert family.compile_information(response).values(-ETA[None], data, parameters, 2).max() <= 0


@each_family
def test_a_summary_of_the_rows_gives_their_null_fit(kind, rng):
    family = instances(kind)[0]
    response = simulated(family, rng)._replace(weights=rng.random(40), offset=rng.normal(size=40))
    halves = [family.summarise(Response(*(values[half] for values in response))) for half in np.s_[:25, 25:]]
    joined = Response(*map(np.append, *halves))
    assert_allclose(np.hstack(family.null_fit(joined, True)), np.hstack(family.null_fit(response, True)))


def test_a_subclass_with_another_likelihood_inherits_no_claims_about_it(rng):
    class Other(fl.families.Binomial):
        def compile(self, response=None):
            return fl.families.Probit().compile()

    x = rng.normal(size=3000)
    y = x + rng.standard_cauchy(3000) > 0
    subclass, probit = (fl.GLM(x, y, family=one, prior=fl.priors.Flat()) for one in (Other(), fl.families.Probit()))
    assert subclass.logp([0.1, 1]) == probit.logp([0.1, 1])
    assert not subclass.traits.log_concave
    assert not subclass.traits.linear_noise
    assert not subclass.cumulants(np.zeros(2)).function.is_bounded


@pytest.mark.checkout
def test_nothing_else_in_the_package_imports_a_particular_family():
    package = Path(__file__).parents[2] / "fastlap"
    names = "|".join(kind.__name__ for kind in BY_NAME.values())
    imports_one = re.compile(rf"from fastlap\.families[\w.]* import (\([^)]*|.*)\b({names})\b")
    importers = {path.parent for path in package.rglob("*.py") if imports_one.search(path.read_text(encoding="utf-8"))}
    assert importers == {package / "families"}


class TestRecords:
    @staticmethod
    def reloaded(family):
        return family_from_record(Record(json.loads(json.dumps(family.to_record()))))

    @pytest.mark.parametrize("kind", [kind for kind in BY_NAME.values() if not kind.has_cuts])  # which are never known
    def test_a_known_family_comes_back(self, kind):
        for family in instances(kind):
            loaded = self.reloaded(family)
            assert (type(loaded), loaded.dispersion) == (kind, family.dispersion)
            assert_array_equal(loaded.mean(ETA), family.mean(ETA))

    @pytest.mark.parametrize("kind", [kind for kind in BY_NAME.values() if kind.dispersion_name])
    def test_a_hyper_is_read_from_the_draws(self, kind):
        loaded = self.reloaded(with_dispersion(kind, fl.Hyper(0.1, 50)))
        parameters = {one.name: one.value for one in loaded.other_parameters} | {kind.dispersion_name: "in the draws"}
        assert loaded.to_record() == {"name": kind.name, "parameters": parameters}
        dispersions = loaded.dispersions_in(np.column_stack([np.zeros(3), DISPERSIONS]), 1)
        expected = np.column_stack([family.mean(ETA) for family in instances(kind)])
        assert_allclose(loaded.mean_by_draw(np.repeat(ETA[:, None], 3, axis=1), dispersions), expected, rtol=1e-12)

    def test_a_family_from_elsewhere_is_refused_by_name(self):
        class Mine(fl.families.Poisson):
            pass

        with pytest.raises(ValueError, match="The family Mine is not one of"):
            Mine().to_record()
        assert type(as_family("poisson")) is fl.families.Poisson

    @pytest.mark.parametrize(
        ("name", "parameters", "message"),
        [
            ("Family", {}, "name must be one of"),
            ("robit", {}, "parameters.df is missing"),
            ("robit", {"df": "seven"}, "df must be a number"),
            ("gaussian", {"sigma": None}, "sigma must be a number"),
            ("gaussian", {"sigma": -1}, "sigma must be above zero"),
            ("negative_binomial", {"shape": np.inf}, "shape must be finite"),
        ],
    )
    def test_damage(self, name, parameters, message):
        with pytest.raises(ValueError, match=message):
            family_from_record(Record({"name": name, "parameters": parameters}))

    def test_a_robit_cannot_be_fitted_without_its_df(self):
        for family in ("robit", self.reloaded(fl.families.Robit(fl.Hyper(1, 9)))):
            with pytest.raises(ValueError, match=r"needs its df. Pass fl.families.Robit\(df=...\)"):
                fl.GLM([1, 2], [0, 1], family=family)
