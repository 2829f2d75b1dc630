"""The functions of scipy.special, against SciPy and against differences."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from fastlap._core.tape.log_sum_exp import LogSumExp
from fastlap.custom.recording.record import NotRecordable
from fastlap.custom.recording.rules.special import UFUNCS
from fastlap.custom.recording.traced import RULES
from support.entries import assert_same_entries, grid, quietly, skip_where_scipy_has_changed
from support.recording import assert_replays, recorded

inf, nan = np.inf, np.nan
EDGES = [-3, -2.5, -1, -0.3, 0, 0.3, 0.5, 1, 2, 3.7, 25, nan]
NAMES = [name for name in UFUNCS if hasattr(special, name)]
SLOPES = np.linspace(0, 1, 11)


@pytest.mark.parametrize("name", NAMES)
def test_a_ufunc_has_scipys_meaning_at_the_edges(name):
    skip_where_scipy_has_changed(name, ["gamma", "gammasgn", "chdtrc"])
    function = getattr(special, name)
    arguments = grid(*[EDGES] * function.nin)
    if name in ("betaln", "iv"):  # at some of their poles SciPy gives an infinity or a limit, and the record NaN
        a, b = arguments
        poles = (a <= 0) & (a % 1 == 0) | (b <= 0) & (b % 1 == 0)
        arguments = [a[~poles], b[~poles]]
    assert_same_entries(function, arguments, constant=[0] if name == "jv" else [])


@pytest.mark.parametrize("name", NAMES)
def test_a_ufunc_has_exact_gradients(name):
    start = [0.45, 0.365, 0.6][: getattr(special, name).nin]

    def function(v):
        ufunc, positions = getattr(special, name), range(name == "jv", len(start))
        first = [start[0]] * (name == "jv")
        terms = [ufunc(*first, *[v[k] for k in positions])]
        terms.append(np.sum(SLOPES * ufunc(*first, *[v[k] + 0.3 * SLOPES for k in positions])))
        for k in positions:
            terms.append(
                ufunc(
                    *[v[k] + 0.2 * SLOPES[:3, None] if j == k else x + 0.3 * SLOPES for j, x in enumerate(start)]
                ).sum()
            )
        return np.array(terms)

    assert_replays(function, start)


MATRIX = np.random.default_rng(0).normal(size=(11, 3))
LONG = np.random.default_rng(0).normal(size=(2100, 1))
BANNED = np.where(MATRIX > 0.8, -inf, MATRIX)
CASES = {
    special.polygamma: [lambda v: special.polygamma([[0], [1], [4]], v), lambda v: special.polygamma(2, v[0] - 3)],
    special.factorial: [lambda v: special.factorial(v - 1)],
    special.comb: [lambda v: special.comb(v[2], [0, 2, 5]), lambda v: special.comb(v[2], v[0], repetition=True)],
    special.multigammaln: [lambda v: special.multigammaln(v + 2, 3)],
    special.softmax: [lambda v: special.softmax(v), lambda v: special.softmax(BANNED + v, axis=1)],
    special.log_softmax: [lambda v: special.log_softmax(MATRIX * v, 0), lambda v: special.log_softmax(MATRIX * v)],
    special.logsumexp: [
        lambda v: special.logsumexp(v[0]) + special.logsumexp([v[0], 2, v[1]]),
        lambda v: special.logsumexp(MATRIX * v * 500) / 500,
        lambda v: special.logsumexp(MATRIX * v, axis=0),
        lambda v: special.logsumexp(BANNED + v, -1, keepdims=True),
        lambda v: special.logsumexp(MATRIX[:, :1] * v[0], axis=1),
        lambda v: special.logsumexp(MATRIX[:, :, None] * v, axis=(0, 2)),
        lambda v: special.logsumexp(LONG * v, axis=1).sum(),
        lambda v: special.logsumexp(LONG[:300] * v, axis=1),
        lambda v: special.logsumexp(MATRIX * v, axis=1, b=[0.2, 0.5, 0.3]),
        lambda v: special.logsumexp(MATRIX, axis=1, b=v),
        lambda v: special.logsumexp(v + np.array([0, 900, 0]), b=[1, 0, 2]),
        lambda v: np.array(special.logsumexp(MATRIX * v, 1, b=[1, -1, 0.5], return_sign=True)),
        lambda v: np.array(special.logsumexp(MATRIX * v, 1, keepdims=True, return_sign=True)),
        lambda v: np.exp(special.logsumexp(np.where(MATRIX[:, :1] > 0, -inf, MATRIX) + v, axis=1)),
        lambda v: np.where(MATRIX[:, 0] > 0, special.logsumexp(np.log(MATRIX[:, :1]) + v, axis=1), 0),
    ],
}
if hasattr(special, "softplus"):
    CASES[special.softplus] = [lambda v: special.softplus(MATRIX * v)]


@pytest.mark.parametrize("function", [function for cases in CASES.values() for function in cases])
def test_the_other_functions(function):
    assert_replays(function, [0.4, 1.2, 3.3])


def test_every_function_has_its_cases():
    registered = [name for name in special.__all__ if getattr(special, name) in RULES]
    covered = [*CASES, special.zeta, *[getattr(special, name) for name in NAMES], *vars(np).values()]
    assert {id(getattr(special, name)) for name in registered} <= set(map(id, covered))


def test_logsumexp_takes_infinities_and_nan(simd_path):
    terms = np.array(grid(*[[-inf, -800, 0.3, 800, inf, nan]] * 3))
    found = LogSumExp(*terms.shape)(terms.ravel())
    assert_allclose(found, quietly(np.logaddexp.reduce, terms))


@pytest.mark.parametrize(
    ("function", "point", "error"),
    [
        (lambda v: math.lgamma(v[0]), -2, ValueError),
        (lambda v: math.gamma(v[0]), 0, ValueError),
        (lambda v: math.gamma(v[0]), 200, OverflowError),
        (lambda v: special.multigammaln(v[0], 3), 0.9, ValueError),
    ],
)
def test_a_record_raises_where_the_library_does(function, point, error):
    target = recorded(function, [2.5]).target()
    with pytest.raises(error):
        target(np.array([point], dtype=float), 0)


def test_an_order_that_varies_is_refused_by_name():
    with pytest.raises(NotRecordable, match=r"the order of scipy\.special\.jv"):
        recorded(lambda v: special.jv(v[0], 1.0), [0.5])


def test_zeta():
    assert_replays(
        lambda v: [special.zeta(v[0]), special.zeta(v[0] / 5), *special.zeta(v[0], v[1] + np.arange(6))], [2.5, 0.7]
    )
    points = np.array([(s, q) for s in [0.5, 1.001, 2, 7.5, 30, 90] for q in [0.01, 1, 15, 60, 900]])
    values = recorded(lambda v: special.zeta(v[0], v[1]), [2, 1]).target().values(points)
    assert_allclose(values, special.zeta(*points.T), rtol=1e-12)
