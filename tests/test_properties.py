"""Properties over generated input."""

import collections
import contextlib

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from numpy.testing import assert_allclose, assert_array_equal

import fastlap as fl
from fastlap._util import checks
from support.examples import examples

generators = st.integers(0, 2**32).map(np.random.default_rng)
scales = st.floats(-9, 9).map(lambda power: 10**power)
shifts = st.sampled_from([0, 1, -1e3, 1e6])
LAWS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(size=n),
    "two modes": lambda rng, n: rng.normal(size=n) + 5 * rng.integers(0, 2, n),
    "heavy": lambda rng, n: rng.standard_t(2, n),
    "rounded": lambda rng, n: np.round(rng.normal(0, 3, 10 * n)),
    "piled": lambda rng, n: rng.poisson(4, 10 * n) * (rng.random(10 * n) < 0.7) * 1.0,
}
samples = st.builds(
    lambda law, rng, n: LAWS[law](rng, n), st.sampled_from(list(LAWS)), generators, st.integers(20, 400)
)
FAMILIES = ["gaussian", "binomial", "probit", "poisson", "negative_binomial"]


def curve(x, **options):
    return fl.density(x, method="laplace", rng=0, **options)


def assert_same_curve(log_density, fit, grid):
    """Searches stop within a small share of a posterior sd, and rounding can move where they do."""
    low, high = np.log(fit.band(grid))
    assert np.all(np.abs(log_density - fit.logpdf(grid)) < 0.02 * (high - low) / 4)


@examples(12)
@given(samples, scales, shifts)
def test_a_density_moves_with_the_units(x, a, b):
    grid = np.quantile(x, [0.1, 0.3, 0.5, 0.7, 0.9])
    assert_same_curve(curve(a * (x + b)).logpdf(a * (grid + b)) + np.log(a), curve(x), grid)


@examples(12)
@given(samples, generators)
def test_a_density_takes_shuffled_repeats_for_weights(x, rng):
    counts, grid = rng.integers(0, 4, len(x)), np.quantile(x, [0.1, 0.3, 0.5, 0.7, 0.9])
    assert_same_curve(curve(rng.permutation(x.repeat(counts))).logpdf(grid), curve(x, weights=counts), grid)


@st.composite
def regressions(draw):
    rng, n, p, family = (
        draw(s) for s in (generators, st.integers(30, 600), st.integers(1, 4), st.sampled_from(FAMILIES))
    )
    X = rng.normal(size=(n, p))
    eta = X[:, 0] / 2 + rng.normal(size=n)
    y = eta if family == "gaussian" else eta > 0 if family in ("binomial", "probit") else rng.poisson(np.exp(eta))
    return X, y, family


@examples(40)
@given(regressions(), scales, shifts, generators)
def test_a_glm_ignores_units_order_and_how_rows_are_repeated(data, a, b, rng):
    X, y, family = data
    counts = rng.integers(0, 4, len(y))
    rows = rng.permutation(np.arange(len(y)).repeat(counts))
    plain = fl.laplace(fl.GLM(X, y, family=family, weights=counts))
    other = fl.laplace(fl.GLM(a * (X[rows] + b), y[rows], family=family))
    slopes = slice(1, 1 + X.shape[1])
    assert np.all(np.abs(a * other.mode[slopes] - plain.mode[slopes]) < 1e-5 * plain.sd[slopes])
    assert_allclose(a * other.sd[slopes], plain.sd[slopes], rtol=1e-5)
    assert_allclose(other.log_evidence, plain.log_evidence, atol=1e-5)


@examples(10)
@given(regressions(), scales, generators)
def test_so_does_a_checked_fit_within_its_promise(data, a, rng):
    X, y, family = data
    counts = rng.integers(0, 4, len(y))
    rows = rng.permutation(np.arange(len(y)).repeat(counts))
    plain, other = (
        fl.glm(X, y, family=family, weights=counts, rng=0),
        fl.glm(a * X[rows], y[rows], family=family, rng=1),
    )
    # Each is promised within 0.1 sd of the truth, and within 0.2 sd for the ends of an interval.
    assert abs(a * other.mean[1] - plain.mean[1]) < 0.2 * plain.sd[1]
    assert np.all(np.abs(a * other.interval()[1] - plain.interval()[1]) < 0.4 * plain.sd[1])


SCALES = [5e-324, 1e-300, 1e-160, 1e-99, 1e18, 1e99, 1e154, 1e289, 1e300]
AWKWARD = [0, -0.0, 1, -1, 2, 0.5, *SCALES, -1.7e308, 1.7e308, np.inf, np.nan]
LAYOUTS = [
    lambda a: a,
    lambda a: np.array(a, order="F"),
    lambda a: np.flip(np.flip(a).copy()) if a.ndim else a,
    lambda a: np.stack([a, a], axis=-1)[..., 0],
    lambda a: np.broadcast_to(a[:1], a.shape) if a.ndim else a,
    lambda a: a if a.dtype == object else np.frombuffer(b"0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
]
REAL = ["f8", "f8", "f8", ">f8", "f4", "f2", "g", "i1", "i8", ">i4", "u8", "?", "O"]


@st.composite
def arrays(draw, *shape):
    """Mostly of this shape and of plain values, so that most examples get past the first check."""
    if draw(st.integers(0, 11)) == 11:
        any_shape = npst.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)
        return draw(npst.arrays(npst.scalar_dtypes() | npst.unicode_string_dtypes(), any_shape))
    rng = draw(generators)
    values = np.array(
        [rng.normal(size=shape), rng.integers(0, 2, shape), rng.poisson(3, shape)][draw(st.integers(0, 2))]
    )
    with np.errstate(all="ignore"):
        values = np.array(values * draw(st.sampled_from(12 * [1.0] + SCALES)))
        for value in draw(st.just([]) | st.lists(st.sampled_from(AWKWARD), max_size=2)):
            values.flat[rng.integers(values.size)] = value
        values = values.astype(draw(st.sampled_from(REAL)))
    return draw(st.sampled_from(LAYOUTS))(values)


