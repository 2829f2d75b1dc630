"""QR factors, least squares, pseudo-inverses and singular values, against the libraries and against differences."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from scipy import optimize

import fastlap as fl
from fastlap.custom.recording.record import NotRecordable
from support.recording import assert_replays, recorded


def flat(parts):
    return np.concatenate([np.ravel(part) for part in parts])


CASES = {
    "qr": lambda a, b: flat(np.linalg.qr(a)),
    "complete qr": lambda a, b: flat(np.linalg.qr(a, "complete")),
    "r": lambda a, b: np.linalg.qr(a, mode="r"),
    "qr of a triangle": lambda a, b: flat(np.linalg.qr(np.triu(a))),
    "scipy's qr": lambda a, b: flat(flat(scipy.linalg.qr(a, mode=mode)) for mode in ["full", "economic", "r"]),
    "singular values": lambda a, b: flat([np.linalg.svd(a).S, np.linalg.svd(a, compute_uv=False)]),
    "svdvals": lambda a, b: np.linalg.svdvals(a) * scipy.linalg.svdvals(a),
    "norms": lambda a, b: flat(np.linalg.norm(a, order) for order in [2, -2, "nuc"]),
    "pinv": lambda a, b: flat([np.linalg.pinv(a), scipy.linalg.pinv(a)]),
    "pinv of one triangle": lambda a, b: np.linalg.pinv(a[:1, :1] + np.tril(a @ a.T + np.eye(len(a))), hermitian=True),
    "lstsq": lambda a, b: flat([*np.linalg.lstsq(a, b), *np.linalg.lstsq(a, b[:, 0], rcond=-1)]),
    "lstsq of data": lambda a, b: flat(np.linalg.lstsq(np.vander(np.arange(len(a)), a.shape[1]), b)),
    "scipy's lstsq": lambda a, b: scipy.linalg.lstsq(a, b[:, 0])[0],
}
DEFICIENT = {
    "pinv of rank one": lambda a, b: np.linalg.pinv(np.outer(b[:, 0], a[0]), 1e-10),
    "lstsq with a column twice": lambda a, b: flat(np.linalg.lstsq(np.c_[a, a[:, 0]], b, 1e-10)[:3]),
    "lstsq with a zero column": lambda a, b: flat(np.linalg.lstsq(np.c_[np.zeros(len(a)), a], b, 1e-10)[:3]),
}
SHAPES = [(9, 3), (4, 4), (2, 5), (6, 1)]


def of_parameters(case, shape):
    rng = np.random.default_rng(0)
    matrices, right = rng.normal(size=(4, *shape)), rng.normal(size=(shape[0], 2))
    matrices[3] += 4 * np.eye(*shape)  # so that no matrix near it loses rank, which is a pole
    return lambda v: case(matrices[3] + np.tensordot(v, matrices[:3], 1), right + v[:2])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(case, shape):
    function = of_parameters(CASES[case], shape)
    assert_replays(function, np.zeros(3), spread=0.002, rtol=1e-9, step=1e-5, gradient_rtol=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("case", DEFICIENT)
def test_a_matrix_without_full_rank_gives_pythons_mode(case, shape):
    function = of_parameters(DEFICIENT[case], shape)

    def logp(v):
        return np.sum(function(v)) - 500 * v @ v

    laplace = fl.laplace(fl.Custom(logp, np.zeros(3)))
    expected = optimize.minimize(lambda v: -logp(v / 30), np.zeros(3)).x / 30
    assert_allclose(recorded(logp, np.zeros(3)).target()(expected, 0)[0], logp(expected), rtol=1e-9)
    assert_allclose(laplace.mode, expected, atol=0.01 / np.sqrt(1000))


def test_an_ill_conditioned_design_keeps_the_digits_that_normal_equations_would_lose():
    x = np.linspace(0, 1, 40)

    def function(v):
        return np.linalg.lstsq(np.exp(-v[0] * np.outer(x, np.arange(8))), np.sin(3 * x))[0][0]

    assert_allclose(recorded(function, [0.7]).target()(np.array([0.6]), 0)[0], function([0.6]), rtol=1e-6)


def test_the_rank_may_change_from_point_to_point():
    def function(v):
        return np.linalg.pinv(np.array([[1, 1], [1, 1 + v[0]], [2, 2]]), 1e-6).sum()

    points = np.array([[1.0], [0.0], [1e-9], [1e-3]])
    assert_allclose(recorded(function, [0.5]).target().values(points), list(map(function, points)), rtol=1e-9)


def test_singular_vectors_are_refused():
    with pytest.raises(NotRecordable, match="singular vectors"):
        recorded(lambda v: np.linalg.svd(v.reshape(2, 2))[0][0, 0], [1, 2, 3, 5])
