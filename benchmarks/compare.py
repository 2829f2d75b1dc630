"""The headline figures, each a ratio to a peer in the same run. Exits with 1 if a target is missed."""

import functools
import subprocess
import sys

import numpy as np
from scipy.special import betaln, expit, softmax, stdtr
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_info, threadpool_limits

import fastlap as fl
from benchmarks.prototype import numpy_mala
from benchmarks.suite.problems import logistic_data, student_grad, student_logp
from benchmarks.timing import side_by_side

SAMPLES = {
    "normal": "rng.normal(size=N)",
    "two modes": "rng.normal(size=N) + 4 * (rng.random(N) < 0.4)",
    "Cauchy": "rng.standard_cauchy(N)",
}
# Linux only. getrusage would not do: a child's peak there starts from its parent's.
MEMORY_SCRIPT = """
import numpy as np, fastlap as fl
def status(name):
    return 1024 * next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(name))
rng, N, x = np.random.default_rng(0), 10**4, np.empty(10**7)
for block in x.reshape(-1, N):
    block[:] = {sample}
before = status("VmRSS")
fl.density(x, rng=0).band(np.linspace(-4, 8, 200))
print(status("VmHWM") - before)
"""


def numpy_partition(psi, v, weights):
    heights = psi @ v
    peak = heights.max()
    mass = weights * np.exp(heights - peak)
    total = mass.sum()
    mass /= total
    mean = mass @ psi
    rooted = psi * np.sqrt(mass)[:, None]
    return peak + np.log(total), mean, rooted.T @ rooted - np.outer(mean, mean)


def against_numpy(label, job, psi, v, weights, target):
    """NumPy gets whichever is faster, one BLAS thread or all. fastlap uses one."""
    for ours, theirs in zip(job(), numpy_partition(psi, v, weights), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-11)
    pairs = []
    for threads in (1, None):
        with threadpool_limits(threads):
            pairs.append(side_by_side(job, lambda: numpy_partition(psi, v, weights)))
    ours, theirs = min(pairs, key=lambda pair: pair[1] / pair[0])
    detail = f"{ours * 1e6:.0f} us against {theirs * 1e6:.0f} us"
    return label, f"{theirs / ours:.1f} times as fast", detail, f"at least {target}", theirs / ours >= target


def partitions():
    rng = np.random.default_rng(0)
    basis, v = fl.bases.Cosine(256, (0, 1)), rng.normal(size=256) / np.arange(1, 257)
    kernel = fl.kernels.LogPartition(basis, 4096)
    yield against_numpy("256 cosines, 4096 nodes", lambda: kernel(v), basis(kernel.points), v, kernel.weights, 20)
    dense = rng.normal(size=(1024, 64)), v[:64], np.full(1024, 1 / 1024)
    yield against_numpy("dense 1024 x 64", lambda: fl.kernels.log_partition(*dense), *dense, 1.5)


def logistic_mode():
    """From raw arrays to the mode and covariance, at the loosest tolerance that lands each peer within 0.001 sd."""
    X, y = logistic_data(100_000, 50)

    def ours():
        return fl.laplace(fl.GLM(X, y, family="binomial", prior=fl.priors.Normal(1), intercept=False))

    def theirs(solver, tol):
        mode = LogisticRegression(solver=solver, tol=tol, max_iter=10_000, fit_intercept=False).fit(X, y).coef_[0]
        means = expit(X @ mode)
        rooted = X * np.sqrt(means * (1 - means))[:, None]
        return mode, np.linalg.inv(rooted.T @ rooted + np.eye(50))

    lap, peers = ours(), {}
    for solver in ("lbfgs", "newton-cholesky", "newton-cg", "liblinear"):
        for tol in 10.0 ** -np.arange(2, 11):
            mode, cov = theirs(solver, tol)
            if np.abs((mode - lap.mode) / lap.sd).max() < 1e-3:
                np.testing.assert_allclose(np.sqrt(np.diag(cov)), lap.sd, rtol=1e-4)
                peers[solver] = functools.partial(theirs, solver, tol)
                break
    races = []
    for threads in (1, None):
        with threadpool_limits(threads):
            own, *times = side_by_side(ours, *peers.values(), rounds=7, rest=0.2)
        races += [(time / own, own, time, solver) for time, solver in zip(times, peers, strict=True)]
    ratio, own, time, solver = min(races)
    detail = f"{own * 1e3:.0f} ms against {time * 1e3:.0f} ms ({solver})"
    yield "logistic 1e5 x 50", f"{ratio:.1f} times as fast", detail, "at least 3", ratio >= 3


def checked_fit():
    """Of a model that is already built, since building it would add the same time to both."""
    model = fl.GLM(*logistic_data(1_000_000, 20), family="binomial")
    checked, plain = side_by_side(lambda: fl.fit(model).interval(), lambda: fl.fit(model, method="laplace").interval())
    detail = f"{checked * 1e3:.0f} ms against {plain * 1e3:.0f} ms unchecked"
    yield "checked fit, 1e6 x 20", f"{checked / plain:.2f} times as long", detail, "at most 2", checked / plain <= 2


