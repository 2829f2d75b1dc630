"""Where to look for a regression's other modes."""

import numpy as np

from fastlap._core.optimise.newton import maximise
from fastlap._util.types import Array
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.laplace.mode_search import Sources
from fastlap.engine.model.precision import DensePrecision
from fastlap.priors import Flat
from fastlap.regression.default_prior.robust_fits import robust_starts
from fastlap.regression.model.parts import Parts
from fastlap.regression.model.prior import CoefficientPrior

# The likelihood's maximum is only a start, so it need not be found well, and it may not exist. Neither is critical.
ROUGH_DECREMENT = 0.01
MOST_NEWTON_STEPS = 20
# Further starts add these to the log dispersion, which multiplies it by about 20 and 3000. The dispersion that would
# explain a misfit can be of any size, and Newton's method does the rest.
LOG_DISPERSION_STEPS = (3, 8)

# A mode that is this many nats lower has no mass that matters.
NEGLIGIBLE_FALL = 10
# With this many observations for each nat, the likelihood has lost them before a dispersion changes by a third.
OBSERVATIONS_PER_NAT = 10
# A prior makes no mode if its convexity is under this share of the likelihood's curvature, which can then fall as far.
MOST_CONVEXITY = 0.2


def sources_of_modes(parts: Parts, first: LocalGaussian) -> Sources:
    """Plentiful data rule out the modes that a prior could make, and those of a log-concave family's dispersion.

    Another mode can gain no more than this one falls short of the highest prior and the highest likelihood. So it lies
    where the log-likelihood is within that many nats of its top. With many observations for each of those nats, the
    likelihood is all but normal so far out.
    """
    prior, laplace, p = parts.prior, first.laplace, parts.data.layout.p
    most_shortfall = (parts.data.n - p) / OBSERVATIONS_PER_NAT - NEGLIGIBLE_FALL
    if laplace is None or most_shortfall <= 0 or parts.family.heaviest_tail:
        return Sources()
    if prior.default:  # which yields to the data
        return Sources(likelihood=not parts.family.log_concave, prior=False)
    log_prior = prior.form.compile()
    value, gradient, hessian = log_prior(laplace.mode[:p])
    try:
        cov = DensePrecision.from_matrix(laplace.precision[:p, :p] + hessian).dense_covariance()  # the likelihood's
    except np.linalg.LinAlgError:
        return Sources()
    if not log_prior(prior.form.mean)[0] - value + gradient @ cov @ gradient / 2 < most_shortfall:
        return Sources()
    convexity = prior.form.convexity(laplace.mode[:p] - cov @ gradient, cov)
    return Sources(likelihood=not parts.family.log_concave, prior=not convexity < MOST_CONVEXITY)


def other_starts(parts: Parts, threads: int) -> list[Array]:
    """Those that take other rows as outliers, and those of a prior in conflict with the data."""
    starts = [] if parts.prior.default else _starts_in_conflict(parts, threads)  # the default yields to the data
    if parts.family.heaviest_tail and parts.likelihood.is_probability:
        rows, family = parts.likelihood.design.rows, parts.dispersion.conditional_family
        starts += robust_starts(rows, family, parts.null_fit, parts.mode(threads).point[: parts.data.layout.p])
    return starts


def _starts_in_conflict(parts: Parts, threads: int) -> list[Array]:
    """The prior and the data each have a mode. The prior's may blame the misfit on the noise."""
    by_prior = parts.point(parts.prior.to_internal(parts.prior.form.mean))
    flat = parts._replace(prior=CoefficientPrior.on_named_coefficients(Flat(), parts.data))  # in the same coding
    by_data = maximise(
        flat.target(threads), flat.start(threads), tolerance=ROUGH_DECREMENT, max_iterations=MOST_NEWTON_STEPS
    )
    starts = [by_prior, by_data.point]
    if parts.family.infers_dispersion:
        for step in LOG_DISPERSION_STEPS:
            noisier = by_prior.copy()
            noisier[-1] += step
            starts.append(noisier)
    return starts
