"""Recorded products, dense and sparse, with einsum, norms and distances."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial import distance

from fastlap._core.simd import simd
from fastlap._core.tape.products import Product, SparseProduct
from fastlap.custom.recording.record import NotRecordable
from fastlap.custom.recording.rules import distances, einsum, products
from fastlap.custom.recording.rules import sparse as sparse_rules
from support.matrices import assert_replays_in_each, general, record_each, regular, steps_of, unused_rules
from support.recording import assert_replays, recorded


def case(function, *shapes):
    return (function, *[general(*shape, place)[..., 0] for place, shape in enumerate(shapes, 1)])


MATMUL_SHAPES = [
    [(3,), (3,)], [(11,), (11,)], [(2, 2), (2, 2)], [(4, 4), (4,)], [(3, 3), (3, 3)], [(46, 7), (7,)], [(3, 50), (50,)],
    [(9,), (9, 27)], [(70,), (70, 3)], [(13, 9), (9, 21)], [(21, 9), (9, 2)], [(9, 1), (1, 11)], [(0, 3), (3, 2)],
    [(2, 0), (0, 2)], [(5, 2, 2), (5, 2, 1)], [(3, 1, 5, 3), (2, 3, 4)], [(3, 5, 4), (4,)], [(4,), (3, 4, 5)],
    [(5, 4), (3, 4, 2)],
]  # fmt: skip
PRODUCTS = [
    *[case(lambda a, b: a @ b, *shapes) for shapes in MATMUL_SHAPES],
    case(lambda a, b: a.T @ b.T, (9, 9), (9, 9)),
    case(lambda a: a @ a.T + a.T @ a + a @ a, (6, 6)),
    case(lambda a, b: np.diag(a) @ b @ np.diag(a), (9,), (9, 9)),
    case(lambda a, b: np.linalg.matmul(a, b), (5, 3), (3,)),
    case(lambda a, b: (a > 0) @ (b > 0), (5, 2), (2, 3)),
    *[case(lambda a, b: np.dot(a, b), *shapes) for shapes in [[(), (5,)], [(2, 3, 4), (5, 4, 2)], [(6, 5), (5,)]]],
    case(lambda a, b: np.vdot(a, b), (3, 4), (4, 3)),
    *[case(lambda a, b: np.inner(a, b), *shapes) for shapes in [[(), (2,)], [(2, 3, 4), (5, 4)]]],
    case(lambda a, b: np.outer(a, b) + np.linalg.outer(a.ravel(), b), (3, 3), (5,)),
    case(lambda a, b: np.vecdot(a, b) + np.linalg.vecdot(a.T, b.T, axis=0), (9, 6), (9, 6)),
    case(lambda a, b: np.tensordot(a, b, ([2, 0], [0, 1])), (2, 3, 4), (4, 2, 5)),
    case(lambda a, b: np.linalg.tensordot(a, b, axes=0) + np.tensordot(a, b), (2, 3), (2, 3)),
    *[case(lambda a, b: np.kron(a, b), *shapes) for shapes in [[(2, 3), (4, 2)], [(3,), (2, 2)]]],
    case(lambda *factors: np.linalg.multi_dot(factors), (5,), (5, 9), (9, 2), (2, 6)),
    *[(lambda a, n=n: np.linalg.matrix_power(a, n), regular(2, 3) / 4) for n in (0, 1, 6, -3)],
    case(lambda a: np.trace(a, 1, 1, 2) + np.linalg.trace(a), (2, 7, 7)),
    *[case(lambda a, p=p: np.linalg.norm(a, p), (9,)) for p in (None, 0, 1, 3, -1, np.inf, -np.inf)],
    *[case(lambda a, p=p: np.linalg.norm(a, p), (3, 5)) for p in (None, "fro", 1, -1, np.inf, -np.inf)],
    case(lambda a: np.linalg.norm(a, axis=1, keepdims=True) + np.linalg.vector_norm(a), (9, 3)),
    case(lambda a: np.linalg.matrix_norm(a, ord=1), (2, 3, 4)),
]
if hasattr(np, "matvec"):
    PRODUCTS.append(case(lambda a, b: np.matvec(a, b) + np.vecmat(b, a), (3, 5, 5), (3, 5)))

SUBSCRIPTS = {
    "ij,jk": [(5, 3), (3, 9)],
    "ji,Ai": [(5, 3), (2, 3)],
    "ii": [(5, 5)],
    "iji->j": [(3, 4, 3)],
    "ij->": [(3, 4)],
    "ij, ij -> i": [(11, 3), (11, 3)],
    "ij,ij->ji": [(5, 1), (5, 3)],
    "i,j,->ij": [(5,), (3,), ()],
    "ni,ij,nj->n": [(9, 3), (3, 3), (9, 3)],
    "...ij,...j->...i": [(2, 1, 5, 4), (3, 4)],
    "i...,i...": [(3, 2, 4), (3, 4)],
    "ab,bc,cd,da": [(2, 3), (3, 4), (4, 5), (5, 2)],
}
EINSUMS = [case(lambda *arrays, s=s: np.einsum(s, *arrays), *shapes) for s, shapes in SUBSCRIPTS.items()]
EINSUMS.append(case(lambda a, b: np.einsum(a, [..., 1], b, [1, 30], [30, ...], optimize=True), (5, 3), (3, 2)))

DISTANCES = [
    *[
        case(lambda a, b, m=m: distance.cdist(a, b, m), (5, 2), (9, 2))
        for m in ("euclidean", "sqeuclidean", "cityblock")
    ],
    case(lambda a: distance.cdist(a, a), (5, 1)),
    case(lambda a, w: distance.squareform(distance.pdist(a, w=w**2)), (6, 3), (3,)),
    case(lambda a: distance.squareform(distance.cdist(a, a, "sqeuclidean")), (4, 2)),
]

DENSE = general(9, 9) * (general(9, 9, 2)[..., 0] > 0.5) * (np.arange(9) != 4)[:, None]
WIDE = sparse.csr_array(general(5, 9) * (general(5, 9) > 0))


def sparse_cases(kind):
    A, B = kind(DENSE), kind(DENSE.T + np.eye(9))
    return [
        case(lambda v: A @ v + A.dot(v) + v @ A + 2 * (A.T @ v), (9,)),
        case(lambda V: A @ V + (V.T @ B).T, (9, 3)),
        case(lambda a, v: (a * A) @ v + (A / a).T.dot(v) + v @ A.multiply(a), (), (9,)),
        case(lambda a, b, v: v @ (B - a * A) @ v + (A * a + B * b).dot(v) - (-(a * A) * b - B + A) @ v, (), (), (9,)),
        case(lambda a, v: ((B + a * A).T @ (B + a * A) @ B) @ v + (a * B).diagonal(), (), (9,)),
        case(lambda a: (A - a * B).toarray(), ()),
    ]


OLD_STYLE = sparse.csr_matrix(DENSE)
SPARSE = [
    *sparse_cases(sparse.csr_array),
    *sparse_cases(sparse.csc_matrix),
    case(lambda a, v: OLD_STYLE * v + v * OLD_STYLE + (a * OLD_STYLE) * v, (), (9,)),
    case(lambda v, V: WIDE @ v + V @ WIDE @ v, (9,), (5, 5)),
    case(lambda V: (V + WIDE) * (WIDE - V) + (WIDE + V) * (V - WIDE) ** 2, (5, 9)),
    case(lambda w, v: WIDE.T @ sparse.diags_array(w) @ WIDE @ v + sparse.diags(v) * v, (5,), (9,)),
    case(lambda a, w, V: sparse.diags([w, a, w], [-1, 0, 4], shape=(6, 9)).T @ V, (), (5,), (6, 2)),
    case(lambda w: (sparse.diags(w, 2) - sparse.diags([w], [-2])).toarray(), (5,)),
    case(lambda v: sparse.csr_array((5, 9)) @ v + v[0], (9,)),
]


@pytest.mark.parametrize("case", PRODUCTS + EINSUMS + DISTANCES + SPARSE)
def test_replays(case):
    assert_replays_in_each(*case)


@pytest.mark.parametrize(
    ("module", "cases"), [(products, PRODUCTS), (einsum, EINSUMS), (distances, DISTANCES), (sparse_rules, SPARSE)]
)
def test_every_rule_has_a_case(module, cases, monkeypatch):
    # Adding a dense array to one of SciPy's older classes gives a np.matrix, and is refused.
    refused = {(sparse.spmatrix, f"__{name}__") for name in ("add", "radd", "sub", "rsub")}
    assert unused_rules(module, lambda: record_each(cases), monkeypatch) <= refused


@pytest.mark.parametrize("form", ["coo", "dia", "lil", "dok", "bsr"])
def test_any_sparse_format_and_dtype(form):
    A = sparse.csr_array((3 * DENSE).astype(int)).asformat(form)
    assert_replays(lambda v: A @ v + v @ A, general(9))


@pytest.mark.parametrize("path", simd.available_paths())
def test_every_tile_of_the_kernel(path):
    before = simd.active_path()
    simd.use_path(path)
    try:
        for m in (1, 2, 3, 4, 7, 8, 13):
            for n in (*range(1, 27), 49, 83):
                a, b = general(m, 5), general(5, n)
                assert_allclose(Product(m, 5, n)(a.ravel(), b.ravel()).reshape(m, n), a @ b, atol=1e-13)
    finally:
        simd.use_path(before)


@pytest.mark.parametrize("shapes", [[(9000, 9), (9,)], [(40, 260), (260, 260)], [(2100, 3), (3, 2)]])
def test_large_products(shapes):
    assert_replays_in_each(*case(lambda a, b: np.tanh(a @ b / 20), *shapes))


def test_a_constant_of_mostly_zeros_is_sparse():
    difference = np.diff(np.eye(60), axis=0)
    assert_replays(lambda v: difference @ v + v[1:] @ difference[:, 1:], general(60))
    assert "SparseProduct" in steps_of(recorded(lambda v: np.sum((difference @ v) ** 2), general(60)))


def test_results_can_be_written_to_through_their_views():
    def function(v):
        tall = general(9, 3) @ v.reshape(3, 3)[:, :2]
        tall.ravel()[::3] += 1
        np.einsum("ii->i", tall[:2])[...] *= 2
        return tall

    assert_replays(function, general(9))


def test_dropped_rows_of_missing_data_do_not_reach_the_gradient():
    X = general(11, 5)
    X[2, 1], X[7, 3] = np.nan, np.inf
    complete = np.isfinite(X).all(axis=1)
    assert_replays(lambda v: (X @ v + 2 * (v @ X.T))[complete], general(5))


def test_a_tiny_product_takes_scalar_steps():
    assert steps_of(recorded(lambda v: np.sum(v.reshape(2, 2) @ v.reshape(2, 2).T), general(4))) == ["ScalarRun"]


def test_a_range_of_sparse_rows():
    whole = SparseProduct(WIDE.indptr, WIDE.indices, WIDE.data, 9)
    assert_allclose(whole.rows(1, 4)(general(9)), (WIDE @ general(9))[1:4])
    with pytest.raises(ValueError, match="columns"):
        SparseProduct(WIDE.indptr, WIDE.indices, WIDE.data, 3)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda v: v @ np.ones(5),
        lambda v: v[:1] @ np.ones(4),
        lambda v: v[0] @ v,
        lambda v: np.tensordot(v.reshape(2, 3), v.reshape(3, 2)),
        lambda v: np.einsum("i,i", v, v[:4]),
        lambda v: np.einsum("i->j", v),
        lambda v: np.einsum("ij", v),
        lambda v: np.einsum("...->", v),
        lambda v: np.linalg.norm(v, "fro"),
        lambda v: WIDE @ v,
    ],
)
def test_what_numpy_refuses_raises_the_same(wrong):
    def logp(v):
        try:
            return np.sum(wrong(v))
        except ValueError:
            return 7.0

    assert recorded(logp, np.ones(6)).target()(np.ones(6), 0)[0] == logp(np.ones(6)) == 7


def test_a_scaled_sparse_matrix_says_what_it_cannot_do():
    with pytest.raises(NotRecordable, match="toarray"):
        recorded(lambda v: (v[0] * OLD_STYLE).sum(), [1.0])