def bounds():
    """The true distance comes from plain NumPy, with a standard error of 1%."""
    X, y = logistic_data(100_000, 5)
    lap = fl.laplace(fl.GLM(X, y, family="binomial", prior=fl.priors.Normal(2.5), intercept=False))
    z, log_ratios = np.random.default_rng(0).normal(size=(20_000, 5)), []
    for noise, v in zip(z, lap.mode + z @ np.linalg.cholesky(lap.cov).T, strict=True):
        eta = X @ v
        log_ratios.append(y @ eta - np.log1p(np.exp(eta)).sum() - v @ v / (2 * 2.5**2) + noise @ noise / 2)
    truth, found = np.abs(softmax(log_ratios) - 1 / len(z)).sum() / 2, fl.accuracy(lap, rng=0)
    for name, limit in [("bound", 1.5), ("certified_bound", 5)]:
        ratio = getattr(found, name) / truth
        detail = f"{getattr(found, name):.5f} against {truth:.5f}"
        yield f"{name}, 1e5 x 5", f"{ratio:.2f} times the TV", detail, f"1 to {limit}", 1 <= ratio <= limit


def robit_gradient():
    """The log-likelihood and its gradient in the coefficients, on 5000 distinct rows and one thread."""
    X, y = logistic_data(5000, 3)
    signed, v = X * (2 * y[:, None] - 1), np.array([1.5, -2.0, 1.0])

    def theirs(df):
        eta = signed @ v
        cdf = stdtr(df, eta)
        densities = np.exp(-(df + 1) / 2 * np.log1p(eta * eta / df) - betaln(df / 2, 0.5)) / np.sqrt(df)
        return np.log(cdf).sum(), densities / cdf @ signed

    for df in (0.487, 4.0, 30.5):
        target = fl.GLM(X, y, family=fl.families.Robit(df), prior=fl.priors.Flat(), intercept=False).target(1)
        np.testing.assert_allclose(np.hstack(target(v, 1)), np.hstack(theirs(df)), rtol=1e-10)
        own, time = side_by_side(functools.partial(target, v, 1), functools.partial(theirs, df))
        detail = f"{own * 1e6:.0f} us against {time * 1e6:.0f} us"
        yield f"robit 5000 x 3, df {df}", f"{time / own:.1f} times as fast", detail, "at least 10", time / own >= 10


def custom_mala():
    """One chain on one thread, with the same start, preconditioner, step size and length. Compiling is left out."""
    args, draws = (np.linspace(0.5, 2, 10), 7.0), 50_000
    model = fl.Custom(student_logp, np.ones(10), grad=student_grad, args=args)
    cov = fl.laplace(model).cov

    def ours():
        settings = {"init": np.zeros(10), "cov": cov, "step_size": 1, "warmup": 0}
        return fl.sample(model, method="mala", draws=draws, chains=1, rng=0, threads=1, **settings)

    def theirs():
        return numpy_mala(
            lambda v: student_logp(v, *args), lambda v: student_grad(v, *args), np.zeros(10), cov, 1, draws
        )

    run = ours()
    assert np.all(np.abs(theirs().std(axis=0) - run.sd) < 5 * np.sqrt(2) * run.mcse_sd)
    own, time = side_by_side(ours, theirs, rounds=7)
    detail = f"{own / draws * 1e6:.2f} us against {time / draws * 1e6:.1f} us a draw"
    yield "MALA, Custom, 10-D", f"{time / own:.0f} times as fast", detail, "at least 20", time / own >= 20


def python(code):
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout


def cold_starts():
    for name, sample in SAMPLES.items():
        code = (
            "import numpy as np, fastlap as fl; rng, N = np.random.default_rng(0), 1000; "
            f"fl.density({sample}).band(np.linspace(-4, 8, 200))"
        )
        ours, theirs = side_by_side(lambda code=code: python(code), lambda: python("import numpy, scipy.linalg"))
        detail = f"{ours * 1e3:.0f} ms against {theirs * 1e3:.0f} ms"
        yield f"new process, {name}", f"{ours / theirs:.2f} times as long", detail, "at most 2", ours / theirs <= 2


def memory():
    for name, sample in SAMPLES.items():
        extra = int(python(MEMORY_SCRIPT.format(sample=sample))) / 1e6
        yield f"1e7 points, {name}", f"{extra:.0f} MB", "peak beyond the data", "under 50", extra < 50


def main(*names):
    """The arguments, if any, name the comparisons to run."""
    blas = {
        f"{pool['internal_api']} {pool.get('architecture', '')}" for pool in threadpool_info() if "architecture" in pool
    }
    print(f"SIMD path {fl.kernels.simd_path()}; NumPy {np.__version__} on {', '.join(blas)}")
    all_met = True
    for rows in (partitions, logistic_mode, checked_fit, bounds, robit_gradient, custom_mala, cold_starts, memory):
        for label, result, detail, target, met in rows() if not names or rows.__name__ in names else ():
            print(f"{label:26}{result:22}{detail:40}{target:14}{'met' if met else 'MISSED'}", flush=True)
            all_met &= met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
