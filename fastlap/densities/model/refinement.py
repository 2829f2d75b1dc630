"""Checks a likelihood's quadrature against a finer rule, and refines it until the two agree.

The rule says how it is refined, and holds the tolerances that suit its kind.
"""

import math

import numpy as np

from fastlap._core.optimise.newton import Optimum, Outcome, maximise
from fastlap._core.targets.target import Penalised, Prior
from fastlap._util.types import Array
from fastlap.bases.base import MAX_TABLE_ENTRIES
from fastlap.bases.rules import CHECK_FACTOR_PER_AXIS
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.errors import InferenceError

# The usual error at the mode, in posterior sds and in nats. One column reaches it cheaply, and no figure then shows it.
AIM = 1e-6
# Newton's method is run until the mode is this many times more accurate than the quadrature has to be. A shift of the
# mode counts only beyond as many times the search's own error.
SEARCH_MARGIN = 10
# The determinant of a stiff Hessian has fewer good digits than the rest, so its error may be this many times as large.
DETERMINANT_SLACK = 1000
# The rounding error of the log-likelihood, about 20 ulps, for each observation and each unit of 1 + sum |v|.
ROUNDING = 4e-15
# Each round halves some panels, so this many bring one down to 1e-12 of its width, near the resolution of u itself.
MAX_ROUNDS = 40
# Too coarse a rule can itself be why there is no mode, as the data may lie between its nodes. After this many rounds
# that is unlikely, and each further one would only delay the error.
MAX_ROUNDS_WITHOUT_MODE = 6


def mode_with_refinement(
    likelihood: Likelihood, prior: Prior, start: Array, aim: float = AIM, most_nodes: float = math.inf
) -> tuple[Likelihood, Optimum]:
    """Find the mode, refining the rule until a finer one would not move it. The search may still have failed."""
    search_tolerance = aim**2 / SEARCH_MARGIN**2  # for the Newton decrement, which is a squared number of sds
    tolerance = likelihood.rule.tolerance
    aim = tolerance.aim_at_mode(aim, likelihood.total)
    for rounds in range(1, MAX_ROUNDS + 1):
        optimum = maximise(Penalised(likelihood.target, prior), start, tolerance=search_tolerance)
        converged = optimum.outcome == Outcome.CONVERGED
        error = _error_at_mode(likelihood, prior, optimum) if converged else _error_at(likelihood, optimum.point)
        if error <= aim or (not converged and rounds >= MAX_ROUNDS_WITHOUT_MODE):
            return likelihood, optimum
        least_next_size = CHECK_FACTOR_PER_AXIS * likelihood.rule.size
        if rounds == MAX_ROUNDS or least_next_size > most_nodes or not _can_grow(likelihood):
            break
        likelihood = likelihood.refined_for(optimum.point)
    if converged and not error <= tolerance.acceptable:
        raise _unresolved(likelihood, error)
    return likelihood, optimum


def refined_at(likelihood: Likelihood, points: Array) -> Likelihood:
    """This likelihood if it is accurate at all these rows of coefficients, or else one that is."""
    tolerance = likelihood.rule.tolerance
    for _ in range(MAX_ROUNDS):
        error, worst = tolerance.error_at_draws(_differences(likelihood, points), _allowances(likelihood, points))
        if error <= tolerance.acceptable:
            return likelihood
        if not _can_grow(likelihood):
            break
        likelihood = likelihood.refined_for(points[worst])
    raise _unresolved(likelihood, error)


def _differences(likelihood: Likelihood, points: Array) -> Array:
    """The log-likelihood less the finer rule's, at each row of coefficients."""
    return likelihood.target.values(points) - likelihood.finer.target.values(points)


def _allowances(likelihood: Likelihood, points: Array) -> Array:
    """How much of each difference is explained by rounding, or is let pass by the rule's tolerance."""
    rounding = ROUNDING * likelihood.total * (1 + np.abs(points).sum(axis=1))
    return rounding + likelihood.rule.tolerance.log_partition_error * likelihood.total


def _error_at(likelihood: Likelihood, v: Array) -> float:
    """How far the log-likelihood at v is from the finer rule's, beyond its allowance."""
    return float((np.abs(_differences(likelihood, v[None])) - _allowances(likelihood, v[None]))[0])


def _error_at_mode(likelihood: Likelihood, prior: Prior, optimum: Optimum) -> float:
    """The most that the finer rule changes the mode, the Hessian's determinant or the log-likelihood."""
    # No node's density can pass 1 / its weight. If the data's does, they sit on a peak that both rules miss.
    if likelihood.target(optimum.point, 0)[0] > -likelihood.total * math.log(likelihood.rule.weights.min()):
        return math.inf
    check = maximise(Penalised(likelihood.finer.target, prior), optimum.point, max_iterations=0)
    shift = math.sqrt(check.decrement) - SEARCH_MARGIN * math.sqrt(optimum.decrement)
    volume = abs(check.log_determinant - optimum.log_determinant) / DETERMINANT_SLACK
    return float(np.max([shift, volume, _error_at(likelihood, optimum.point)]))  # unlike max, this keeps a NaN


def _can_grow(likelihood: Likelihood) -> bool:
    """Whether there is room for the rule that would check the next one."""
    basis, nodes = likelihood.basis, likelihood.rule.next_check_size
    if basis.tabulated and nodes * basis.size > MAX_TABLE_ENTRIES:
        return False
    return nodes <= likelihood.rule.max_nodes


def _unresolved(likelihood: Likelihood, error: float) -> InferenceError:
    return InferenceError(
        f"Quadrature on {likelihood.rule.size} nodes cannot resolve this density: a finer rule still differs by "
        f"{error:.2g}. It is too sharp for {likelihood.basis}; narrow the bounds, or use a stronger prior."
    )
