"""The log evidence from the draws of Markov chains, by bridge sampling.

A mixture q of Gaussians is fitted to the first half of each chain. Bennett's acceptance ratio then compares draws from
q with the second half, through the log ratio u = log p - log q alone. In many dimensions the two may hardly overlap. So
further chains are run on q^(1 - power) p^power, at as many powers as it takes, and the ratios of neighbours add up.
"""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastlap._core.mcmc.diagnostics import effective_size
from fastlap._core.targets.target import Target
from fastlap._core.targets.tempered import Tempered
from fastlap._util.linalg import LOG_2PI, lower_inverse
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.laplace.mode_search import MAX_MODES
from fastlap.engine.mcmc.precise_run import CHAINS, precise_run
from fastlap.engine.mcmc.shortfall import Shortfall
from fastlap.engine.mcmc.trail import Trail
from fastlap.engine.model.contract import Model
from fastlap.engine.model.precision import Precision
from fastlap.engine.model.stand_in import StandIn
from fastlap.engine.results.deferred import DeferredEvidence
from fastlap.errors import InferenceError

# Standard errors in nats: the one that is aimed at, and the most that is accepted once the limits are reached.
AIM = 0.05
MOST_ERROR = 0.1
# Neighbours that overlap less than this get a power between them. That is cheaper than more draws, and keeps the
# estimate of the error sound. Two unit normals overlap so much when they are 2.5 sds apart.
LEAST_OVERLAP = 0.3
FIRST_DRAWS = 500  # for each chain at a new power
PADDING = 1.2  # of the draws that the errors ask for, since those are noisy
# Limits on the work: the powers, the draws of each chain over all of them, and the numbers that one run holds (128 MB).
MAX_POWERS = 40
MAX_DRAWS = 100_000
MAX_RUN_VALUES = 2**24

LEAST_MEMBERS = 100  # a mode with fewer draws keeps its own Gaussian
MOST_CORRELATION = 0.999  # the share of the correlations that may be kept, so that their matrix is definite
# The target is held to its values at this many of the draws. A change of fewer nats than the aim does no harm.
CHECKED_VALUES = 8
ROOT_TOLERANCE = 1e-6  # nats
MAX_ROOT_STEPS = 200  # each about halves the error
REMEDY = "Any `laplace.log_evidence` is a rough substitute."


class _Mixture(NamedTuple):
    """Gaussians, heaviest first, whose `value` is the log height of each in the normalised mixture."""

    gaussians: list[LocalGaussian]
    shares: Array

    def towards(self, target: Target, power: float) -> Target:
        """log q^(1 - power) p^power."""
        heights = np.array([one.value for one in self.gaussians])
        centres = np.array([one.centre for one in self.gaussians])
        whiteners = np.array([lower_inverse(one.precision.dense_root()) for one in self.gaussians])
        return Tempered(target, power, heights, centres, whiteners)

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        points = rng.standard_normal((size, len(self.gaussians[0].centre)))
        owners = rng.choice(len(self.shares), size, p=self.shares)
        for k, one in enumerate(self.gaussians):
            points[owners == k] = one.centre + one.precision.unwhiten(points[owners == k])
        return points


class _OnPath(StandIn):
    """The distribution at one power. Its draws stay on the internal scale."""

    log_constant = 0.0  # it is not `proper`, so nothing reads this

    def __init__(self, model: Model, mixture: _Mixture, power: float) -> None:
        super().__init__(model, replace(model.traits, proper=False, exact_derivatives=False, log_concave=False))
        self._mixture, self._power = mixture, power

    def target(self, threads: int = 1) -> Target:
        return self._mixture.towards(self.original.target(threads), self._power)

    def start(self, threads: int = 1) -> Array:
        return self._mixture.gaussians[0].centre.copy()