OUTCOMES = collections.Counter()


@contextlib.contextmanager
def answer_or_refusal():
    """Any other exception fails the test, as do a warning and an error that NumPy or SciPy raised for us."""
    try:
        yield
    except (ValueError, TypeError, fl.InferenceError) as error:
        ours = type(error).__module__.split(".")[0] in ("builtins", "fastlap")
        assert ours and str(error).endswith((".", "?")), repr(error)  # noqa: PT017, PT018
        OUTCOMES["refused"] += 1
    else:
        OUTCOMES["answered"] += 1


def answers_at_least(share):
    """Fail a property that holds only because its inputs are refused.

    Each share is about two thirds of what is answered, since another release of Hypothesis draws other examples.
    """

    def decorate(check_examples):
        def test():
            OUTCOMES.clear()
            check_examples()
            assert 0 < share * OUTCOMES.total() <= OUTCOMES["answered"]

        return test

    return decorate


def assert_no_nan(*values):
    assert not any(np.isnan(value).any() for value in values)


@answers_at_least(0.2)
@examples(80)
@given(st.integers(2, 30).flatmap(lambda n: st.tuples(arrays(n), st.none() | arrays(n))))
def test_a_density_of_any_array(data):
    with answer_or_refusal():
        fit = curve(data[0], weights=data[1])
        x = fit.ppf([0.1, 0.5, 0.9])
        assert_no_nan(fit.mean, fit.sd, x, fit.logpdf(x), fit.cdf(x), fit.band(x))


@answers_at_least(0.1)
@examples(200)
@given(st.data(), st.sampled_from(FAMILIES), st.integers(1, 12), st.sampled_from([None, "offset", "weights", "trials"]))
def test_a_glm_of_any_arrays(data, family, n, extra):
    X, y, options = data.draw(arrays(n, 2)), data.draw(arrays(n)), {extra: data.draw(arrays(n))} if extra else {}
    with answer_or_refusal():
        fit = fl.glm(X, y, family=family, method="laplace", **options)
        assert_no_nan(fit.mean, fit.sd, fit.interval(), fit.log_evidence)


Z = np.random.default_rng(0).normal(size=(400, 2))
FITS = [
    fl.glm(Z[:n], Z[:n, 0] + Z[-n:, 1] > 0, family=family, rng=0, method=method)
    for family, n, method in [
        ("binomial", 400, "auto"),
        ("binomial", 20, "auto"),
        ("poisson", 400, "laplace"),
        ("poisson", 20, "mcmc"),
        ("probit", 400, "laplace"),
        ("gaussian", 400, "laplace"),
    ]
]
CURVES = [curve(Z[:, 0]), curve(np.exp(3 * Z[:, 0]), bounds=(0, None)), curve(Z[:, 0], period=2), curve(Z[:100])]


@answers_at_least(0.5)
@examples(80)
@given(st.integers(0, len(FITS) - 1), arrays(3, 2))
def test_predictions_at_any_array(which, X):
    with answer_or_refusal():
        assert_no_nan(*FITS[which].predict(X, level=0.9))


@answers_at_least(0.5)
@examples(80)
@given(st.integers(0, len(CURVES) - 1), arrays(3, 2))
def test_a_curve_is_nan_only_where_its_argument_is(which, x):
    fit, joint = CURVES[which], which == len(CURVES) - 1
    with answer_or_refusal():
        found = [fit.pdf(x), *fit.band(x), *([] if joint else [fit.cdf(x)])]
        missing = np.isnan(checks.floats("x", x))
        for values in found:
            assert_array_equal(np.isnan(values), missing.any(axis=-1) if joint else missing)
            assert not np.any(values < 0)


def location(v, y):
    return -np.sum((y - v[0]) ** 2) / 2 - v @ v / 2


class Uncompiled:
    """Each dtype would cost a compilation."""

    __call__ = staticmethod(location)


@answers_at_least(0.5)
@examples(60)
@given(arrays(2), arrays(5))
def test_a_custom_model_of_any_arrays(x0, y):
    with answer_or_refusal():
        y = checks.numbers_in("y", y)
        logp = location if y.ndim == 1 and y.dtype == np.float64 else Uncompiled()
        lap = fl.laplace(fl.Custom(logp, x0, args=(y,)))
        assert_no_nan(lap.mode, lap.cov, lap.log_evidence)


@answers_at_least(0.4)
@examples(100)
@given(st.data(), st.integers(1, 20), st.integers(1, 9))
def test_kernels_on_any_arrays(data, n, p):
    psi, v, w = data.draw(arrays(n, p)), data.draw(arrays(p)), data.draw(arrays(n))
    with answer_or_refusal():
        assert_no_nan(fl.kernels.weighted_gram(psi, w))
    with answer_or_refusal():
        assert_no_nan(*fl.kernels.LogPartition(fl.bases.Cosine(p, (0, 1)))(v))
    for weights in (None, w):
        with answer_or_refusal():
            assert_no_nan(*fl.kernels.log_partition(psi, v, weights))
