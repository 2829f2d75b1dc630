"""The end of a climb: Newton's method, for the last digits of the mode and for the Hessian there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastlap._core.optimise.newton import Optimum, Outcome, maximise
from fastlap._core.targets.affine import Affine
from fastlap._core.targets.differences import Differenced
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.laplace.ascent import Ascent
from fastlap.engine.laplace.quadratic import precision_if_smooth
from fastlap.engine.model.contract import Model
from fastlap.engine.model.precision import Precision

# Newton's method starts next to the mode if there is one, so it needs few steps. Above this dimension it gets fewer
# still, as each Hessian then takes a thousand values or more.
MAX_NEWTON_STEPS = 10
MAX_NEWTON_STEPS_IF_LARGE = 4
LARGE_DIM = 20
# It has done all it can once the gain that it expects is within this many rounding errors.
HIDDEN_GAIN = 3

# Below this `_thinness` of a Hessian, differences along the coordinates leave its widest direction few digits. With
# noisy values they do so sooner, at this multiple of the noise: at 1e-5 nats they leave an sd three digits at best.
THIN = 1e-4
THIN_PER_ROUNDING = 1e5
# Below this, double precision itself leaves it about one digit.
TOO_THIN = 1e-14
# Noise also blurs the climb's own axes. Each Hessian along them then mends them in part, and this many are tried.
NOISY_CORRECTIONS = 3


class Summit(NamedTuple):
    """Where a climb ended. `precision` is None unless that is a mode at which the log density is quadratic.

    `rounding` is the error of the values there, in nats. `stepped` lists the coordinates in which they are a staircase.
    """

    optimum: Optimum
    precision: Precision | None
    rounding: float
    stepped: Sequence[int] = ()

    @property
    def relative_error(self) -> float:
        return self.rounding / (abs(self.optimum.value) + 1)


def summit_of(ascent: Ascent, model: Model, target: Target) -> Summit:
    """Finish a climb by Newton's method, and judge where that ends."""
    smooth = Differenced(target, ascent.relative_error)
    # If the climb has arrived, one Hessian shows it. A flat top would pass here, but not the test for a quadratic.
    optimum = maximise(smooth, ascent.point, max_iterations=0, has_mode=True)
    rounding = ascent.relative_error * (abs(optimum.value) + 1)

    def judged(found: Optimum) -> Summit:
        return Summit(found, precision_if_smooth(model, target, found, rounding), rounding)

    thin = max(THIN, THIN_PER_ROUNDING * rounding)
    if optimum.outcome != Outcome.BAD_START and target.order < 2 and _thinness(optimum.hessian) < thin:
        is_noisy = thin > THIN and target.dim <= LARGE_DIM
        for _ in range(NOISY_CORRECTIONS if is_noisy else 1):
            if is_noisy:
                ascent.correct_axes()
            along_axes = _newton_along_axes(target, ascent, rounding)
            if along_axes is not None and (summit := judged(along_axes)).precision is not None:
                return summit
    summit = judged(optimum)
    if summit.precision is None and optimum.outcome in (Outcome.CONVERGED, Outcome.ITERATION_LIMIT):
        return judged(_newton(smooth, ascent.point, rounding))
    return summit


def end_in_support(target: Target, optimum: Optimum) -> Array:
    """Where Newton's method ended. It does not evaluate its last step, so at an edge that may have to be taken back."""
    # Rounding may leave one step back just outside, so two are tried as well.
    points = (optimum.point, optimum.point - optimum.direction, optimum.point - 2 * optimum.direction)
    return next((point for point in points if np.isfinite(target(point, 0)[0])), optimum.point)


def _newton(smooth: Target, start: Array, rounding: float) -> Optimum:
    """Newton's method, which counts as converged if rounding hides all that is left to gain."""
    steps = MAX_NEWTON_STEPS if smooth.dim <= LARGE_DIM else MAX_NEWTON_STEPS_IF_LARGE
    optimum = maximise(smooth, start, max_iterations=steps)
    is_stuck = optimum.outcome in (Outcome.NO_ASCENT, Outcome.ITERATION_LIMIT)
    if is_stuck and np.isfinite(optimum.log_determinant) and optimum.decrement < HIDDEN_GAIN * rounding:
        return optimum._replace(outcome=Outcome.CONVERGED, point=optimum.point + optimum.direction)
    return optimum


def _newton_along_axes(target: Target, ascent: Ascent, rounding: float) -> Optimum | None:
    """The mode, by differences along the climb's axes, in which a narrow ridge is as wide as it is long."""
    along_axes = Differenced(Affine(target, ascent.point, ascent.axes), ascent.relative_error, short_steps=True)
    found = _newton(along_axes, np.zeros(target.dim), rounding)
    if found.outcome != Outcome.CONVERGED:
        return None
    try:
        inverse = np.linalg.inv(ascent.axes)
    except np.linalg.LinAlgError:
        return None
    hessian = inverse @ found.hessian @ inverse.T
    if not _thinness(hessian) > TOO_THIN:
        return None
    return found._replace(
        point=ascent.point + found.point @ ascent.axes,
        gradient=inverse @ found.gradient,
        hessian=hessian,
        log_determinant=np.linalg.slogdet(hessian)[1],
        direction=found.direction @ ascent.axes,
    )


def _thinness(hessian: Array) -> float:
    """The least share of a diagonal entry that is left as a pivot of Cholesky's method, or zero if that fails."""
    root, failed = lapack.dpotrf(-hessian[::-1, ::-1], lower=True)  # in the order in which a Precision factors it
    return 0.0 if failed else float((root.diagonal() ** 2 / -hessian.diagonal()[::-1]).min())
