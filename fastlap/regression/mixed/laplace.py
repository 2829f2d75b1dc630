"""Laplace's approximation of a mixed model: the mode in h of the evidence, with the latent coordinates at their own."""

from typing import NamedTuple

import numpy as np

from fastlap._core.mixed.surrogate import Conditional
from fastlap._core.targets.foreign import Callback
from fastlap._util.linalg import LOG_2PI
from fastlap._util.types import Array
from fastlap.engine.model.contract import Model
from fastlap.engine.model.coordinates import Bounds, Coordinates, Shear
from fastlap.engine.model.precision import DensePrecision
from fastlap.engine.results.laplace import Laplace
from fastlap.errors import InferenceError
from fastlap.regression.mixed.expansion import Point, Problem, Terms
from fastlap.regression.mixed.settling import Settled, climb, root_at, step_towards

MODE_DECREMENT = 1e-4  # in h, or a hundredth of an sd
NEWTON_GAIN = 1e-7  # for each latent coordinate. Their mode moves the log determinant at first order
MOST_NEWTON_STEPS = 100
DERIVATIVE_STEP = 1e-4  # of the rows' curvatures: in the linear predictor's units, and in the family's parameters
JACOBIAN_STEP = 1e-6
COSTLY_FACTOR = 2e5  # nanoseconds, from which gradients are worth a thread each


class Mode(NamedTuple):
    """The `terms` at the mode `h`, and rows for which root' root is the covariance of h.

    `shift` takes the latent mode to its mean, to first order. It is what a mode in the coefficients too would add.
    """

    terms: Terms
    h: Array
    root: Array
    shift: Array
    value: float


class Evidence:
    """Laplace's log density of h, with its exact gradient. Each call starts from the latent mode of the last."""

    def __init__(self, problem: Problem, start: Point, threads: int) -> None:
        self._problem, self._point, self._threads = problem, start._replace(sds=None), threads
        self._conditional: Conditional | None = None

    def value(self, h: Array) -> float:
        return self._at(h).value

    def gradient(self, h: Array) -> Array:
        """The surrogate holds the rows' curvatures w fixed, but for its power. Their change adds -sum(v dw) / 2."""
        conditional, problem, threads = self._at(h), self._problem, self._threads
        point, variances = self._point, problem.structure.variances(conditional.covariance(), threads)

        def weights(**changes: Array) -> Array:
            return np.maximum(-problem.derivatives(point._replace(**changes), 0, threads)[0][1], 0)

        step = DERIVATIVE_STEP * problem.parts.null_fit.unit
        rises = weights(predictors=point.predictors + step) - weights(predictors=point.predictors - step)
        self.pull = problem.structure.sums((variances * rises / (-4 * step))[None], threads)[0]
        gradient = conditional.gradient() + conditional.mean_gradient(self.pull)
        for k, move in enumerate(DERIVATIVE_STEP * np.eye(len(point.unknown)), start=problem.scales.dim):
            rises = weights(unknown=point.unknown + move) - weights(unknown=point.unknown - move)
            gradient[k] -= variances @ rises / (4 * DERIVATIVE_STEP)
        if self.terms.power:
            gradient[-1] += self.terms.power * (variances @ weights()) / 2
        return gradient

    def mode(self, h: Array, root: Array) -> Mode:
        self.gradient(h)
        return Mode(self.terms, h, root, self._at(h).solve(self.pull), self.value(h))

    def _at(self, h: Array) -> Conditional:
        if self._conditional is not None and np.array_equal(h, self._conditional.h):
            return self._conditional
        problem = self._problem
        point = self._point._replace(unknown=h[problem.scales.dim :].copy())
        gain = np.inf
        for _ in range(MOST_NEWTON_STEPS):
            self.terms = problem.expand(point, self._threads)
            conditional = self._conditional = Conditional(problem.surrogate(self.terms), h)
            if conditional.value == -np.inf:
                return conditional
            self._point = point
            point, gain, _ = step_towards(problem, point, conditional, self._threads)
            if gain < NEWTON_GAIN**1.5 * problem.structure.size + 1e-15 * abs(conditional.value):
                break
        return conditional


