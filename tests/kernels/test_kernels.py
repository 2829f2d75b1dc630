import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from threadpoolctl import threadpool_limits

import fastlap as fl
from fastlap.bases import BSpline, Cosine, Fourier, Legendre
from fastlap.kernels import LogPartition, log_partition, weighted_gram
from support import reference
from support.bases import BASES, BOUNDS

SHAPES = [(1, 1), (2, 3), (7, 2), (9, 7), (33, 8), (95, 9), (96, 24), (97, 25), (200, 37), (300, 64), (50, 131)]


def assert_results_close(results, expected, tolerance=1e-12):
    for got, true in zip(results, expected, strict=True):
        assert_allclose(got, true, rtol=0, atol=tolerance * max(1, np.abs(true).max()))


@pytest.mark.parametrize("shape", SHAPES)
def test_dense_log_partition(simd_path, shape, rng):
    psi, v, weights = rng.normal(size=shape), rng.normal(size=shape[1]) / 3, rng.exponential(size=shape[0])
    weights[1::5] = 0
    expected = reference.log_partition(psi, v, weights)
    for order in range(3):
        assert_results_close(log_partition(psi, v, weights, order), expected[: order + 1])
    assert_results_close(log_partition(psi, v), reference.log_partition(psi, v, np.ones(shape[0])))


def test_dense_hessian_survives_a_large_offset(simd_path, rng):
    psi = rng.normal(size=(100, 5))
    assert_allclose(log_partition(psi + 1e8, np.zeros(5))[2], np.cov(psi.T, bias=True), atol=1e-7)


@pytest.mark.parametrize("nodes", [None, 24, 100, 257, 1000, 1024])
@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_structure_gives_what_the_dense_formula_does(simd_path, basis, nodes, rng):
    kernel, v = LogPartition(basis, nodes), rng.normal(size=basis.size) / 2
    assert len(kernel.points) == len(kernel.weights) == (nodes or len(kernel.points))
    assert kernel.weights.sum() == pytest.approx(1, abs=1e-14)
    expected = reference.log_partition(reference.design(basis, kernel.points), v, kernel.weights)
    for order in range(3):
        assert_results_close(kernel(v, order), expected[: order + 1])
    assert_array_equal(kernel(v)[2], kernel(v)[2].T)


@pytest.mark.parametrize("basis", [Cosine(256, (0, 1)), Fourier(255, (0, 1))], ids=repr)
def test_large_trigonometric_bases(simd_path, basis, rng):
    kernel, v = LogPartition(basis, 4096), rng.normal(size=basis.size) / 8
    assert_results_close(kernel(v), reference.log_partition(reference.design(basis, kernel.points), v, kernel.weights))


@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_default_rule_integrates_the_uniform_measure(basis, rng):
    v = rng.normal(size=basis.size) / np.arange(1, basis.size + 1)
    points, weights = reference.gauss_rule(*BOUNDS)
    assert_results_close(
        LogPartition(basis)(v), reference.log_partition(reference.design(basis, points), v, weights), 1e-9
    )


@pytest.mark.parametrize("kind", [Cosine, Fourier])
@pytest.mark.parametrize("v", [0, 1e-3, -1, 20, -700])
def test_one_cosine_gives_log_bessel(simd_path, kind, v):
    a = np.sqrt(2) * v
    ratio = special.i1e(a) / special.i0e(a)
    variance = 2 * (1 - ratio / a - ratio**2) if v else 1
    assert_results_close(
        LogPartition(kind(1, BOUNDS))([v]), [np.log(special.i0e(a)) + abs(a), np.sqrt(2) * ratio, variance]
    )


def test_one_legendre_polynomial_gives_log_sinh():
    a = np.sqrt(3) * 4
    assert LogPartition(Legendre(1, BOUNDS))([4], 0)[0] == pytest.approx(np.log(np.sinh(a) / a), abs=1e-13)


@pytest.mark.parametrize("basis", BASES[2::4], ids=repr)
def test_derivatives_match_finite_differences(basis, rng):
    kernel, v = LogPartition(basis), rng.normal(size=basis.size) / 2
    assert_allclose(kernel(v)[1], reference.central_differences(lambda v: kernel(v)[0], v), atol=1e-8)
    assert_allclose(kernel(v)[2], reference.central_differences(lambda v: kernel(v)[1], v), atol=1e-7)


@pytest.mark.parametrize("scale", [1e4, 1e150, 1e305])
@pytest.mark.parametrize("basis", BASES[2::4], ids=repr)
def test_huge_coefficients_put_the_mass_on_the_top_node(simd_path, basis, scale, rng):
    kernel, direction = LogPartition(basis, 100), rng.normal(size=basis.size)
    psi = reference.design(basis, kernel.points)
    phi, mean, cov = kernel(scale * direction)
    assert phi / scale == pytest.approx((psi @ direction).max(), abs=1e-12 + 10 / scale)
    assert mean @ direction == pytest.approx((psi @ direction).max(), abs=1e-12 + 10 / scale)
    assert np.isfinite(cov).all()


