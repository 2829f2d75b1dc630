"""Short log densities in the styles of many fields and many hands. Each records as it is written."""

# ruff: noqa: B007, B905, E731, E741

import collections
import functools
import itertools
import math
import operator
import sys

import numpy as np
import pytest
from numpy import exp, log, pi, sqrt
from scipy import constants, integrate, linalg, ndimage, special, stats
from scipy.special import expit, factorial, logsumexp

from support.recording import assert_replays

pd = pytest.importorskip("pandas")

r = np.random.default_rng(0)
n = 40
x = np.sort(r.uniform(0.1, 5, n))
y = 2 * x + r.normal(size=n)
yerr = r.uniform(0.5, 1, n)
k = r.poisson(3, n)
z = r.integers(0, 2, n)
g = r.integers(0, 4, n)
X = np.c_[np.ones(n), x, r.normal(size=n)]
yl = y.tolist()
H = r.integers(0, 2, (n, 5))
C = np.eye(n) + 0.3
df = pd.DataFrame(
    {"x": x, "y": y, "g": g, "z": z.astype(bool), "s": list("abcd" * 10), "t": pd.date_range("2020", periods=n)}
)
data = {"x": x, "y": y}

DENSITIES = []


def case(function):
    DENSITIES.append(function)
    return function


@case
def line_with_a_box_prior(theta):
    def lp(theta):
        m, b, log_f, _ = theta
        if -5.0 < m < 5 and 0.0 < b < 10.0 and -10.0 < log_f < 1.0:
            return 0.0
        return -np.inf

    l = lp(theta)
    if not np.isfinite(l):
        return -np.inf
    m, b, log_f, _ = theta
    model = m * x + b
    s2 = yerr**2 + model**2 * np.exp(2 * log_f)
    return l - 0.5 * np.sum((y - model) ** 2 / s2 + np.log(s2))


@case
def checks_of_bounds(p):
    B = [(0, 5)] * 4
    if not all(b[0] < v < b[1] for v, b in zip(p, B)):
        return -np.inf
    if (p < np.array(B)[:, 0]).any() or np.any(np.isnan(p)) or not np.all(np.isfinite(p)):
        return float("-inf")
    if any(t < 0 for t in p) or min(p) < 0 or np.inf in p:
        return -float("inf")
    return -p @ p


@case
def outliers(p):
    m, b, Q, V = p
    fg = -0.5 * (((m * x + b - y) / yerr) ** 2 + 2 * np.log(yerr))
    bg = -0.5 * (y**2 / (V + yerr**2) + np.log(V + yerr**2))
    return np.sum(np.logaddexp(fg + np.log(Q), bg + np.log(1.0 - Q)))


@case
def kepler(p):
    P, e, w, K = p
    M = 2 * pi * x / (P + 3) % (2 * pi)
    e = e / 2
    E = M.copy()
    for i in range(50):
        d = (E - e * np.sin(E) - M) / (1 - e * np.cos(E))
        E -= d
        if np.max(np.abs(d)) < 1e-12:
            break
    f = 2 * np.arctan2(sqrt(1 + e) * np.sin(E / 2), sqrt(1 - e) * np.cos(E / 2))
    return -0.5 * np.sum((y - K * (np.cos(f + w) + e * np.cos(w))) ** 2)


@case
def kepler_masked(p):
    M = x * p[0]
    e = p[1] / 2
    E = M.copy()
    todo = np.ones(n, bool)
    while todo.any():
        d = (E[todo] - e * np.sin(E[todo]) - M[todo]) / (1 - e * np.cos(E[todo]))
        E[todo] -= d
        todo = np.abs(E - e * np.sin(E) - M) > 1e-13
    return E.sum()


@case
def transit(p):
    ph = ((x - p[0] + 0.5 * p[1]) % p[1]) - 0.5 * p[1]
    f = np.ones_like(x)
    f[np.abs(ph) < 0.1] -= p[2]
    return -np.sum((y - f) ** 2)


