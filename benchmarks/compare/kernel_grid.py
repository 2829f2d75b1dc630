"""Every public kernel against careful NumPy or SciPy, over sizes, layouts and dtypes, from Python and from Numba."""

import functools
import time
import timeit
import warnings

import numba
import numpy as np
from scipy import optimize, special, stats
from threadpoolctl import ThreadpoolController

import fastlap as fl
from benchmarks.suite.problems import logistic_data
from benchmarks.timing import side_by_side
from fastlap.kernels import log_partition, weighted_gram

SHAPES = [(64, 4), (256, 8), (1024, 64), (4096, 32), (100_000, 10), (20_000, 300), (4000, 1500)]
# The kernels' thresholds were not tuned on these.
OTHER_SHAPES = [(30, 17), (700, 3), (500, 150), (30_000, 45), (1500, 600)]
FORMS = {
    "C order": lambda X: X,
    "Fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "float32": lambda X: X.astype(np.float32),
    "int8": lambda X: np.round(2 * X).astype(np.int8),
}
STACK = 32
SCIPY_METHODS = ["BFGS", "L-BFGS-B", "SLSQP", "Newton-CG", "trust-ncg", "trust-krylov", "trust-exact"]
LEAST_RATIO, LEAST_MEAN = 0.95, 2
LEAST_SECONDS = 0.003  # of a timing
REST = 0.11  # seconds, in which the threads of the other side's BLAS stop spinning
THREADED_SECONDS = 5e-5  # a shorter call starts none
BLAS = ThreadpoolController()


def gram_by_roots(X, w):
    rooted = X * np.sqrt(w)[:, None]
    return rooted.T @ rooted


def gram_by_product(X, w):
    X = np.asarray(X, np.float64)
    return (X.T * w) @ X


def numpy_partition(psi, v, weights, order):
    """For one vector, or for a stack up to the gradient."""
    psi = np.asarray(psi, np.float64)
    masses = v @ psi.T
    peaks = masses.max(axis=-1, keepdims=True)
    masses -= peaks
    np.exp(masses, out=masses)
    masses *= weights
    totals = masses.sum(axis=-1, keepdims=True)
    phi = (peaks + np.log(totals))[..., 0]
    if order == 0:
        return (phi,)
    mean = masses @ psi / totals
    return (phi, mean) if order == 1 else (phi, mean, gram_by_roots(psi, masses / totals) - np.outer(mean, mean))


@numba.njit
def gram_in_numba(X, w):
    return weighted_gram(X, w)


@numba.njit
def partition_in_numba(psi, v, weights):
    return log_partition(psi, v, weights)


def seconds_of(job):
    """The least of three timings, after a call that is not counted."""
    calls = 1 + int(LEAST_SECONDS / timeit.timeit(job, number=1))
    return min(timeit.repeat(job, number=calls, repeat=3 if calls > 1 else 1)) / calls


def ratios_to_best(ours, peers):
    """How many times as fast each of ours is. The peer is the fastest of them, on its better number of threads."""
    for job in ours:
        for found, expected in zip(job(), peers[0](), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-8)
    heats = []
    for threads in (1, None):
        with BLAS.limit(limits=threads):
            heats += [(seconds_of(peer), peer, threads) for peer in peers]
    seconds, peer, threads = min(heats, key=lambda heat: heat[0])
    rest, ratios = REST if seconds > THREADED_SECONDS else 0, []
    for _ in range(3):
        time.sleep(rest)
        own = np.array([seconds_of(job) for job in ours])
        time.sleep(rest)
        with BLAS.limit(limits=threads):
            ratios.append(seconds_of(peer) / own)
    return np.median(ratios, axis=0)


def verdicts(name, ratios):
    mean, least = stats.gmean(list(ratios.values())), min(ratios, key=ratios.get)
    yield name, f"{mean:.1f} times as fast", "geometric mean", f"at least {LEAST_MEAN}", mean >= LEAST_MEAN
    yield name, f"{ratios[least]:.2f} times as fast", least, f"at least {LEAST_RATIO}", ratios[least] >= LEAST_RATIO