def test_terms_that_overflow_but_cancel(simd_path):
    psi = np.array([[3.0, -3.0], [3.0, -2.5], [9.0, 9.0]])
    phi, mean, cov = log_partition(psi, [1e308, 1e308], weights=[1, 1, 0])
    assert phi == pytest.approx(0.5e308)
    assert_array_equal(mean, psi[1])
    assert not cov.any()


def test_weights_of_any_size(simd_path):
    heights, weights = [0.0, 1300.0, 650.0], [1e300, 1e-265, 1e18]
    exact = mpmath.log(sum(w * mpmath.exp(h) for h, w in zip(heights, weights, strict=True)))
    assert log_partition(np.array(heights)[:, None], [1], weights)[0] == pytest.approx(float(exact), rel=1e-15)


@pytest.mark.parametrize("shape", [*SHAPES, (0, 3), (40_000, 30)])
def test_weighted_gram(simd_path, shape, rng):
    X, w = rng.normal(size=shape), rng.normal(size=shape[0])
    gram = weighted_gram(X, w)
    assert_results_close([gram], [X.T @ (w[:, None] * X)])
    assert_array_equal(gram, gram.T)


def unaligned(array):
    return np.frombuffer(b"." + array.tobytes(), offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda a: a.astype(">f4"),
        lambda a: a.astype(np.int8),
        lambda a: a.repeat(2, 0)[::2],
        np.ndarray.tolist,
        unaligned,
    ],
)
def test_any_dtype_and_layout(convert, rng):
    X, w, v = (rng.integers(0, 4, shape).astype(float) for shape in [(30, 11), 30, 11])
    assert_array_equal(weighted_gram(convert(X), convert(w)), weighted_gram(X, w))
    assert_results_close(log_partition(convert(X), convert(v), convert(w)), log_partition(X, v, w), 0)


LAYOUTS = [
    np.asfortranarray,
    lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    lambda a: a[::-1].copy()[::-1],
    lambda a: a.repeat(2, 1)[:, ::2],
    *(lambda a, dtype=dtype: a.astype(dtype) for dtype in ["d", "f", "q", "l", "i", "h", "b", "B", "H", "e"]),
    lambda a: a.astype("f", order="F"),
]


@pytest.mark.parametrize("shape", [(9001, 5), (1203, 70), (900, 410)])
def test_long_and_wide_tables_in_any_layout(shape, rng):
    """The offset would swamp a Hessian that was not centred, and whole blocks have no weight."""
    psi, stack = 100.0 + rng.integers(0, 4, shape), rng.normal(size=(5, shape[1])) / shape[1]
    weights, signed = rng.integers(0, 3, shape[0]) * (np.arange(shape[0]) > shape[0] / 2), rng.normal(size=shape[0])
    centred = [reference.log_partition(psi - 100, v, weights) for v in stack]
    phi, means, covs = map(np.array, zip(*centred, strict=True))
    expected = phi + 100 * stack.sum(axis=1), means + 100, covs
    for convert in LAYOUTS:
        table = convert(psi)
        assert_results_close([weighted_gram(table, signed)], [psi.T @ (signed[:, None] * psi)])
        assert_results_close(log_partition(table, stack[0], weights), [part[0] for part in expected])
        assert_results_close(log_partition(table, stack, weights, 1), expected[:2])
        assert_results_close(log_partition(table, stack, weights, 0), expected[:1])
        assert_results_close(log_partition(table, stack[0], weights, 0), [expected[0][0]])


def test_rows_that_share_memory(rng):
    psi = np.lib.stride_tricks.sliding_window_view(rng.normal(size=50), 7)
    stack = rng.normal(size=(6, 7))
    assert_results_close(log_partition(psi, stack, order=1), log_partition(psi.copy(), stack, order=1))


@pytest.mark.parametrize("shape", [(1, 400), (153, 481), (1300, 577)])
def test_a_wide_gram_matrix(simd_path, shape, rng):
    """Whole numbers make every sum exact. The shapes end just past a band of columns, or a layer of rows."""
    X, w = rng.integers(-9, 10, shape).astype(float), rng.choice([0.0, 1.0, 4.0], shape[0])
    for weights in (w, w * rng.choice([-1, 1], shape[0])):
        assert_array_equal(weighted_gram(X, weights), X.T @ (weights[:, None] * X))


@pytest.mark.parametrize("direction", [1, -1])
def test_a_stack_whose_heights_outrun_exp(simd_path, direction, rng):
    """They rise or fall by thousands down the table, and from one block of rows to the next."""
    psi = np.column_stack([np.linspace(0, 3000, 5000)[::direction], rng.normal(size=(5000, 9))])
    stack, weights = rng.normal(size=(53, 10)) * np.geomspace(1e-4, 3, 53)[:, None], rng.integers(0, 3, 5000)
    for v, *found in zip(stack, *log_partition(psi, stack, weights, 1), strict=True):
        assert_results_close(found, reference.log_partition(psi, v, weights)[:2])


