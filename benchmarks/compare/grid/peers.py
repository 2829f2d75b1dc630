"""Estimates and standard errors of the slopes, by scikit-learn, glum and statsmodels.

Each solver stops at its default tolerance, which is far looser than fastlap's. The first two get a faint ridge, without
which a level of a factor that has no events would have no estimate. They also keep a factor sparse.
"""

import functools

import formulaic
import numpy as np
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from scipy import linalg, sparse
from scipy.special import expit
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor, Ridge
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.miscmodels.tmodel import TLinearModel
from statsmodels.othermod.betareg import BetaModel

RIDGE = 0.01  # the precision of a normal prior
MAX_ITERATIONS = 1000


def _dense(X):
    return X.toarray() if sparse.issparse(X) else X


def _standard_errors(X, weights, dispersion):
    """scikit-learn has none, so they come from X'WX, with the intercept eliminated."""
    rooted = X if weights is None else X * np.sqrt(weights)[:, None]
    weights = np.ones(X.shape[0]) if weights is None else weights
    sums = X.T @ weights
    precision = _dense(rooted.T @ rooted) - np.outer(sums, sums / weights.sum()) + RIDGE * np.eye(len(sums))
    inverse_root, _ = linalg.lapack.dtrtri(linalg.cholesky(precision, check_finite=False))
    return np.sqrt(dispersion * np.square(inverse_root).sum(axis=1))


def by_sklearn(family, solver, problem):
    X, y = problem.X, problem.y
    options = {"solver": solver, "max_iter": MAX_ITERATIONS}
    if family == "gaussian":
        model = Ridge(alpha=RIDGE).fit(X, y)
        return model.coef_, _standard_errors(X, None, np.var(y - model.predict(X)))
    if family == "binomial":
        model = LogisticRegression(C=1 / RIDGE, **options).fit(X, y)
        means = expit(X @ model.coef_[0] + model.intercept_)
        return model.coef_[0], _standard_errors(X, means * (1 - means), 1)
    if family == "poisson":
        model = PoissonRegressor(alpha=RIDGE / len(y), **options).fit(X, y)
        return model.coef_, _standard_errors(X, model.predict(X), 1)
    model = GammaRegressor(alpha=RIDGE / len(y), **options).fit(X, y)
    return model.coef_, _standard_errors(X, None, np.var(y / model.predict(X)))


def by_glum(family, problem):
    X, y = problem.frame.drop(columns="y") if sparse.issparse(problem.X) else problem.X, problem.y
    model = GeneralizedLinearRegressor(family=family, alpha=RIDGE / len(y), l1_ratio=0, drop_first=True).fit(X, y)
    return model.coef_, model.std_errors(X, y, robust=False)[1:]


def by_statsmodels(model, problem, **options):
    X = _dense(problem.X)
    first = 0 if model is OrderedModel else 1  # its cuts take the place of an intercept
    result = model(problem.y, np.column_stack([np.ones(len(X)), X]) if first else X).fit(**options)
    slopes = slice(first, first + X.shape[1])
    if model in (sm.ZeroInflatedPoisson, sm.ZeroInflatedNegativeBinomialP):  # the share of extra zeros comes first
        slopes = slice(2, 2 + X.shape[1])
    return result.params[slopes], result.bse[slopes]


def _of_logs(peer, problem):
    return peer(problem._replace(y=np.log(problem.y)))


def _penalised(family):
    solvers = ["cholesky"] if family == "gaussian" else ["lbfgs", "newton-cholesky"]
    by_solver = {f"scikit-learn {solver}": functools.partial(by_sklearn, family, solver) for solver in solvers}
    return by_solver | {"glum": functools.partial(by_glum, family)}


def _by_likelihood(model, *methods):
    return {
        f"statsmodels {method}": functools.partial(
            by_statsmodels,
            model,
            method=method,
            disp=False,
            **({} if method == "newton" else {"maxiter": MAX_ITERATIONS}),
        )
        for method in methods
    }


_gamma_model = functools.partial(sm.GLM, family=sm.families.Gamma(sm.families.links.Log()))

# For each family, the peers by name. glum cannot estimate a negative binomial's shape, and none has a Weibull.
PEERS = {
    "gaussian": _penalised("gaussian") | {"statsmodels": functools.partial(by_statsmodels, sm.OLS)},
    "binomial": _penalised("binomial") | _by_likelihood(sm.Logit, "newton"),
    "probit": _by_likelihood(sm.Probit, "lbfgs", "newton"),
    "poisson": _penalised("poisson") | _by_likelihood(sm.Poisson, "newton"),
    "negative_binomial": _by_likelihood(sm.NegativeBinomialP, "lbfgs", "newton"),
    "gamma": _penalised("gamma") | {"statsmodels": functools.partial(by_statsmodels, _gamma_model)},
    "student_t": _by_likelihood(TLinearModel, "bfgs"),
    "beta": _by_likelihood(BetaModel, "lbfgs", "newton"),
    "ordinal": _by_likelihood(OrderedModel, "lbfgs"),
    "zero_inflated_poisson": _by_likelihood(sm.ZeroInflatedPoisson, "bfgs"),
    "zero_inflated_negative_binomial": _by_likelihood(sm.ZeroInflatedNegativeBinomialP, "bfgs"),
    "weibull": {},
}
PEERS["lognormal"] = {name: functools.partial(_of_logs, peer) for name, peer in PEERS["gaussian"].items()}
PEERS["binomial_t_prior"] = PEERS["binomial"]


def read_formula(problem):
    """What a formula adds to any peer's time. formulaic, which glum and statsmodels can use, is faster than patsy."""
    output = "sparse" if sparse.issparse(problem.X) else "numpy"
    return formulaic.model_matrix(problem.formula, problem.frame, output=output)
