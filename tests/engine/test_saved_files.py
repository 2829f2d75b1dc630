"""Files that earlier releases wrote, which every later one must read, and what happens when they are damaged."""

import json
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import fastlap as fl
from support.archives import mutated, read_tree, write_tree

from .saved.write import answers

FOLDER = Path(__file__).with_name("saved")
FILES = sorted(FOLDER.glob("*.fastlap"))
SEEDED = settings(derandomize=True, database=None, deadline=None)
each_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)


def test_there_is_a_file_for_each_method():
    methods = {fl.load(path).method for path in FILES}
    assert methods == {
        "exact",
        "laplace",
        "checked_laplace",
        "nested_laplace",
        "skew_laplace",
        "expectation_propagation",
        "importance",
        "mcmc",
    }


@each_file
def test_a_file_gives_the_answers_that_its_fit_gave(path):
    found, expected = answers(fl.load(path)), json.loads(path.with_suffix(".json").read_text())
    assert found["words"] == expected["words"]
    assert found["numbers"].keys() == expected["numbers"].keys()
    for name, value in expected["numbers"].items():
        assert_allclose(found["numbers"][name], value, rtol=1e-9, atol=1e-12, err_msg=name)


# Under a nearly flat prior, the log of a Poisson rate is the log of a gamma variable.
LOG_RATE = stats.loggamma(30, loc=-np.log(10))


@pytest.mark.parametrize(
    ("name", "column", "law"),
    [
        ("v1_checked_laplace", 0, stats.norm(1, 2)),
        ("v1_checked_laplace", 1, stats.lognorm(0.05, scale=np.exp(0.5))),
        ("v1_importance", 0, stats.beta(3, 9)),
        ("v1_mcmc", 0, stats.beta(3, 9)),
        ("v1_skew_laplace", 0, LOG_RATE),
        ("v1_skew_laplace_as_cubes", 0, LOG_RATE),
    ],
)
def test_a_files_draws_follow_the_exact_posterior(name, column, law):
    """Draws depend on NumPy's generator, so they are held to the promise and not to recorded values."""
    draws = fl.load(FOLDER / f"{name}.fastlap").sample(200_000, rng=0)[:, column]
    assert abs(draws.mean() - law.mean()) < 0.1 * law.std()
    assert draws.std() == pytest.approx(law.std(), rel=0.1)
    assert_allclose(np.quantile(draws, [0.025, 0.975]), law.interval(0.95), atol=0.2 * law.std())
    if law is LOG_RATE:  # -0.18, which so many draws give to 0.006
        assert stats.skew(draws) == pytest.approx(law.stats("s"), abs=0.03)


@each_file
def test_unknown_fields_are_ignored(path, tmp_path):
    tree = read_tree(path)
    for group in (tree, tree["posterior"], tree["posterior"]["answer"]):
        group["added_later"] = {"values": np.arange(3.0)}
    write_tree(tmp_path / "later", tree)
    assert str(fl.load(tmp_path / "later")) == str(fl.load(path))


def load_or_refusal(path):
    """The loaded result, or None after a quick refusal that names the file. The file is then removed."""
    start = time.process_time()
    try:
        result, refusal = fl.load(path), None
    except ValueError as error:
        result, refusal = None, str(error)
    assert time.process_time() - start < 1
    path.unlink()  # overwriting it would wait for the disk each time
    assert refusal is None or refusal.startswith(repr(str(path)))
    return result


def load_bytes(contents, folder):
    (folder / "changed").write_bytes(contents)
    return load_or_refusal(folder / "changed")


@each_file
def test_changed_bytes_are_refused_or_change_nothing(path, tmp_path):
    original, expected, outcomes = path.read_bytes(), answers(fl.load(path)), []
    # The zip's own structure lies near the two ends of the file.
    ends = st.integers(0, 100) | st.integers(len(original) - 700, len(original) - 1)

    @settings(SEEDED, max_examples=300)
    @given(ends | st.integers(0, len(original) - 1), st.binary(max_size=8), st.sampled_from([None, None, 0, 1, 10**9]))
    def check(position, inserted, removed):
        resume = position + (len(inserted) if removed is None else removed)
        result = load_bytes(original[:position] + inserted + original[resume:], tmp_path)
        outcomes.append(result is None)
        if result is not None:
            assert_allclose(result.interval(0.9), expected["numbers"]["interval"], rtol=0)
            assert result.check == expected["words"]["check"]

    check()
    assert sum(outcomes) > 100


def test_every_truncation_and_every_inverted_byte_of_a_file(tmp_path):
    path = FOLDER / "v1_skew_laplace.fastlap"
    original, expected = path.read_bytes(), answers(fl.load(path))
    for position, byte in enumerate(original):
        assert load_bytes(original[:position], tmp_path) is None
        result = load_bytes(original[:position] + bytes([byte ^ 255]) + original[position + 1 :], tmp_path)
        assert result is None or answers(result) == expected


@each_file
def test_changed_fields_are_refused_or_give_a_result_that_works(path, tmp_path):
    outcomes = []

    @settings(SEEDED, max_examples=300)
    @given(mutated(read_tree(path)))
    def check(tree):
        write_tree(tmp_path / "changed", tree)
        result = load_or_refusal(tmp_path / "changed")
        outcomes.append(result is None)
        if result is None:
            return
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # numbers such as 1e308 are valid, and overflow
            dim = len(result.names)
            assert result.interval().shape == (dim, 2)
            assert result.sample(5, rng=0).shape == (5, dim)
            assert result.cov.shape == (dim, dim)
            assert result.check in str(result)
            repr(result.laplace), repr(result.draws), result.named_draws(3, rng=0)
        result.save(tmp_path / "again")

    check()
    assert 10 < sum(outcomes) < len(outcomes) - 10


@pytest.mark.parametrize(
    ("name", "field", "change", "message"),
    [
        ("importance", "answer.weights", lambda weights: 2 * weights, "must sum to one"),
        ("importance", "answer.weights", lambda weights: weights[1:], "must have shape"),
        ("importance", "answer.draws", lambda draws: draws * np.nan, "must hold only finite numbers"),
        ("importance", "answer.form", lambda form: "variational", "must be one of"),
        ("laplace", "laplace.precision.covariance_root", np.negative, "must have a positive diagonal"),
        ("laplace", "laplace.bounds.low", lambda low: low + 5, "must be below high"),
        ("laplace", "answer.seed", lambda seed: "-1", "must be text of at most 39 digits"),
        ("mcmc", "answer.statistics.lp", np.transpose, "must have shape"),
        ("mcmc", "answer.divergences", lambda count: True, "must be a whole number"),
        ("mcmc", "names", lambda names: names * 10_000, "may have 8196 entries"),
    ],
)
def test_a_refusal_names_the_field(name, field, change, message, tmp_path):
    tree = read_tree(FOLDER / f"v1_{name}.fastlap")
    *groups, key = field.split(".")
    fields = tree["posterior"]
    for group in groups:
        fields = fields[group]
    fields[key] = change(fields[key])
    write_tree(tmp_path / "changed", tree)
    with pytest.raises(ValueError, match=rf"is damaged: the field posterior.{field} {message}.* Restore it"):
        fl.load(tmp_path / "changed")
