"""Chooses a roughness penalty by the Laplace approximation of the evidence."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlap._core.newton import Outcome
from fastlap._types import Array
from fastlap.bases import Dictionary
from fastlap.errors import InferenceError
from fastlap.models.likelihoods import Likelihood
from fastlap.models.log_density import identified_form
from fastlap.models.refinement import settle
from fastlap.priors import Normal, Prior, Roughness

ORDERS = (2, 3)
TREND_SCALE = 5.0  # in nats; the log density of a million normal points has a trend of about 4
STEP = math.log(10)
MAX_STEPS = 16
HOPELESS = 10  # nats below the best, past which a scan does not look for a second peak
# The least mean prior precision of a coefficient. Any less, and the density may drop by dozens of nats from one knot
# to the next: nothing to the eye, but a posterior of walls to the sampler.
LEAST_PRECISION = 0.1
# Rounded data leave some directions to the prior, on ridges of width n^-1/2. This times n^1/2 keeps them straight.
LEAST_PRECISION_IF_ROUNDED = 0.005


class Candidate(NamedTuple):
    log_evidence: float
    likelihood: Likelihood
    prior: Prior
    mode: Array


def best_prior(likelihood: Likelihood) -> Candidate:
    """Over the order of the penalty and its weight; for a Dictionary, over the scale of a normal prior."""
    basis = likelihood.basis
    uniform_cov = likelihood.partition(np.zeros(basis.size), 2)[2]
    if isinstance(basis, Dictionary):
        # A prior on the variance of the log density, so that the units and overlaps of the functions do not matter.
        variances = np.diagonal(uniform_cov)
        precision = uniform_cov + np.diag(np.where(variances > 0, 1e-10 * variances, 1))
        return _best_weight(likelihood, lambda weight: Normal(precision=weight * precision), 1e-8, 1)

    # The data must pin down the trends that a penalty leaves free: order - 1 of them, with a value to spare.
    highest = min(basis.size, likelihood.cells or basis.size) - 1
    information = likelihood.total * np.trace(uniform_cov) / basis.size
    least = max(LEAST_PRECISION, LEAST_PRECISION_IF_ROUNDED * math.sqrt(likelihood.total) if likelihood.cells else 0)

    def best_of_order(order: int) -> Candidate:
        stiffness = np.trace(Roughness(order, 1).form(basis.names, basis).precision) / basis.size
        family = functools.partial(Roughness, order, trend_scale=TREND_SCALE)
        return _best_weight(likelihood, family, least * min(1, information) / stiffness, 10 * information / stiffness)

    orders = [order for order in ORDERS if order <= highest] or [1]
    return max(map(best_of_order, orders), key=lambda found: found.log_evidence)


def score(likelihood: Likelihood, prior: Prior, start: Array) -> Candidate:
    """The evidence of one model, or minus infinity if it has no mode."""
    form = identified_form(likelihood, prior)
    try:
        refined, optimum = settle(likelihood, form.compile(), start, aim=1e-3)
    except InferenceError:
        return Candidate(-math.inf, likelihood, prior, start)
    if optimum.outcome != Outcome.CONVERGED:
        return Candidate(-math.inf, likelihood, prior, start)
    log_volume = (len(start) * math.log(2 * math.pi) - optimum.log_determinant) / 2
    return Candidate(
        optimum.value + likelihood.log_constant + form.log_constant + log_volume, refined, prior, optimum.point
    )


def _best_weight(likelihood: Likelihood, family: Callable[[float], Prior], least: float, guess: float) -> Candidate:
    """Scan the log weight both ways from the guess, then close in on the peak."""
    lowest = math.log(least)
    middle = lowest + STEP * max(1, round((math.log(guess) - lowest) / STEP))
    found = {middle: score(likelihood, family(math.exp(middle)), np.zeros(likelihood.basis.size))}

    def visit(log_weight: float, neighbour: float) -> float:
        found[log_weight] = score(found[neighbour].likelihood, family(math.exp(log_weight)), found[neighbour].mode)
        return found[log_weight].log_evidence

    def best() -> float:
        return max(found, key=lambda log_weight: found[log_weight].log_evidence)

    for direction in (-STEP, STEP):
        here = middle
        for _ in range(MAX_STEPS):
            if here + direction < lowest - 1e-6:
                break
            before, now = found[here].log_evidence, visit(here + direction, here)
            here += direction
            if now < found[best()].log_evidence - HOPELESS or (direction > 0 and abs(now - before) < 0.05):
                break

    for _ in range(2):
        ordered, peak = sorted(found), best()
        if peak in (ordered[0], ordered[-1]):
            break
        around = ordered[ordered.index(peak) - 1 : ordered.index(peak) + 2]
        vertex = _vertex(around, [found[log_weight].log_evidence for log_weight in around])
        if abs(vertex - peak) > 0.01:
            visit(vertex, peak)
    return found[best()]


def _vertex(x: list[float], y: list[float]) -> float:
    """The top of the parabola through three points, of which the middle one is highest."""
    rise, fall = (y[1] - y[0]) / (x[1] - x[0]), (y[1] - y[2]) / (x[2] - x[1])
    if not 0 < rise + fall < math.inf:
        return x[1]
    return (x[0] + x[1]) / 2 + (x[2] - x[0]) / 2 * rise / (rise + fall)
