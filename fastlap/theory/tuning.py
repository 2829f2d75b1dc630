"""Priors that balance bias against variance (sections 4.2 and 4.3)."""

import math

import numpy as np

from fastlap._util import checks
from fastlap._util.threads import serial_blas
from fastlap.engine.laplace.approximation import laplace
from fastlap.engine.model.user_model import UserModel, require_model
from fastlap.priors import Sobolev, Truncation
from fastlap.priors.gaussian import MAX_SMOOTHNESS
from fastlap.theory import parts

LEAST_LOG_W = -100  # a root below this means that the data determine nothing, and is given as zero
LOG_W_TOLERANCE = 1e-13  # near rounding, since each step of the search costs only a sum of dim terms


@serial_blas
def balance(model: UserModel) -> float:
    """Find the multiple of a model's prior precision that balances bias against variance (Theorem 4.5).

    It does so to within a constant, if the truth has |G v| <= 1. So `Sobolev(s, w0)` becomes `Sobolev(s, w0 / w)`.

    Parameters
    ----------
    model : LogDensity, GLM or Custom
        A model with a Gaussian prior that is not flat.

    Returns
    -------
    float
        The w that solves p(w) = w, where p(w) = tr(F (F + w G^2)^-1) and F is taken at the model's own mode.

    Examples
    --------
    Here p(w) = 2 / (1 + w).

    >>> model = fl.GLM(np.eye(2), [1, 3], family=fl.families.Gaussian(1), prior=fl.priors.Normal(1), intercept=False)
    >>> round(fl.theory.balance(model), 2)
    1.0
    """
    from scipy.optimize import brentq

    require_model(model)
    lap = laplace(model)
    penalty = parts.whitened(lap, parts.gaussian_prior(model, "balance").precision(lap.centre))
    if not penalty.any():
        raise ValueError(f"balance has no precision to scale in prior={model.prior}. Use one such as Sobolev(2, 1).")
    # Along these axes F and G^2 are both diagonal, so p(w) is a sum.
    prior_shares, axes = np.linalg.eigh(penalty)
    prior_shares = np.clip(prior_shares, 0, 1)
    likelihood_shares = np.maximum(np.sum(axes * (parts.information(lap) @ axes), axis=0), 0)

    def excess(log_w: float) -> float:
        w = math.exp(log_w)
        return float(np.sum(likelihood_shares / (1 - prior_shares + w * prior_shares))) - w

    if not excess(LEAST_LOG_W) > 0:
        return 0.0
    above_root = math.log(2 * model.coordinates.dim)  # p(w) is at most dim
    return math.exp(brentq(excess, LEAST_LOG_W, above_root, xtol=LOG_W_TOLERANCE))


def sobolev_w(n: float, s: float, s0: float, w0: float = 1.0) -> float:
    """Find the w for which `Sobolev(s, w)` has the optimal rate (section 4.3).

    Parameters
    ----------
    n : float
        The number of observations.
    s : float
        The prior's smoothness. The paper needs s > 1/2 and s >= s0, and advises 4 or 5.
    s0, w0 : float
        The truth's smoothness and size: its coefficients have sum j^(2 s0) v_j^2 <= w0.

    Returns
    -------
    float
        m0^(2 s) / n, where m0 = (w0 n)^(1 / (2 s0 + 1)).

    Examples
    --------
    >>> round(fl.theory.sobolev_w(100_000, s=4, s0=2))
    1000
    """
    size = _rate_optimal_size(n, s0, w0)
    s = checks.between("s", s, 0.5, MAX_SMOOTHNESS)
    if s < s0:
        raise ValueError(f"s={s:g} is below s0={s0:g}, and a prior rougher than the truth loses the rate. Raise s.")
    return size ** (2 * s) / float(n)


def sobolev_prior(n: float, s: float, s0: float, w0: float = 1.0) -> Sobolev:
    """Build the Sobolev prior that has the optimal rate (section 4.3).

    Parameters
    ----------
    n : float
        The number of observations.
    s : float
        The prior's smoothness, above 1/2 and at least s0.
    s0, w0 : float
        The truth's smoothness and size: its coefficients have sum j^(2 s0) v_j^2 <= w0.

    Returns
    -------
    Sobolev
        `Sobolev(s, sobolev_w(n, s, s0, w0))`.

    Examples
    --------
    >>> fl.theory.sobolev_prior(100_000, s=4, s0=2)
    Sobolev(s=4, w=1000)
    """
    return Sobolev(s, sobolev_w(n, s, s0, w0))


def truncation_prior(n: float, s0: float, w0: float = 1.0) -> Truncation:
    """Build the prior that keeps as many coefficients as give the optimal rate (section 4.3).

    Parameters
    ----------
    n : float
        The number of observations.
    s0, w0 : float
        The truth's smoothness and size: its coefficients have sum j^(2 s0) v_j^2 <= w0.

    Returns
    -------
    Truncation
        It keeps the first m0 = (w0 n)^(1 / (2 s0 + 1)) coefficients, and at least one.

    Examples
    --------
    >>> fl.theory.truncation_prior(100_000, s0=2)
    Truncation(10)
    """
    return Truncation(max(1, round(_rate_optimal_size(n, s0, w0))))


def _rate_optimal_size(n: float, s0: float, w0: float) -> float:
    """m0 of section 4.3: how many coefficients the data determine."""
    w0, n, s0 = checks.between("w0", w0, 0), checks.between("n", n, 0), checks.between("s0", s0, 0)
    return (w0 * n) ** (1 / (2 * s0 + 1))