def surrogate_root(problem: Problem, settled: Settled, threads: int) -> Array:
    """That of the Gaussian at the mode of a settled surrogate."""
    surrogate = problem.surrogate(settled.terms)
    threads = threads if problem.structure.factor_nanoseconds > COSTLY_FACTOR else 1
    return root_at(lambda h: surrogate(h, 1)[1], settled.h, settled.axes, threads)


@np.errstate(all="ignore")
def find_mode(problem: Problem, settled: Settled, threads: int) -> Mode:
    if problem.is_exact:
        value = problem.surrogate(settled.terms)(settled.h, 0)[0]
        root = surrogate_root(problem, settled, threads)
        return Mode(settled.terms, settled.h, root, np.zeros(problem.structure.size), value)
    evidence = Evidence(problem, settled.point, threads)
    h, axes = climb(Callback(problem.dim, evidence.value, evidence.gradient), settled.h, settled.axes, MODE_DECREMENT)
    if evidence.value(h) == -np.inf:
        raise InferenceError("Laplace's approximation of this mixed model has no mode. Leave out method='laplace'.")
    return evidence.mode(h, root_at(evidence.gradient, h, axes))


def gaussian_at(model: Model, problem: Problem, mode: Mode) -> Laplace:
    """That of the coordinates that a fit names, with the sds in logs and the correlations in logits."""
    structure, scales = problem.structure, problem.scales
    conditional, p, count = Conditional(problem.surrogate(mode.terms), mode.h), structure.fixed, scales.dim
    units = [np.eye(1, structure.size, j)[0] for j in range(structure.effects, structure.size)]
    given_h = np.array([conditional.solve(unit)[structure.effects :] for unit in units])
    slopes = np.array([conditional.mean_gradient(unit) for unit in units])

    nearby = mode.h + JACOBIAN_STEP * np.vstack([np.zeros(len(mode.h)), np.eye(len(mode.h))])
    reported = scales.on_user_scale(structure.covariances.roots(nearby))
    correlations = np.clip(reported[:, ~scales.is_sd], -1 + 1e-15, 1 - 1e-15)
    reported[:, scales.is_sd], reported[:, ~scales.is_sd] = (
        np.log(reported[:, scales.is_sd]),
        2 * np.arctanh(correlations),
    )
    ordinary = np.append((conditional.mean() + mode.shift)[structure.effects :], mode.h[count:])
    of_ordinary = np.hstack([slopes.T, np.eye(len(mode.h))[:, count:]])
    from_h = mode.root @ problem.with_scales(of_ordinary, (reported[1:] - reported[0]) / JACOBIAN_STEP)
    of_coefficients = np.pad(np.linalg.cholesky(given_h).T, [(0, 0), (0, len(problem.unknown))])
    root = np.vstack([from_h, problem.with_scales(of_coefficients, np.zeros((p, count)))])

    centre = problem.with_scales(ordinary, reported[0])
    laplace = Laplace(model.coordinates, centre, DensePrecision.from_covariance_root(root.T), model, mode.value)
    constant = problem.log_constant
    log_volume = len(mode.h) * LOG_2PI / 2 + np.linalg.slogdet(mode.root)[1]
    laplace.log_evidence = None if constant is None else float(mode.value + constant + log_volume)
    laplace.effective_dimension = float(len(centre))
    return laplace


def named_coordinates(problem: Problem) -> Coordinates:
    """Those of the ordinary model, with the sds and correlations among them."""
    ordinary, scales = problem.parts.coordinates(), problem.scales
    merge, count = problem.with_scales, scales.dim
    places = np.flatnonzero(merge(np.ones(ordinary.dim), np.zeros(count)))
    steps = [step._replace(targets=places[step.targets], sources=places[step.sources]) for step in ordinary.shear.steps]
    lows = merge(ordinary.bounds.lows, np.where(scales.is_sd, 0.0, -1.0))
    highs = merge(ordinary.bounds.highs, np.where(scales.is_sd, np.inf, 1.0))
    names = merge(np.array(ordinary.names, object), np.array(scales.names, object)).tolist()
    return Coordinates(names, Shear(tuple(steps)), Bounds(lows, highs), merge(ordinary.units, np.ones(count)))