@case
def supernova(p):
    zs = np.linspace(0, 5, 100)
    Ez = np.sqrt(p[0] * (1 + zs) ** 3 + 1 - p[0])
    dc = integrate.cumulative_trapezoid(1 / Ez, zs, initial=0)
    return -np.sum((y - 5 * np.log10((1 + x) * np.interp(x, zs, dc) * constants.c / 1e3 / p[1])) ** 2) / 100


@case
def broken_power_law(p):
    m = np.empty(n)
    lo = x < p[0] * 5
    m[lo] = (x[lo] / p[0]) ** p[1]
    m[~lo] = (x[~lo] / p[0]) ** -p[2]
    return -np.sum((y - m) ** 2)


@case
def spectrum(p):
    m = p[0] * np.exp(-0.5 * ((x - p[1]) / p[2]) ** 2)
    return -np.sum((y - ndimage.gaussian_filter1d(m, 1.5)) ** 2)


@case
def cash_statistic(p):
    mu = p[0] * x ** -p[1] + p[2]
    return np.sum(k * np.log(mu) - mu - np.log(factorial(k)))


@case
def correlated_errors(p):
    d = y - np.polyval(p, x)
    return -0.5 * np.dot(d, np.linalg.solve(C, d)) - 0.5 * d.T @ np.linalg.inv(C) @ d


@case
def occupancy(p):
    psi, q = expit(p[0] + p[1] * x), expit(p[2])
    ll = 0
    for i in range(n):
        h = H[i]
        if h.sum() > 0:
            ll += np.log(psi[i] * np.prod(q**h * (1 - q) ** (1 - h)))
        else:
            ll += np.log(psi[i] * (1 - q) ** len(h) + 1 - psi[i])
    return ll


@case
def repeated_counts(p):
    N = np.arange(30)
    return sum(np.log(np.sum(stats.poisson.pmf(N, 5 * p[0]) * stats.binom.pmf(c, N, p[1]))) for c in k[:6])


@case
def ricker(p):
    N = [p[0]]
    for t in range(1, n):
        N.append(N[-1] * math.exp(p[1] * (1 - N[-1] / p[2])))
    return -sum([(math.log(a) - b) ** 2 for a, b in zip(N, yl)]) / 10


@case
def leslie(p):
    L = np.zeros((3, 3))
    L[0, 1:] = p[:2]
    L[1, 0], L[2, 1] = p[2], p[3]
    N = np.ones(3)
    o = []
    for _ in range(8):
        N = L.dot(N)
        o += [N.sum()]
    return -((np.asarray(o) - y[:8]) ** 2).sum() + np.linalg.matrix_power(L, 3)[0, 0]


@case
def sir(p):
    S, I = np.zeros(n), np.zeros(n)
    S[0], I[0] = 0.99, 0.01
    for t in range(n - 1):
        new = min(p[0] * S[t] * I[t], S[t])
        S[t + 1] = S[t] - new
        I[t + 1] = max(I[t] + new - p[3] * I[t], 1e-9)
    return stats.poisson(100 * I).logpmf(k).sum()


@case
def tobit(p):
    xb = X.dot(p[:-1])
    s = abs(p[-1]) + 1
    c = y <= 2
    return stats.norm.logcdf((2 - xb[c]) / s).sum() + (stats.norm.logpdf((y[~c] - xb[~c]) / s) - math.log(s)).sum()


@case
def multinomial_logit(p):
    U = np.hstack((np.zeros((n, 1)), np.outer(x, p[:3])))
    U -= U.max(axis=1)[:, np.newaxis]
    P = np.exp(U)
    P /= P.sum(1, keepdims=True)
    return (
        np.log(P[range(n), g]).sum()
        + np.log(P[np.arange(n), g]).sum()
        + (pd.get_dummies(df.g).values * np.log(P)).sum()
    )


@case
def ordered_probit(p):
    cut = np.concatenate(([-np.inf], np.cumsum(p[:3]), [np.inf]))
    xb = p[3] * x
    return np.log(stats.norm.cdf(cut[g + 1] - xb) - stats.norm.cdf(cut[g] - xb)).sum()


