"""Priors that balance bias against variance (sections 4.2 and 4.3)."""

import math

import numpy as np

from fastlap._util import checks
from fastlap._util.threads import serial_blas
from fastlap.engine.laplace.approximation import laplace
from fastlap.engine.model.user_model import UserModel, require_model
from fastlap.priors import Sobolev, Truncation
from fastlap.theory import parts


@serial_blas
def balance(model: UserModel) -> float:
    """The w that solves p(w) = w, where p(w) = tr(F (F + w G^2)^-1) and F is taken at the model's own mode.

    If the truth has |G v| <= 1, then w times the model's prior precision balances bias and variance, to within a
    constant. So `Sobolev(s, w0)` becomes `Sobolev(s, w0 / w)`.
    """
    from scipy.optimize import brentq

    require_model(model)
    lap, prior = laplace(model), parts.gaussian_prior(model, "balance")
    penalty = parts.whitened(lap, prior.precision(lap.centre))
    if not penalty.any():
        raise ValueError(f"balance has no precision to scale in prior={model.prior}. Use one such as Sobolev(2, 1).")
    shares, axes = np.linalg.eigh(penalty)
    shares, informed = np.clip(shares, 0, 1), np.maximum(np.sum(axes * (parts.information(lap) @ axes), axis=0), 0)

    def excess(log_w: float) -> float:
        w = math.exp(log_w)
        return float(np.sum(informed / (1 - shares + w * shares))) - w

    return math.exp(brentq(excess, -100, math.log(2 * model.coordinates.dim), xtol=1e-13)) if excess(-100) > 0 else 0.0


def sobolev_w(n: float, s: float, s0: float, w0: float = 1.0) -> float:
    """The w for which `Sobolev(s, w)` has the optimal rate from n observations: m0^(2 s) / n.

    The truth is taken to have sum j^(2 s0) v_j^2 <= w0. The paper needs s > 1/2 and s >= s0, and advises 4 or 5.
    """
    kept, s = _rate_optimal_size(n, s0, w0), checks.between("s", s, 0.5, 32)
    if s < s0:
        raise ValueError(f"s={s:g} is below s0={s0:g}, and a prior rougher than the truth loses the rate. Raise s.")
    return kept ** (2 * s) / float(n)


def sobolev_prior(n: float, s: float, s0: float, w0: float = 1.0) -> Sobolev:
    """`Sobolev(s, sobolev_w(n, s, s0, w0))`."""
    return Sobolev(s, sobolev_w(n, s, s0, w0))


def truncation_prior(n: float, s0: float, w0: float = 1.0) -> Truncation:
    """Keeps the m0 = (w0 n)^(1 / (2 s0 + 1)) coefficients that give the optimal rate."""
    return Truncation(max(1, round(_rate_optimal_size(n, s0, w0))))


def _rate_optimal_size(n: float, s0: float, w0: float) -> float:
    return (checks.between("w0", w0, 0) * checks.between("n", n, 0)) ** (1 / (2 * checks.between("s0", s0, 0) + 1))
