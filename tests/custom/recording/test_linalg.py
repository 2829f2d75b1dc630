"""Recorded factors, systems and matrix functions, the laws that are built on them, and fastlap's kernels."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg as sl
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose
from scipy import stats

import fastlap as fl
from fastlap import kernels
from fastlap._core.tape.spectral import Definiteness, MatrixExponential
from fastlap._core.tape.triangular import Cholesky
from fastlap._core.targets.foreign import Callback
from fastlap.custom.recording.record import NotRecordable, Record
from fastlap.custom.recording.rules import kernels as kernel_rules
from fastlap.custom.recording.rules import linalg, multivariate
from support.matrices import (
    assert_replays_in_each,
    definite,
    general,
    record_each,
    regular,
    steps_of,
    unused_rules,
)
from support.recording import assert_replays, recorded

# One entry, less than a panel, and several panels with a ragged one, which is also past the size for LAPACK.
SIZES = [1, 3, 19]


def from_eigenvectors(values, vectors):
    """A result that does not depend on their signs."""
    return vectors * np.exp(values)[..., None, :] @ vectors.swapaxes(-1, -2)


def for_size(n):
    K, A, b, B = definite(n), regular(n), general(n), general(n, 4)
    return [
        (lambda K: np.linalg.cholesky(K) + 2 * np.linalg.cholesky(K, upper=True), K),
        (lambda K: sl.cholesky(K) + 2 * sl.cholesky(K.T, lower=True), K),
        (lambda K, b: sl.cho_solve(sl.cho_factor(K), b), K, b),
        (lambda K, B: sl.cho_solve(sl.cho_factor(K, lower=True), B), K, B),
        (lambda K, b: np.linalg.solve(np.linalg.cholesky(K), b) + np.linalg.cholesky(K) @ b, K, b),
        (lambda K, b: sl.solve_triangular(K, b) + 2 * sl.solve_triangular(K, b, lower=True, trans="T"), K, b),
        (lambda K, B: sl.solve_triangular(K, B, lower=True) + 2 * sl.solve_triangular(K.T, B, lower=True), K, B),
        (lambda A, b: np.linalg.solve(A, b) + 2 * np.linalg.solve(A.T, b), A, b),
        (lambda A, B: np.linalg.solve(A, B) + 2 * sl.solve(A, B, transposed=True), A, B),
        (lambda A: np.linalg.inv(A) + 2 * sl.inv(A.T), A),
        (lambda A, b: np.linalg.inv(A) @ b + 2 * b @ np.linalg.inv(A) + 3 * np.linalg.inv(A.T) @ b, A, b),
        (lambda A: np.linalg.slogdet(A).logabsdet + np.linalg.slogdet(A)[0] + 2 * np.linalg.slogdet(-A).sign, A),
        (lambda A: np.linalg.det(A / 9) + sl.det(A.T / 9), A),
        (lambda K: from_eigenvectors(*np.linalg.eigh(K)) + from_eigenvectors(*sl.eigh(K, lower=False)), K),
        (lambda A: sl.expm(A / 4) + 2 * sl.expm(A.T / 40), A),
    ]


K, A, b = definite(5), regular(5), general(5)
STRUCTURES = ["gen", "sym", "her", "pos"]
LINALG = [
    *[case for n in SIZES for case in for_size(n)],
    *[(lambda K, b, s=s: sl.solve(K, b, assume_a=s) + 2 * sl.solve(K, b, True, assume_a=s), K, b) for s in STRUCTURES],
    (lambda K, b: sl.solve_triangular(K, b, unit_diagonal=True), K, b),
    (lambda K, b: np.linalg.solve(np.triu(K), b) + np.linalg.slogdet(np.tril(-K))[1], K, b),
    (lambda b: np.linalg.inv(np.diag(b)) + np.linalg.cholesky(np.diag(b**2)) + np.linalg.solve(np.diag(b), b), b),
    (lambda A, b: sl.lu_solve(sl.lu_factor(A), b) + 2 * sl.lu_solve(sl.lu_factor(A), b, trans=1), A, b),
    (lambda A: np.linalg.det(A), regular(3, 2)),
    (lambda K: np.linalg.eigvalsh(K, "U") + 2 * sl.eigvalsh(K), K),
    (lambda K: np.linalg.cholesky(K) + from_eigenvectors(*np.linalg.eigh(K)), definite(2, 3, 3)),
    (lambda A: np.linalg.inv(A) + sl.expm(A / 4) + np.linalg.slogdet(A)[1][..., None, None], regular(3, 3)),
    (lambda A, B: np.linalg.solve(A, B), regular(2, 1, 3), general(4, 3, 2)),
    (lambda A, B: np.linalg.solve(A, B), regular(3), general(4, 3, 2)),
    (lambda A, b: np.linalg.solve(A, b), regular(4, 3), general(3)),
    (lambda b, c: sl.toeplitz(b) + 2 * sl.toeplitz(b, r=c) + 3 * sl.circulant(b) + 4 * sl.hankel(c), b, b[::-1]),
    (lambda A, K: sl.solve_discrete_lyapunov(A / 20, K) + sl.solve_continuous_lyapunov(-K, A), regular(3), definite(3)),
    (lambda A, b: sl.block_diag(A, b, 2.0) * sl.norm(A), A, b),
]
# These take another route at run time if the matrix is exactly symmetric and positive definite.
SYMMETRIC = [
    (lambda K, B: np.linalg.solve(K, B) + np.linalg.inv(K)[:, :2] + np.linalg.slogdet(K)[1], matrix, general(n, 2))
    for n in (3, 19)
    for matrix in (definite(n), definite(n) - 9 * np.diag(np.arange(n) == n - 1))
]

normal, student = stats.multivariate_normal, stats.multivariate_t
x, X = general(5, 1)[:, 0], general(11, 5)
FROZEN = [normal(b, K), normal(b, stats.Covariance.from_precision(K)), student(b, K, 4)]
FROZEN_WISHARTS = [stats.wishart(7, K), stats.invwishart(7, K)]
LAWS = [
    *[(lambda x, m, K: normal.logpdf(x, m, K), general(n), np.ones(n), definite(n)) for n in SIZES],
    *[(lambda X, m, K: normal.logpdf(X, mean=m, cov=K), X, b, cov) for cov in (K, np.diag(K), 1.5)],
    (lambda X, K: normal.logpdf(X, cov=K), general(2, 1, 3, 5), K),
    (lambda x, m, K: normal.pdf(x, m, K), x, 0.3, 1.5),
    (lambda X, m, K: normal(m, K).logpdf(X) + normal(mean=m, cov=K).pdf(X), X, b, K),
    (lambda X: sum(law.logpdf(X) + law.pdf(X) for law in FROZEN), X),
    (lambda x, K: normal.logpdf(x, None, stats.Covariance.from_cholesky(np.linalg.cholesky(K))), x, K),
    (lambda x, K: normal.logpdf(x, b, stats.Covariance.from_precision(K)), x, definite(5)),
    (lambda x, d: normal(b, stats.Covariance.from_diagonal(d)).logpdf(x), x, np.diag(K)),
    (lambda F, z: normal.logpdf(F @ z, cov=F @ F.T, allow_singular=True), general(5, 3), general(3)),
    (lambda X, m, K, df: student.logpdf(X, m, K, df) + student.pdf(X, loc=m, shape=K, df=df), X, b, K, 3.5),
    (lambda x, K: student(b, K, df=4).logpdf(x) + student(b, K, np.inf).logpdf(x), x, K),
    (lambda W: sum(law.logpdf(W) + 1e6 * law.pdf(W) for law in FROZEN_WISHARTS), K),
    *[
        (lambda W, df, S, law=law: law.logpdf(W, df[()], S) + law.pdf(W, df[()], S) + law(df[()], S).logpdf(W), *case)
        for law in (stats.wishart, stats.invwishart)
        for case in [(definite(2, 3).T, 4.5, definite(3)), (definite(3), 4.5, [1.0, 2, 3]), ([1.0, 2], 2.5, 1.5)]
    ],
]

PARTITIONS = [kernels.LogPartition(basis) for basis in (fl.bases.Cosine(5, (0, 1)), fl.bases.BSpline(6, (0, 1)))]
KERNELS = [
    (lambda psi, v, w: kernels.log_partition(psi, v, w, order=0)[0], X, b, np.linspace(1, 2, 11)),
    (lambda psi, v: sum(kernels.log_partition(psi, v)), X, b),
    *[(lambda v, one=one: one(v)[0] + one(v, order=1)[1], general(one._partition.dim)) for one in PARTITIONS],
    (lambda psi, v: kernels.log_partition(psi, np.stack([v, -v]), order=1)[1], X, b),
    (lambda v: PARTITIONS[0](v, order=0)[0], general(2, 5)),
    (lambda X, w: kernels.weighted_gram(X, w), X, general(11)),
]


@pytest.mark.parametrize("case", LINALG + LAWS + KERNELS)
def test_replays(case):
    assert_replays_in_each(*case)


@pytest.mark.parametrize("case", SYMMETRIC)
def test_replays_symmetric(case):
    assert_replays_in_each(*case, symmetric=True)


@pytest.mark.parametrize(("module", "cases"), [(linalg, LINALG), (multivariate, LAWS), (kernel_rules, KERNELS)])
def test_every_rule_has_a_case(module, cases, monkeypatch):
    assert unused_rules(module, lambda: record_each(cases), monkeypatch) == set()


def process(n):
    times = np.linspace(0, 9, n)
    squares, y = (times[:, None] - times) ** 2, np.sin(times)
    return (lambda v: v[0] * np.exp(squares * (-0.5 / v[1] ** 2)) + v[2] * np.eye(n)), y


def by_cho_solve(K, y):
    factor = sl.cho_factor(K, lower=True)
    return y @ sl.cho_solve(factor, y) + 2 * np.sum(np.log(np.diag(factor[0])))


def by_cholesky(K, y):
    L = np.linalg.cholesky(K)
    return y @ np.linalg.solve(L.T, np.linalg.solve(L, y)) + 2 * np.linalg.slogdet(L)[1]


@pytest.mark.parametrize(
    ("form", "factorisation"),
    [
        (lambda K, y: normal.logpdf(y, cov=K), "Cholesky"),
        (by_cho_solve, "Cholesky"),
        (by_cholesky, "Cholesky"),
        (lambda K, y: np.linalg.slogdet(K)[1] + y @ np.linalg.solve(K, y), "Factorisation"),
        (lambda K, y: np.linalg.slogdet(K)[1] + y @ np.linalg.inv(K) @ y, "Factorisation"),
    ],
)
def test_a_gaussian_process_is_factored_once(form, factorisation):
    cov, y = process(21)
    assert_replays(lambda v: form(cov(v), y), [1.2, 0.8, 0.3])
    steps = steps_of(recorded(lambda v: form(cov(v), y), [1.2, 0.8, 0.3]))
    assert [step for step in steps if step in ("Cholesky", "Factorisation", "Inverse")] == [factorisation]


KINSHIP, GRADED = definite(9), np.diag(np.arange(1.0, 10))


@pytest.mark.parametrize(
    ("cov", "is_constant"),
    [
        (lambda v: v[0] * np.eye(9), True),
        (lambda v: v[0] * GRADED + np.eye(9) / v[1], True),
        (lambda v: KINSHIP * v[0] * v[1], True),
        (lambda v: v[0] ** 2 * (KINSHIP + v[1] * np.eye(9)) - 0.1 * np.eye(9), True),
        (lambda v: v[0] * KINSHIP + v[1] * GRADED, False),
        (lambda v: v[0] * KINSHIP + v[1], False),
        (lambda v: v[0] * (KINSHIP + np.tri(9) / 50), False),
        (lambda v: v[0] * (GRADED**2 @ KINSHIP @ GRADED**2), False),
    ],
)
def test_constant_eigenvectors_are_found_once(cov, is_constant):
    def logp(v):
        y = general(9) - v[2]
        return normal.logpdf(y, cov=cov(v)) + sum(np.linalg.slogdet(-cov(v))) + y @ np.linalg.solve(cov(v), y)

    assert_replays(logp, [1.2, 0.8, 0.3], rtol=1e-8)
    assert {"Cholesky", "Factorisation"}.isdisjoint(steps_of(recorded(logp, [1.2, 0.8, 0.3]))) == is_constant


def test_dropped_rows_of_missing_data_do_not_reach_the_gradient():
    gapped = X.copy()
    gapped[2, 1] = np.nan
    assert_replays_in_each(lambda m, K: np.nansum(normal.logpdf(gapped, m, K)), b, K)


def test_tall_panels():
    cov, y = process(530)
    record = recorded(lambda v: by_cholesky(cov(v), y), [1.2, 0.8, 0.3])
    value, gradient = record.target()(np.array([1.2, 0.8, 0.3]), 1)
    inverse = np.linalg.inv(cov([1.2, 0.8, 0.3]))
    slopes = inverse - np.outer(inverse @ y, inverse @ y)
    assert_allclose(value, by_cho_solve(cov([1.2, 0.8, 0.3]), y), rtol=1e-11)
    assert_allclose(gradient[[0, 2]], [np.sum(slopes * cov([1, 0.8, 0])), np.trace(slopes)], rtol=1e-9)
    assert_allclose(Cholesky(530, False)(inverse.ravel()).reshape(530, 530), sl.cholesky(inverse), atol=1e-11)


@pytest.mark.parametrize("noise", [0.3, 1e-6])
def test_a_constant_matrix_is_factored_at_recording(noise):
    cov, y = process(12)
    K = cov([1, 3, noise])
    assert_replays(lambda v: v @ np.linalg.solve(K, v) + normal.logpdf(v, cov=K), y, rtol=1e-8)
    steps = steps_of(recorded(lambda v: v @ np.linalg.solve(K, v) + normal.logpdf(v, cov=K), y))
    assert not {"Cholesky", "Factorisation"} & set(steps)
    assert ("Solve" in steps) == (noise < 1e-3)


def outcome(function):
    def logp(v):
        try:
            return np.sum(function(np.array([[1, v[0], 0], [v[0], 1, 0], [0, 0, 1 / v[1]]])))
        except LinAlgError:
            return -10.0
        except ValueError:
            return -20.0

    return logp


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "function",
    [
        lambda K: np.linalg.cholesky(K)[0],
        lambda K: np.linalg.inv(K)[0],
        lambda K: np.linalg.solve(K, np.ones(3))[0],
        lambda K: sl.cho_solve(sl.cho_factor(K), np.ones(3)),
        lambda K: sl.solve(K, np.ones(3), assume_a="pos"),
        lambda K: sl.solve_triangular(K - K[0, 1] * np.eye(3), np.ones(3)),
        lambda K: normal.logpdf(np.ones(3), cov=K),
        lambda K: normal.logpdf(np.ones(3), np.zeros(3), np.diag(K)),
        lambda K: normal.logpdf([1, 1, 0], cov=K, allow_singular=True),
        lambda K: normal.logpdf([1, 0, 0], cov=K, allow_singular=True),
    ],
)
def test_errors_are_raised_where_the_library_raises_them(function):
    logp = outcome(function)
    target = recorded(logp, [0.5, 1]).target()
    for point in np.array([[1, 1], [2, 1], [0.5, -1], [1 - 1e-11, 1], [0.5, 1e11], [0.5, 0], [0.2, 2]]):
        expected = logp(point)
        if np.isfinite(expected):
            assert_allclose(target(point, 0)[0], expected, rtol=1e-4)
        else:
            assert not np.isfinite(target(point, 0)[0])


def test_a_loop_has_one_path_for_all_its_later_failures():
    def logp(v):
        try:
            return sum(np.linalg.cholesky(np.array([[v[0] - t, 1], [1, 2]]))[1, 0] for t in range(40))
        except LinAlgError:
            return -np.inf

    record = recorded(logp, [50.0])
    assert not np.isfinite(record.target().values(np.arange(10.0, 39)[:, None])).any()
    assert len(record.programs) == 2


def test_a_covariance_is_singular_where_scipy_says_so():
    found, expected = [], []
    for n in (4, 12, 40):
        cov, _ = process(n)
        for length in (0.5, 1, 2, 5, 30, 300):
            for noise in (0, *np.logspace(-11, -5, 13)):
                K = cov([1, length, noise]).ravel()
                found.append(Definiteness(n, False)(K, Cholesky(n, False)(K))[0] > 0)
                expected.append(normal(cov=K.reshape(n, n), allow_singular=True).cov_object.rank == n)
    assert found == expected
    assert 0.2 < np.mean(expected) < 0.8


@pytest.mark.parametrize("caught", [LinAlgError, KeyError])
def test_a_matrix_that_only_rounding_makes_singular_keeps_the_record(caught):
    def logp(v, shift=0.0):
        try:
            return np.linalg.cholesky(np.array([[v[0] + shift, v[1]], [v[1], 1]]))[0, 0]
        except caught:
            return -np.inf

    python = Callback(2, lambda v: logp(v, 1e-300))  # as if it had rounded the other way
    target = Record(logp, (), np.array([1.0, 0.0]), 2, python).target()
    assert np.isfinite(python(np.zeros(2), 0)[0])
    assert not np.isfinite(target(np.zeros(2), 0)[0])


@pytest.mark.parametrize("time", [1e-9, 1, 300])
def test_small_transition_probabilities_keep_their_digits(time):
    found = MatrixExponential(2)(np.array([-1, 1, 0, -0.1]) * time)
    stay, last = np.exp(-time), np.exp(-0.1 * time)
    assert_allclose(found, [stay, -last * np.expm1(-0.9 * time) / 0.9, 0, last], rtol=1e-12)


@pytest.mark.parametrize(
    ("logp", "message"),
    [
        (lambda v: np.sum(np.diag(sl.lu_factor(A * v[0])[0])), "lu_solve"),
        (lambda v: PARTITIONS[0](v)[2][0, 0], "Hessian"),
        (lambda v: normal(v).entropy(), "logpdf"),
    ],
)
def test_a_result_without_a_record_is_explained(logp, message):
    with pytest.raises(NotRecordable, match=message):
        recorded(logp, b)


def test_rules_are_loaded_at_their_first_use():
    code = """
import sys
import numpy as np
import scipy.linalg
from scipy import integrate, sparse, spatial, stats
from support.recording import recorded
from fastlap import kernels

uses = {
    "einsum": lambda v: np.einsum("i,i", v, v),
    "linalg": lambda v: scipy.linalg.det(np.diag(v)),
    "sparse": lambda v: v @ sparse.eye_array(2) @ v,
    "distances": lambda v: spatial.distance.pdist(v[:, None])[0],
    "multivariate": lambda v: stats.multivariate_normal.logpdf(v, [0, 0]),
    "kernels": lambda v: kernels.log_partition(np.eye(2), v)[0],
    "solvers.quadrature": lambda v: integrate.quad(lambda x: x * v[0], 0, 1)[0],
    "solvers.odes": lambda v: integrate.odeint(lambda y, t: -y, v, [0, 1])[-1, 0],
}
recorded(lambda v: stats.norm.logpdf(v) @ v, [1.0, 2.0])
for name, logp in uses.items():
    assert f"fastlap.custom.recording.rules.{name}" not in sys.modules, name
    recorded(logp, [1.0, 2.0])
    assert f"fastlap.custom.recording.rules.{name}" in sys.modules, name
"""
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})