def every_dense_result(psi, stack, w):
    return (
        *log_partition(psi, stack[0], w),
        *log_partition(psi, stack[0], w, 0),
        *log_partition(psi, stack, w, 1),
        weighted_gram(psi, w),
    )


@pytest.mark.parametrize("shape", [(30_000, 20), (2000, 450)])
def test_the_bits_do_not_depend_on_the_threads(shape, rng):
    arguments = rng.normal(size=shape), rng.normal(size=(9, shape[1])) / 10, rng.random(shape[0])
    with threadpool_limits(1):
        alone = every_dense_result(*arguments)
    assert_results_close(every_dense_result(*arguments), alone, 0)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_calls_at_once_and_forks_among_them(rng):
    """Each call starts threads of its own, and a child may be forked while those run."""
    tables = rng.normal(size=(4, 8000, 40))
    v, expected = np.full(40, 0.1), [special.logsumexp(psi.sum(axis=1) / 10) for psi in tables]

    def values(psi):
        return [log_partition(psi, v, order=0)[0] for _ in range(500)]

    with ThreadPoolExecutor(4) as pool:
        found = pool.map(values, tables)
        with multiprocessing.get_context("fork").Pool(1) as child:
            in_child = child.apply_async(log_partition, (tables[0], v, None, 0)).get(60)[0]
    assert in_child == pytest.approx(expected[0], rel=1e-13)
    assert_allclose(np.transpose(list(found)), np.tile(expected, (500, 1)), rtol=1e-13)


@pytest.mark.parametrize("size", [0, 1, 3, 131])
@pytest.mark.parametrize("basis", BASES[2::4], ids=repr)
def test_a_stack_gives_what_its_vectors_do(basis, size, rng):
    kernel, stack = LogPartition(basis, 100), rng.normal(size=(size, basis.size))
    psi = reference.design(basis, kernel.points)
    for order in range(3):
        for results in (kernel(stack, order), log_partition(psi, stack, kernel.weights, order)):
            assert [part.shape for part in results] == [(size, *[basis.size] * rank) for rank in range(order + 1)]
            for v, *found in zip(stack, *results, strict=True):
                assert_results_close(found, reference.log_partition(psi, v, kernel.weights)[: order + 1])


def test_a_stack_with_one_huge_vector():
    stack = np.vstack([np.zeros((5, 2)), [1e308, 1e308]])
    phi, means = log_partition([[3.0, -3.0], [3.0, -2.5]], stack, order=1)
    assert_allclose(phi, [*[np.log(2)] * 5, 0.5e308])
    assert_allclose(means[[0, -1]], [[3, -2.75], [3, -2.5]])


def test_a_kernel_survives_pickling():
    kernel = LogPartition(Cosine(3, BOUNDS), 50)
    assert_results_close(pickle.loads(pickle.dumps(kernel))([1, 2, 3]), kernel([1, 2, 3]), 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: log_partition(np.ones(3), [1]), r"psi must be a matrix.*\(3,\)"),
        (lambda: log_partition(np.ones((0, 1)), [1]), "psi must be a matrix"),
        (lambda: log_partition(np.ones((3, 2)), [1]), r"v must have shape \(2,\), not \(1,\)"),
        (lambda: log_partition([[1], [np.nan]], [1]), r"psi has 1 value.*position \(1, 0\)"),
        (lambda: log_partition([[1], [-np.inf]], [1]), "psi has 1 value"),
        (lambda: log_partition([[1], [2]], [[0]] * 5 + [[np.nan]], order=0), r"v has 1 value.*\(5, 0\)"),
        (lambda: LogPartition(Cosine(1, BOUNDS))([[0], [np.nan]]), "v has 1 value"),
        (lambda: log_partition([[1], [2]], [np.inf]), "v has 1 value"),
        (lambda: log_partition([[1], [2]], [1], [1, -1]), "weights has 1 value that is negative"),
        (lambda: log_partition([[1], [2]], [1], [0, 0]), "weights are all zero"),
        (lambda: log_partition([[1], [2]], [1], order=3), "order must be a whole number from 0 to 2"),
        (lambda: weighted_gram([[1], [np.inf]], [1, 0]), "X has 1 value"),
        (lambda: weighted_gram([[1], [2]], [1]), r"w must have shape \(2,\)"),
        (lambda: LogPartition(Cosine(3, BOUNDS), 0), "nodes must be"),
        (lambda: LogPartition(Cosine(3, BOUNDS), 10**10), "nodes must be"),
        (lambda: LogPartition(BSpline(30, BOUNDS), 5), "nodes must be a whole number of at least 27"),
        (lambda: LogPartition(Cosine(4096, BOUNDS), 999_999), "power of two"),
        (lambda: LogPartition(fl.bases.Legendre(1000, BOUNDS), 10**6), "past the limit"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
