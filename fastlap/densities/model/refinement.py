"""Checks a likelihood's quadrature against a finer rule, and refines it until the two agree."""

import math

import numpy as np

from fastlap._core.density.design import BLOCK
from fastlap._core.optimise.newton import Optimum, Outcome, maximise
from fastlap._core.targets.target import Penalised, Prior
from fastlap._util.types import Array
from fastlap.bases.base import MAX_TABLE_ENTRIES
from fastlap.bases.rules import CHECK_FACTOR, CHECK_FACTOR_PER_AXIS, MAX_NODES, PanelRule, ProductRule
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.errors import InferenceError

# Errors are in posterior sds for the mode, and in nats for the log posterior and the evidence.
AIM = 1e-6
HARMLESS = 1e-2  # what may remain at the draws, or at the mode once the rule can grow no more
# On a grid every further digit multiplies the cost of each draw, so ten times that must do.
HARMLESS_ON_GRID, ROUGH_ON_GRID = 0.1, 0.5
GRID_OFFSET = 1e-5  # an error in phi that leaves the mode where it is
MAX_GRID = 2**22
MAX_ROUNDS = 40
MAX_ROUNDS_WITHOUT_MODE = 6


def mode_with_refinement(
    likelihood: Likelihood, prior: Prior, start: Array, aim: float = AIM, most_nodes: float = math.inf
) -> tuple[Likelihood, Optimum]:
    """Find the mode, refining the rule until a finer one would not move it. The search may still have failed."""
    tolerance, harmless = aim**2 / 100, _harmless(likelihood)
    if isinstance(likelihood.rule, ProductRule):
        aim = max(ROUGH_ON_GRID * aim / HARMLESS, min(harmless, 1e-4 * likelihood.total))
    for rounds in range(1, MAX_ROUNDS + 1):
        optimum = maximise(Penalised(likelihood.target, prior), start, tolerance=tolerance)
        converged = optimum.outcome == Outcome.CONVERGED
        # Too coarse a rule can itself be why there is no mode: the data may lie between its nodes.
        error = _error_at_mode(likelihood, prior, optimum) if converged else _errors(likelihood, optimum.point[None])[0]
        if error <= aim or (not converged and rounds >= MAX_ROUNDS_WITHOUT_MODE):
            return likelihood, optimum
        full = not _can_grow(likelihood) or CHECK_FACTOR_PER_AXIS * likelihood.rule.size > most_nodes
        if rounds == MAX_ROUNDS or full:
            break
        likelihood = _refine(likelihood, optimum.point)
    if converged and not error <= harmless:
        raise _unresolved(likelihood, error)
    return likelihood, optimum


def refined_at(likelihood: Likelihood, points: Array) -> Likelihood:
    """This likelihood if it is accurate at all these points, or else one that is."""
    for _ in range(MAX_ROUNDS):
        on_grid = isinstance(likelihood.rule, ProductRule)  # where an error that all the draws share is let pass
        errors = _differences(likelihood, points) if on_grid else _errors(likelihood, points)
        error = float(errors.std() if on_grid else errors.max())
        if error <= _harmless(likelihood):
            return likelihood
        if not _can_grow(likelihood):
            break
        likelihood = _refine(likelihood, points[errors.argmax()])
    raise _unresolved(likelihood, error)


def _harmless(likelihood: Likelihood) -> float:
    return HARMLESS_ON_GRID if isinstance(likelihood.rule, ProductRule) else HARMLESS


def _errors(likelihood: Likelihood, points: Array) -> Array:
    """How far the log-likelihood is from the finer rule's, beyond what rounding explains."""
    rounding = 4e-15 * likelihood.total * (1 + np.abs(points).sum(axis=1))
    if isinstance(likelihood.rule, ProductRule):
        rounding += GRID_OFFSET * likelihood.total
    return np.abs(_differences(likelihood, points)) - rounding


def _differences(likelihood: Likelihood, points: Array) -> Array:
    return likelihood.target.values(points) - likelihood.finer.target.values(points)


def _error_at_mode(likelihood: Likelihood, prior: Prior, optimum: Optimum) -> float:
    check = maximise(Penalised(likelihood.finer.target, prior), optimum.point, max_iterations=0)
    # No node's density can pass 1 / its weight. If the data's does, they sit on a peak that both rules miss.
    if likelihood.target(optimum.point, 0)[0] > -likelihood.total * math.log(likelihood.rule.weights.min()):
        return math.inf
    shift = math.sqrt(check.decrement) - 10 * math.sqrt(optimum.decrement)
    # The determinant of a stiff Hessian has fewer good digits than the rest.
    volume = abs(check.log_determinant - optimum.log_determinant) / 1000
    return float(np.max([shift, volume, _errors(likelihood, optimum.point[None])[0]]))


def _can_grow(likelihood: Likelihood) -> bool:
    """Whether there is room for the rule that would check the next one."""
    basis, rule = likelihood.basis, likelihood.rule
    if isinstance(rule, ProductRule):
        nodes, limit = rule.size * CHECK_FACTOR_PER_AXIS ** (2 * basis.axis.dimensions), MAX_GRID
    else:
        nodes, limit = 2 * CHECK_FACTOR * rule.size, MAX_NODES
    return nodes <= limit and not (basis.tabulated and nodes * basis.size > MAX_TABLE_ENTRIES)


def _refine(likelihood: Likelihood, v: Array) -> Likelihood:
    """Halve the panels whose mass is most in doubt at v, or else all of them."""
    rule, fine = likelihood.rule, likelihood.finer.rule
    if isinstance(rule, ProductRule):
        return likelihood.finer
    if isinstance(rule, PanelRule) and isinstance(fine, PanelRule):
        heights, fine_heights = likelihood.basis.series(rule.points, v), likelihood.basis.series(fine.points, v)
        peak = max(heights.max(), fine_heights.max())
        masses = (rule.weights * np.exp(heights - peak)).reshape(-1, BLOCK).sum(axis=1)
        owners = np.searchsorted(rule.breaks, fine.breaks[:-1], side="right") - 1
        fine_masses = np.bincount(owners.repeat(BLOCK), fine.weights * np.exp(fine_heights - peak))
        doubts = np.abs(masses - fine_masses)
        if doubts.max() > 1e-14 * masses.sum():
            return likelihood.on(rule.split(2, np.flatnonzero(doubts > doubts.max() / 100)))
    return likelihood.on(rule.split(2))


def _unresolved(likelihood: Likelihood, error: float) -> InferenceError:
    return InferenceError(
        f"Quadrature on {likelihood.rule.size} nodes cannot resolve this density: a finer rule still differs by "
        f"{error:.2g}. It is too sharp for {likelihood.basis}; narrow the bounds, or use a stronger prior."
    )