@case
def kalman(p):
    F_ = np.array([[p[0], 1], [0, p[1]]])
    Q = np.diag(p[2:] ** 2)
    Hm = np.array([[1.0, 0]])
    m = np.zeros((2, 1))
    P = np.identity(2)
    ll = 0
    for o in y[:10]:
        m = F_ @ m
        P = F_ @ P @ F_.T + Q
        v = o - Hm @ m
        S = Hm @ P @ Hm.T + 1
        K = P @ Hm.T @ np.linalg.inv(S)
        m = m + K @ v
        P = (np.eye(2) - K @ Hm) @ P
        ll += -0.5 * (np.log(np.linalg.det(S)) + (v.T @ linalg.inv(S) @ v).item())
    return ll


@case
def threshold_garch(p):
    e = y - y.mean()
    h = np.repeat(np.var(e), n)
    for t in range(1, n):
        h[t] = p[0] + p[1] * e[t - 1] ** 2 * (e[t - 1] * p[3] < 0) + p[2] * h[t - 1]
    return -0.5 * np.sum(np.log(h) + e**2 / h)


@case
def cox(p):
    eta = X[:, 1:] @ p[:2]
    o = np.argsort(-y)
    return np.sum(z[o] * (eta[o] - np.log(np.cumsum(np.exp(eta[o]))))) + sum(
        np.log(np.exp(eta[y >= t]).sum()) for t in y[:3]
    )


@case
def learning_in_a_dict(p):
    Q = {0: 0.0, 1: 0.0}
    ll = 0
    for a, rw in zip(z, y):
        pr = np.exp(p[1] * np.array(list(Q.values())))
        pr = pr / sum(pr)
        ll += np.log(pr[a])
        Q[a] += p[0] * (rw - Q[a])
    return ll


@case
def learning_from_rows(p):
    Q = np.array([0.5, 0.5])
    ll = []
    for i, row in df.iterrows():
        c = int(row["z"])
        ll.append(special.log_softmax(p[0] * Q)[c])
        d = row.y - Q[c]
        Q[c] += (p[1] if d > 0 else p[2]) * d
    return np.nansum(ll)


@case
def named_parameters(p):
    d = dict(zip("abcd", p))
    f = lambda a, b, **kw: a * data["x"] + b
    return (
        -np.square(data["y"] - f(**d)).mean()
        + functools.reduce(operator.add, map(np.log, d.values()))
        + list(itertools.accumulate(p))[-1]
    )


@case
def changepoint(p):
    tau = int(p[0] * 30)
    lam = np.r_[np.repeat(p[1], tau), [p[2]] * (n - tau)]
    l2 = np.zeros(n)
    l2[:tau] = p[1]
    l2[tau:] = p[2]
    return np.sum(k * np.log(lam) - l2)


@case
def logit(w):
    pr = 1.0 / (1.0 + np.exp(-np.dot(X, w[:3])))
    pr = np.clip(pr, 1e-10, 1 - 1e-10)
    pr[pr == 0] = sys.float_info.epsilon
    return (
        np.sum(np.log(pr[z == 1]))
        + np.log(np.where(df.z, pr, 1 - pr)).sum()
        + (df.z * np.log(pr) + (~df.z) * np.log1p(-pr)).sum()
    )


@case
def mixture(p):
    w = np.append(p[:2] / 3, 1 - p[:2].sum() / 3)
    assert np.isclose(w.sum(), 1), f"bad {w}"
    return logsumexp([np.log(a) + stats.norm(m, 1).logpdf(y) for a, m in zip(w, p)], axis=0).sum()


@case
def hawkes(p):
    A = [0]
    for i in range(1, n):
        A.append(exp(-p[2] * (x[i] - x[i - 1])) * (1 + A[-1]))
    D = x[:, None] - x
    return sum(log(p[0] + p[1] * np.array(A))) + np.tril(np.exp(-p[2] * D), -1).sum() + np.sum(np.exp(-p[2] * D[D > 0]))


@case
def paired_comparisons(p):
    idx = {s: i for i, s in enumerate("abcd")}
    return (
        sum(np.log(expit(p[idx[a]] - p[b])) for a, b in zip(df.s, df.g))
        + p[df.s.map(idx)].sum()
        + p[pd.factorize(df.s)[0]].sum()
    )


