"""The ladder's first rung: a posterior that is normal, or normal given one scale, needs no approximation.

It comes before the search for modes, which it does not need. The scale is integrated out by the trapezoid rule, whose
error falls exponentially with the number of nodes.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlap._core.optimise.newton import maximise
from fastlap._util.types import Array
from fastlap.engine.laplace.approximation import gaussian_at_mode
from fastlap.engine.laplace.quadratic import precision_if_smooth
from fastlap.engine.model.contract import Model
from fastlap.engine.model.user_model import UserModel
from fastlap.engine.results.answers import Gaussian
from fastlap.engine.results.laplace import Laplace, laplace_at_optimum
from fastlap.engine.results.posterior import PosteriorData
from fastlap.engine.results.scale_mixture import GivenScale, ScaleMixture, ScaleTable
from fastlap.engine.results.wording import EXACT

# The log density is a sum of terms that each change over about one unit of the log scale. So a scan at this step sees
# every mode, however narrow, and the trapezoid rule needs no finer one where the density is wide.
SCAN_STEP = 0.25
DEPTH = 45  # nats below the top to which the table goes, which is past any tail that a float can ask for
BULK = 12  # nats below the top within which the curvature sets the steps
# The rule's step in sds, at which a normal's integral has a relative error of 2 exp(-2 pi^2 / step^2), or 1e-13.
RULE_STEP = 0.8
# The table has this many steps for each of those, so that interpolation gives quantiles to about 1e-4 sd.
TABLE_STEPS = 8
MOST_DIVISIONS = 128  # of a step in one round, so that few nodes are wasted around a narrow mode
PROFILE_STEP = 0.02  # in the search for the joint mode, which Newton's method finishes


class ConditionallyNormal(NamedTuple):
    """A posterior whose last coordinate is the log of a scale, and whose others are `normal` given it.

    `marginal` takes log scales, and gives a row of their log densities and one of the second derivatives. Plus
    `log_constant`, that is the log of the model's target with the others integrated out. All its mass lies between
    `low` and `high`.
    """

    normal: GivenScale
    marginal: Callable[[Array], Array]
    low: float
    high: float
    log_constant: float = 0.0


class HasExactPosterior(ABC):
    """A model that may know its posterior in closed form, or but for one integral."""

    @property
    @abstractmethod
    def is_normal(self) -> bool:
        """Whether the target is quadratic."""

    @abstractmethod
    def conditionally_normal(self, threads: int) -> ConditionallyNormal | None:
        """The posterior on the internal scale, if it has that form."""


def exact_posterior(model: UserModel, seed: int, threads: int) -> PosteriorData | None:
    """The outcome of a fit, or None if the model has no exact posterior."""
    if model.hypers or not isinstance(model, HasExactPosterior):
        return None
    if model.is_normal:
        laplace = gaussian_at_mode(model, threads)
        normal = Gaussian(laplace, seed, "exact")
        return PosteriorData.of_model(model, laplace, normal, EXACT, "The posterior is exactly normal.")
    posterior = model.conditionally_normal(threads)
    if posterior is None:
        return None
    table, log_mass = _tabulate(posterior)
    log_evidence = log_mass + posterior.log_constant + model.log_constant if model.traits.proper else None
    answer = ScaleMixture(posterior.normal.through(model.coordinates.shear), table, log_evidence, seed)
    diagnostics = f"The posterior is normal given {model.names[-1]}, which is integrated out by quadrature."
    top = float(table.log_scales[table.log_densities.argmax()])
    deferred_laplace = functools.partial(_laplace_below, top, model, posterior)
    return PosteriorData.of_model(model, deferred_laplace, answer, EXACT, diagnostics)


def _tabulate(posterior: ConditionallyNormal) -> tuple[ScaleTable, float]:
    """The table, and the log of its integral. Each round divides the steps around the nodes that may have mass."""
    step = SCAN_STEP
    ticks = np.arange(math.ceil((posterior.high - posterior.low) / step) + 1.0)  # the nodes, in steps from the low end
    while True:
        log_scales = posterior.low + step * ticks
        values, curvatures = posterior.marginal(log_scales)
        top, sharpness = float(values.max()), np.abs(curvatures)
        reach = values + sharpness * (step**2 / 2)  # a peak beside a node is higher by about a quarter of this at most
        in_bulk = reach > top - BULK
        rule_step = _rule_step(sharpness[in_bulk])
        if step * TABLE_STEPS <= rule_step:
            break
        matters = np.convolve(reach > top - DEPTH, [True] * 3)[1:-1]  # with both neighbours
        divisions = min(math.floor(step * TABLE_STEPS / rule_step + 1.1), MOST_DIVISIONS)
        ticks = np.add.outer(ticks[matters] * divisions - divisions // 2, np.arange(divisions)).ravel()
        step /= divisions

    # The rule must also follow the conditional means, which move by 2 t pulls / L^(3/2) sds for a unit of the log.
    normal, nodes = posterior.normal, log_scales[in_bulk][::TABLE_STEPS]
    variances = normal.moments(nodes)[1]
    speeds = 2 * np.exp(-2 * (nodes - normal.reference))[:, None] * variances * normal.pulls
    rule_step = min(rule_step, _rule_step((speeds * variances * speeds).sum(axis=1) + sharpness[in_bulk].max()))
    kept = values > top - DEPTH
    table = ScaleTable(log_scales[kept], values[kept], max(int(rule_step / step), 1))
    return table, top + math.log(step * np.exp(table.log_densities - top).sum())


def _rule_step(curvatures: Array) -> float:
    return RULE_STEP / math.sqrt(max(curvatures.max(), (RULE_STEP / SCAN_STEP) ** 2))


def _laplace_below(top: float, model: Model, posterior: ConditionallyNormal) -> Laplace | None:
    """The Gaussian at the joint mode that belongs to the marginal's `top`, or None if the density rises into a funnel.

    The others narrow as the scale falls, so that mode is the first that the joint density has on the way down.
    """
    log_scales = np.arange(top + SCAN_STEP, posterior.low, -PROFILE_STEP)
    profile = posterior.marginal(log_scales)[0] - np.log(posterior.normal.moments(log_scales)[1]).sum(axis=1) / 2
    rises = np.diff(profile) > 0
    peaks = log_scales[1:-1][rises[:-1] & ~rises[1:]]
    if not len(peaks):
        return None
    start = posterior.normal.at(np.zeros(1), peaks[:1])[0]
    target = model.target()
    optimum = maximise(target, np.append(start, peaks[0]))
    precision = precision_if_smooth(model, target, optimum)
    return None if precision is None else laplace_at_optimum(model, optimum, precision)