class _Path:
    """`ratios` has the values of u at each power so far, with a row for each chain."""

    def __init__(self, model: Model, modes: list[LocalGaussian], trail: Trail, seed: int, threads: int) -> None:
        self._model, self._threads = model, threads
        self._target, self._rng = model.target(threads), np.random.default_rng([seed, 2])
        points, values = trail.kept()
        _require_same_values(self._target, points[0, -CHECKED_VALUES:], values[0, -CHECKED_VALUES:])
        half, dim = points.shape[1] // 2, points.shape[2]
        self._mixture = _fitted_mixture(points[:, :half].reshape(-1, dim), modes, trail.metric)
        self._proposal = self._mixture.towards(self._target, 0)
        self.ratios: dict[float, Array] = {
            1.0: values[:, half:] - self._proposal.values(points[:, half:].reshape(-1, dim)).reshape(CHAINS, -1)
        }
        self.draw(0.0, half)

    def draw(self, power: float, length: int) -> None:
        """Add about so many draws to each chain at this power."""
        runs = math.ceil(CHAINS * length * self._target.dim / MAX_RUN_VALUES)
        for _ in range(runs):
            points = self._points(power, length // runs)
            with np.errstate(invalid="ignore"):
                ratios = (self._target.values(points) - self._proposal.values(points)).reshape(CHAINS, -1)
            ratios[~np.isfinite(ratios)] = -np.inf  # outside the support
            self.ratios[power] = np.hstack([self.ratios.get(power, ratios[:, :0]), ratios])

    def _points(self, power: float, length: int) -> Array:
        if not power:
            return self._mixture.draw(CHAINS * length, self._rng)
        model = _OnPath(self._model, self._mixture, power)
        target = model.target()
        modes = [replace(one, value=target(one.centre, 0)[0]) for one in self._mixture.gaussians]
        modes = [mode for mode in modes if math.isfinite(mode.value)]
        seed = int(self._rng.integers(2**63))
        try:
            return precise_run(model, modes, seed, self._threads, lambda run: Shortfall(1, str), length).pooled
        except InferenceError as error:
            raise InferenceError(f"log_evidence needs further chains, and they failed. {error} {REMEDY}") from None


class _Estimate(NamedTuple):
    """The log of the target's integral, with its variance from each power, and the overlap of each with the next."""

    log_mass: float
    variances: Array
    overlaps: Array


def deferred_evidence(
    model: Model, modes: list[LocalGaussian], trail: Trail, seed: int, threads: int, log_factor: float = 0.0
) -> DeferredEvidence:
    """The evidence of a model whose chains left this `trail`, times a factor. There is none unless it is proper."""

    def compute() -> float:
        return _log_evidence(model, modes, trail, seed, threads) + log_factor

    return DeferredEvidence(compute if model.traits.proper else None)


@serial_blas
def _log_evidence(model: Model, modes: list[LocalGaussian], trail: Trail, seed: int, threads: int) -> float:
    """Add powers and draws until the error is small enough, or raise `InferenceError`."""
    path = _Path(model, modes, trail, seed, threads)
    while True:
        powers = sorted(path.ratios)
        levels = [path.ratios[power] for power in powers]
        log_mass, variances, overlaps = _estimate(powers, levels)
        error, worst = math.sqrt(variances.sum()), int(overlaps.argmin())
        if error <= AIM:
            break
        if overlaps[worst] < LEAST_OVERLAP and len(powers) < MAX_POWERS:
            path.draw((powers[worst] + powers[worst + 1]) / 2, FIRST_DRAWS)
            continue
        # The cheapest way to the aim gives each power draws in proportion to the sd of one of them.
        lengths = np.array([level.shape[1] for level in levels])
        sds = np.sqrt(variances * lengths)
        wanted = min(PADDING * sds.sum() ** 2 / AIM**2, MAX_DRAWS) * sds / sds.sum()
        if lengths.sum() * PADDING > MAX_DRAWS or (sds.sum() / MOST_ERROR) ** 2 > PADDING * MAX_DRAWS:
            break
        for power, extra in zip(powers, wanted - lengths, strict=True):
            if extra > 0:
                path.draw(power, max(int(extra), FIRST_DRAWS))
    if not error <= MOST_ERROR:
        raise InferenceError(
            f"log_evidence cannot be found to {MOST_ERROR} nats: bridge sampling gives "
            f"{log_mass + model.log_constant:.6g} with a standard error of at least {error:.2g}, as the posterior is "
            "too far from any Gaussian. Declare its bounds, or write it in coordinates that are nearer to normal. "
            f"{REMEDY}"
        )
    return log_mass + model.log_constant


def _require_same_values(target: Target, points: Array, values: Array) -> None:
    now = np.array([target(point, 0)[0] for point in points])
    if not np.all(np.abs(now - values) < AIM):
        raise InferenceError(
            "log_evidence is computed when it is first read, and the model's function or data have changed since the "
            "fit. Fit again, and read it before any change."
        )


def _fitted_mixture(points: Array, modes: list[LocalGaussian], metric: Precision) -> _Mixture:
    """A Gaussian for the draws of each mode, or one for them all."""
    if 1 < len(modes) <= MAX_MODES:
        owners = np.argmax([mode.log_density(points) for mode in modes], axis=0)
        groups = [points[owners == k] for k in range(len(modes))]
        shapes = [
            _moments(group, mode.precision) if len(group) >= LEAST_MEMBERS else (mode.centre, mode.precision)
            for group, mode in zip(groups, modes, strict=True)
        ]
    else:
        groups, shapes = [points], [_moments(points, metric)]
    shares = np.array([len(group) + 1 for group in groups]) / (len(points) + len(groups))
    gaussians = [
        LocalGaussian(centre, precision, math.log(share) - precision.log_volume - len(centre) * LOG_2PI / 2)
        for share, (centre, precision) in zip(shares, shapes, strict=True)
    ]
    order = np.argsort(-shares)
    return _Mixture([gaussians[k] for k in order], shares[order])


def _moments(points: Array, guess: Precision) -> tuple[Array, Precision]:
    """The mean and precision of draws. On the scale of the `guess`, their correlations lose the share that is noise.

    Two halves of the draws show that noise, with any autocorrelation.
    """
    mean = points.mean(axis=0)
    first, second = (z.T @ z / len(z) for z in np.array_split(guess.whiten(points - mean), 2))
    sds = np.sqrt((first.diagonal() + second.diagonal()) / 2)
    correlations, noise = ((first + sign * second) / (2 * np.outer(sds, sds)) for sign in (1, -1))
    np.fill_diagonal(correlations, 0)
    np.fill_diagonal(noise, 0)
    total = float(np.vdot(correlations, correlations))
    kept = min(max(1 - float(np.vdot(noise, noise)) / total, 0), MOST_CORRELATION) if total else 0
    return mean, guess.adapted(sds[:, None] * np.linalg.cholesky(kept * correlations + np.eye(len(sds))))


def _estimate(powers: list[float], levels: list[Array]) -> _Estimate:
    """Each draw's influence on the sum is found first, since one power's draws serve the ratios on both its sides."""
    inside = float(np.isfinite(levels[0]).mean())
    if not inside:
        raise InferenceError(
            "log_evidence cannot be found, as no draw from a Gaussian lies where the density is above zero. Declare "
            f"the model's bounds. {REMEDY}"
        )
    log_mass, overlaps = 0.0, []
    influences = [np.zeros(level.shape) for level in levels]
    for i, (low, high) in enumerate(itertools.pairwise(powers)):
        log_ratio, up, down = _acceptance_ratio((high - low) * levels[i], (high - low) * levels[i + 1])
        log_mass += log_ratio
        log_rate = _log_mean(up)
        overlaps.append(2 * math.exp(log_rate))
        influences[i] += np.exp(up - log_rate)
        influences[i + 1] -= np.exp(down - _log_mean(down))
    overlaps[0] /= inside  # no power brings back the draws that are outside the support
    variances = [one.var() / effective_size(one) if np.ptp(one) else 0.0 for one in influences]
    return _Estimate(log_mass, np.array(variances), np.array(overlaps))


def _acceptance_ratio(below: Array, above: Array) -> tuple[float, Array, Array]:
    """Bennett's log ratio f of two integrals, from the log ratio l of the densities at the draws of each.

    It makes the mean of expit(l - f) below equal that of expit(f - l) above. The logs of those terms come with it.
    """
    log_ratio = float(np.median(above))
    for _ in range(MAX_ROOT_STEPS):
        up, down = -np.logaddexp(0, log_ratio - below), -np.logaddexp(0, above - log_ratio)
        step = (_log_mean(up) - _log_mean(down)) / 2  # the difference has a slope between -2 and 0
        log_ratio += step
        if abs(step) < ROOT_TOLERANCE:
            break
    return log_ratio, up, down


def _log_mean(logs: Array) -> float:
    top = float(logs.max())
    return top + math.log(np.exp(logs - top).mean())