def dense_cell(X, v, w, stack):
    """The ratio for each kind of call."""
    bound = functools.partial
    grams = [bound(gram, X, w) for gram in (weighted_gram, gram_in_numba, gram_by_roots, gram_by_product)]
    hessians = [bound(kernel, X, v, w) for kernel in (log_partition, partition_in_numba)]
    cell = dict(zip(["gram", "gram, Numba"], ratios_to_best(grams[:2], grams[2:]), strict=True))
    cell["Hessian"], cell["Hessian, Numba"] = ratios_to_best(hessians, [bound(numpy_partition, X, v, w, 2)])
    for name, vectors, order in [("gradient", v, 1), ("value", v, 0), ("stack", stack, 1)]:
        jobs = [bound(kernel, X, vectors, w, order) for kernel in (log_partition, numpy_partition)]
        cell[name] = ratios_to_best(jobs[:1], jobs[1:])[0]
    return cell


def dense_kernels(shapes=SHAPES + OTHER_SHAPES, forms=FORMS):
    rng, ratios = np.random.default_rng(0), {}
    for n, p in shapes:
        table, w, stack = rng.normal(size=(n, p)), rng.random(n), rng.normal(size=(STACK, p)) / np.sqrt(p)
        for form in forms:
            cell = dense_cell(FORMS[form](table), stack[0], w, stack)
            print(f"{n} x {p}, {form}: " + "; ".join(f"{name} {ratio:.2f}" for name, ratio in cell.items()), flush=True)
            ratios |= {f"{name}, {n} x {p}, {form}": ratio for name, ratio in cell.items()}
    yield from verdicts("weighted_gram", {name: one for name, one in ratios.items() if name.startswith("gram")})
    yield from verdicts("log_partition", {name: one for name, one in ratios.items() if not name.startswith("gram")})


def basis_kernels():
    """NumPy is given the table of the basis at the nodes."""
    rng, ratios = np.random.default_rng(0), {}
    for kind in (fl.bases.Cosine, fl.bases.BSpline, fl.bases.Legendre):
        for size, nodes in [(4, 64), (32, 512), (256, 4096)]:
            basis, stack = kind(size, (0, 1)), rng.normal(size=(STACK, size)) / np.arange(1, size + 1)
            kernel = fl.kernels.LogPartition(basis, nodes)
            table = basis(kernel.points)
            for v, order in [(stack[0], 0), (stack[0], 1), (stack[0], 2), (stack, 0), (stack, 1)]:
                theirs = functools.partial(numpy_partition, table, v, kernel.weights, order)
                name = f"{kind.__name__}({size}), order {order}, v of shape {v.shape}"
                ratios[name] = ratios_to_best([functools.partial(kernel, v, order)], [theirs])[0]
                print(f"{name}: {ratios[name]:.2f}", flush=True)
    yield from verdicts("LogPartition", ratios)


def logistic_loss(n, p):
    X, y = logistic_data(n, p)
    return (
        lambda v: np.sum(np.logaddexp(0, eta := X @ v) - y * eta) + v @ v / 2,
        lambda v: (special.expit(X @ v) - y) @ X + v,
        lambda v: gram_by_roots(X, (means := special.expit(X @ v)) * (1 - means)) + np.eye(p),
        np.zeros(p),
    )


def minimisers():
    """Against the fastest of SciPy's methods. Each side has the loosest tol that comes within 1e-8 of the least."""
    problems = {f"logistic {n} x {p}": logistic_loss(n, p) for n, p in [(200, 5), (2000, 30), (5000, 200)]}
    for p in (2, 10, 100):
        problems[f"Rosenbrock {p}"] = optimize.rosen, optimize.rosen_der, optimize.rosen_hess, np.zeros(p)
    ratios = {}
    for name, (fun, jac, hess, x0) in problems.items():

        def solve(method, tol=None, fun=fun, jac=jac, hess=hess, x0=x0):
            with warnings.catch_warnings(action="ignore"):
                return optimize.minimize(fun, x0, jac=jac, hess=hess, method=method, tol=tol).fun

        least, peers = solve(fl.kernels.newton), {}
        for method in [fl.kernels.newton, *SCIPY_METHODS]:
            if tol := next((tol for tol in 10.0 ** -np.arange(2, 16) if solve(method, tol) < least + 1e-8), None):
                peers[method] = functools.partial(solve, method, tol)
        with BLAS.limit(limits=1):  # two threads are slower at each of these sizes
            own, *times = side_by_side(*peers.values(), rounds=5)
        ratios[name] = min(times) / own
        print(f"{name}: {ratios[name]:.2f} against {list(peers)[1 + np.argmin(times)]}", flush=True)
    yield from verdicts("newton", ratios)
