"""Binary responses as levels, proportions and pairs of counts, judged against the same outcomes as numbers."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlap as fl

rng = np.random.default_rng(0)
x = rng.normal(size=60)
cured = rng.logistic(size=60) < x
text = np.where(cured, "Yes", "no")
trials = rng.integers(2, 30, 60)
successes = rng.binomial(trials, 1 / (1 + np.exp(-x)))


def logistic(X, y, **options):
    return fl.glm(X, y, family="binomial", method="laplace", **options)


@pytest.mark.parametrize(
    ("y", "event"),
    [
        (text, "Yes"),
        (text.tolist(), "Yes"),
        (pd.Series(text), "Yes"),
        (pd.Series(text, dtype="string"), "Yes"),
        (pd.Categorical(text, ["Yes", "no"]), "no"),
        (pd.Series(pd.Categorical(text, ["maybe", "no", "Yes"])), "Yes"),
        (pl.Series(text), "Yes"),
        (pl.Series(text, dtype=pl.Enum(["Yes", "no"])), "no"),
        (pa.array(text), "Yes"),
        (cured, True),
        (pd.Series(cured, dtype="boolean"), True),
        (pd.Categorical(1 * cured, [1, 0]), 1),
        (pd.Categorical(1 + cured), 2),
    ],
)
def test_the_second_level_is_the_event_and_the_printout_names_it(y, event, tmp_path):
    expected = logistic(x, 1.0 * (cured != (event == "no")))
    for fit in (logistic(x, y), logistic("y ~ x", {"x": x, "y": y})):
        assert_allclose(fit.mean, expected.mean, rtol=1e-12)
        fit.save(tmp_path / "fit")
        assert f"Event: y is {event!r}, against" in str(fl.load(tmp_path / "fit"))


@pytest.mark.parametrize("response", ["C(y, levels=['Yes', 'no'])", "y == 'no'", "C(k)"])
def test_a_formula_can_choose_the_event(response):
    fit = logistic(f"{response} ~ x", {"x": x, "y": text, "k": 2 - cured})
    assert_allclose(fit.mean, logistic(x, ~cured).mean, rtol=1e-12)


@pytest.mark.parametrize("null", [None, np.nan, pd.NA])
def test_only_the_rows_that_are_fitted_have_a_say_in_the_levels(null):
    y, gapped = [null, "unsure", *text[2:]], np.r_[x[0], np.nan, x[2:]]
    for args in [(gapped, y), ("y ~ x", {"x": gapped, "y": y})]:
        assert_allclose(logistic(*args, missing="drop").mean, logistic(x[2:], cured[2:]).mean, rtol=1e-12)
    with pytest.raises(ValueError, match="missing='drop'"):
        logistic(x, [null, *text[1:]])


@pytest.mark.parametrize("y", [np.resize(["a", "b", "c"], 60), np.resize(["a"], 60)])
def test_any_other_number_of_levels_is_refused(y):
    for args in [(x, y), ("y ~ x", {"x": x, "y": y})]:
        with pytest.raises(ValueError, match=f"two levels, but y has {len(set(y))}"):
            logistic(*args)


def test_proportions_and_pairs_of_counts_are_successes_out_of_trials():
    frame = {"x": x, "s": successes, "n": trials}
    expected = logistic(x, successes, trials=trials)
    as_proportions = [
        logistic(x, successes / trials, trials=trials),
        logistic(x, np.float32(successes / trials), trials=trials),
        logistic("s / n ~ x", frame, trials="n"),
    ]
    for fit in [
        *as_proportions,
        logistic("cbind(s, n - s) ~ .", frame),
        logistic("cbind(a = s, b = n - s) ~ x", frame),
    ]:
        assert_array_equal(fit.model.response.y, successes)
        assert_allclose(fit.log_likelihood(fit.mean), expected.log_likelihood(expected.mean))
        assert ("read as proportions" in str(fit)) == (fit in as_proportions)


def test_zeros_and_ones_are_counts_unless_they_are_written_as_a_ratio():
    counts = logistic(x, 1.0 * cured, trials=trials)
    assert_array_equal(counts.model.response.y, cured)
    assert "read as counts of successes, not as proportions" in str(counts)
    ratio = logistic("I(s / n) ~ x", {"x": x, "s": cured * trials, "n": trials}, trials="n")
    assert_array_equal(ratio.model.response.y, cured * trials)


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((x, successes / trials), {}, "proportions, need .* trials="),
        ((x, successes / trials), {"weights": trials}, "trials=, not as weights="),
        ((x, np.round(successes / trials, 2)), {"trials": trials}, "If the proportions were rounded"),
        (("cbind(s, -s) ~ x", {"x": x, "s": trials}), {}, "The second column of cbind.* not a count"),
        (("cbind(s, s) ~ x", {"x": x, "s": trials}), {"trials": 90}, "and no trials="),
    ],
)
def test_a_refusal_names_its_cause(args, options, message):
    with pytest.raises(ValueError, match=message):
        logistic(*args, **options)