@case
def seasonal(p):
    d = (df.t - df.t.min()).dt.days
    return -((df.y - p[0] * np.sin(2 * np.pi * d / 7 + p[1]) - p[2] * df.y.shift(1)) ** 2).sum()


@case
def covariance_by_its_factor(p):
    L = np.zeros((2, 2))
    L[np.tril_indices(2)] = p[:3]
    L[np.diag_indices(2)] = np.exp(np.diag(L))
    return stats.multivariate_normal.logpdf(X[:, 1:], cov=L @ L.T).sum()


@case
def huber(p):
    rr = y - p[0] * x * 4
    return (
        -sum(0.5 * t**2 if abs(t) < 1 else abs(t) - 0.5 for t in rr[:4])
        - np.percentile(np.abs(rr), 50)
        - stats.median_abs_deviation(y)
    )


@case
def gauss_hermite(p):
    t, w = np.polynomial.hermite.hermgauss(9)
    return np.log(np.exp(-((y[:, None] - p[0] * t) ** 2) / 9) @ w).sum()


@case
def numpy_from_its_source(p):
    return np.corrcoef(np.exp(p[0] * x), y)[0, 1] + np.kron(p[:2], p[2:]).sum() + np.unwrap(p)[1] + np.nanmedian(p)


@case
def stacks(p):
    return (
        np.array([[a * b for a in p] for b in p]).T.sum()
        + np.vstack([x * a for a in p]).mean(0) @ y
        + np.array([p[0] * x, np.ones(n)]).sum()
        + np.hstack([p[0], p[1:], 0]).sum()
        + np.sum([x, p[0] * x])
    )


@case
def toeplitz(p):
    return (
        linalg.toeplitz(p[0] ** np.arange(5)).sum()
        + linalg.block_diag(np.diag(p), p[0]).sum()
        + np.fromfunction(lambda i, j: p[0] ** abs(i - j), (4, 4)).sum()
    )


@case
def columns_of_residuals(p):
    d = df.copy()
    d["r"] = d.y - p[0] * d.x
    d["ll"] = stats.norm.logpdf(d.r, scale=p[1])
    d["w"] = p[2]
    return (
        d.groupby("g").ll.sum().sum()
        + d["w"].sum()
        + d[d.g > 0].r.pow(2).mean()
        + (d.r - d.groupby("g").r.transform("mean")).abs().sum()
        + d.ll.values[-1]
    )


@case
def parameters_in_a_series(p):
    s = pd.Series(p, index=list("abcd"))
    return s.a * s["b"] + s.sum() + s.to_dict()["c"] + np.exp(s).median()


@case
def result_of_one_entry(p):
    return np.array([p[0] * 2]) + p[1:2]


@case
def while_loop(p):
    t, s = 1.0, 0
    while t > 1e-14:
        s += t
        t *= p[0]
    return (
        s
        + np.float_power(p[0], 2)
        + np.e ** p[1]
        + 10 ** -p[2]
        + p[3] ** (1 / 3)
        + math.lgamma(p[0])
        + math.gamma(p[1])
        + math.erf(p[2])
        + math.factorial(3)
    )


@case
def errors_as_exceptions(p):
    with np.errstate(divide="raise", invalid="raise"):
        try:
            return np.log(p - 0.1).sum()
        except FloatingPointError:
            return -np.inf


@case
def pairs(p):
    return (
        sum((a - b) ** 2 for a, b in itertools.combinations(p, 2))
        + np.sum(np.diff(np.sort(p)) > 0)
        + p[::-1].cumsum()[::-1].argmax()
        + collections.Counter("aab")["a"] * p[0]
    )


@case
def binned_counts(p):
    edges = np.linspace(0, 5, 6)
    cnt, _ = np.histogram(x, edges)
    mu = n * np.diff(stats.expon.cdf(edges, scale=p[0] * 5))
    return np.sum(cnt * np.log(mu) - mu) + np.histogram(x, edges, weights=p[0] * y)[0][1]


@pytest.mark.parametrize("density", DENSITIES, ids=lambda density: density.__name__)
def test_it_replays(density):
    assert_replays(density, [0.52, 0.63, 0.44, 0.35], spread=0.003, rtol=1e-9, gradient_rtol=1e-5, step=1e-5)
