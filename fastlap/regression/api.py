"""`glm`, the one call that fits a regression."""

from typing import Any

from numpy.typing import ArrayLike

from fastlap._util.threads import serial_blas
from fastlap._util.weights import WeightKind
from fastlap.engine.fit import fit, require_fit_options
from fastlap.families import Family
from fastlap.regression.data.missing import Missing
from fastlap.regression.model.glm import GLM
from fastlap.regression.model.named_priors import GivenPrior
from fastlap.regression.results.fit import GLMFit


@serial_blas
def glm(
    X: Any,
    y: Any = None,
    *,
    data: Any = None,
    family: Family | str = "gaussian",
    link: str | None = None,
    prior: GivenPrior = None,
    scale_prior: GivenPrior = None,
    offset: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    weight_kind: WeightKind | None = None,
    trials: ArrayLike | None = None,
    censored: ArrayLike | None = None,
    missing: Missing = "raise",
    intercept: bool = True,
    **fit_options: Any,
) -> GLMFit:
    """Fit a generalised linear model, and check its posterior.

    Parameters
    ----------
    X : array_like of shape (n, p), frame, sparse matrix, Dask collection or str
        The predictors, or a formula such as "y ~ x + group", or "y ~ s(t) + (1 + x | group)" for a mixed model.
    y : array_like of shape (n,), or frame
        The response. For a binary family it may be text, booleans or categories of two levels, of which the second
        is the event. After a formula, this place may hold `data` instead.
    data : frame or dict of columns, optional
        Where a formula finds its columns.
    family : str or Family, default "gaussian"
        "gaussian", "binomial", "probit", "poisson", "negative_binomial", "gamma", "beta", "weibull", "lognormal",
        or one of `fl.families`.
    link : str, optional
        Another link than the family's usual one, such as "cloglog" for "binomial". Each family lists its own.
    prior : Prior or dict, optional
        The prior on the coefficients, intercept included, in the units of the data. The default is a normal prior that
        yields to the data, and does not depend on how the columns are coded. A dict gives priors to some coefficients
        or terms by name, and leaves the rest at the default.
    scale_prior : Prior or dict, optional
        For a formula with terms such as (1 | g) or s(x), the prior on each of their sds, such as
        `fl.priors.Gamma(1, 0.5)`, or a dict of them by name. The default is scaled to the data.
    offset : float, array_like of shape (n,) or str, optional
        What is added to the linear predictor, or the name of its column.
    weights : float, array_like of shape (n,) or str, optional
        The weight of each row, or the name of their column. A weight of zero removes the row.
    weight_kind : {"counts", "sampling"}, optional
        "counts" if a weight of 3 is three copies of the row, or "sampling" if weights are inverse chances of being
        sampled, on any scale. None means counts, but refuses fractional weights whose mean is far from 1.
    trials : int, array_like of shape (n,) or str, optional
        For a binary family, the number of trials in each row, or the name of their column. y then has the numbers of
        successes, or their proportions.
    censored : array_like of shape (n,) or str, optional
        For "weibull", "lognormal" and "gaussian": 0 or False where y is exact, 1 or True where the truth is above y,
        and -1 where it is below; or the name of such a column. This is the opposite of an event indicator.
    missing : {"raise", "drop"}, default "raise"
        What to do with a row that has a missing value in a column that the model uses. The printout counts any that
        are dropped.
    intercept : bool, default True
        Put a column of ones first, unless X has a constant column.
    **fit_options
        Passed to `fit`, such as `method`, `rng` and `threads`.

    Returns
    -------
    GLMFit
        The posterior of the coefficients, and then of any dispersion that was not given. Its `model` is the `GLM`.
        With random effects or smooths it is a `MixedFit`, which has their sds and correlations too.

    Raises
    ------
    ValueError
        If the data have a value that is missing or infinite, or that the family cannot produce.
    InferenceError
        If the posterior is improper, as with separated data under a flat prior, or no method can vouch for its answer.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> dose = rng.normal(size=5000)
    >>> cured = rng.logistic(size=5000) < 2 * dose - 1
    >>> fit = fl.glm(dose, cured, family="binomial", rng=0)
    >>> fit.mean.round()
    array([-1.,  2.])

    A formula names the coefficients, and codes factors.

    >>> table = {"events": [100, 300], "arm": ["control", "treated"]}
    >>> fit = fl.glm("events ~ arm", data=table, family="poisson", rng=0)
    >>> fit.names
    ['Intercept', 'arm[T.treated]']
    >>> fit.predict(table).round(-1)
    array([100., 300.])
    """
    require_fit_options("glm", fit_options)
    model = GLM(
        X,
        y,
        data=data,
        family=family,
        link=link,
        prior=prior,
        scale_prior=scale_prior,
        offset=offset,
        weights=weights,
        weight_kind=weight_kind,
        trials=trials,
        censored=censored,
        missing=missing,
        intercept=intercept,
        threads=fit_options.get("threads"),
    )
    return GLMFit(fit(model, **fit_options))
