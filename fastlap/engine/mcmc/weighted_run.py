"""MCMC on a tilted posterior, whose draws are then weighted. It serves where a far tail holds much of a variance."""

from typing import NamedTuple

import numpy as np

from fastlap._core.mcmc.diagnostics import effective_size
from fastlap._core.targets.target import Target
from fastlap._core.util.order import quantiles, weighted_errors
from fastlap._util.types import Array
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.mcmc.precise_run import precise_run
from fastlap.engine.mcmc.shortfall import Shortfall, shortfall_from
from fastlap.engine.mcmc.trail import Trail
from fastlap.engine.model.stand_in import StandIn, Tilted
from fastlap.engine.promise import TAILS
from fastlap.engine.results.diagnostics import AMPLE_SUPPORT, pareto_k
from fastlap.engine.results.draws import Draws
from fastlap.errors import InferenceError

# A lognormal effect whose scale has a heavy tail has no variance, if the data allow it to be huge. Its sample sd then
# grows without limit, on draws too rare to move any interval. So a far tail with less than this mass is left out.
MOST_LEFT_OUT = 2e-4


class _Internal(StandIn):
    """Its draws stay on the internal scale, where their tilts can be found."""

    def target(self, threads: int = 1) -> Target:
        return self.original.target(threads)

    def start(self, threads: int = 1) -> Array:
        return self.original.start(threads)

    @property
    def log_constant(self) -> float:
        return self.original.log_constant

    def parameters_at(self, points: Array) -> Array:
        return self.original.parameters_at(points)


class WeightedRun(NamedTuple):
    """Chains, their draws on the user's scale, and the logs of their weights.

    `left_out` has the mass of each far tail whose draws were given no weight.
    """

    run: Draws
    points: Array
    log_weights: Array
    left_out: dict[str, float]


def weighted_run(model: Tilted, gaussian: LocalGaussian, seed: int, threads: int, trail: Trail) -> WeightedRun:
    """Chains whose weighted draws keep the promise."""
    latest: list[WeightedRun] = []

    def shortfall_of(run: Draws) -> Shortfall:
        latest[:] = [weighted := _weighed(model, run)]
        return shortfall_from(run, *_relative_errors(model, weighted.points, weighted.log_weights, len(run.values)))

    try:
        precise_run(_Internal(model, model.traits), [gaussian], seed, threads, shortfall_of, trail=trail)
    except InferenceError as error:
        drawn = model.parameters_at(error.partial.pooled) if isinstance(error.partial, Draws) else None
        raise InferenceError(f"{error} They overdraw the tails.", drawn) from None
    return latest[0]


def _weighed(model: Tilted, run: Draws) -> WeightedRun:
    points, log_tilts, far_tails = model.described(run.pooled)
    log_weights, left_out = -log_tilts, {}
    weights = np.exp(log_weights - log_weights.max())
    for name, rows in far_tails.items():
        if 0 < (mass := float(weights[rows].sum() / weights.sum())) < MOST_LEFT_OUT:
            log_weights[rows], left_out[name] = -np.inf, mass
    return WeightedRun(run, points, log_weights, left_out)


def _relative_errors(model: Tilted, points: Array, log_weights: Array, chains: int) -> tuple[Array, list[float]]:
    """Those of independent weighted draws, times the root of each estimate's autocorrelation time; and tail shapes."""
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    order = np.arange(len(points)).reshape(chains, -1).T.ravel()  # the errors take neighbours for pairs
    errors, tail_shapes = [], []
    for quantities in [np.ascontiguousarray(points.T), *model.derived(points)]:
        rows = weighted_errors(quantities.take(order, axis=1), weights[order], TAILS[0], 0, np.zeros(len(points)))
        for row, quantity, ends in zip(rows, quantities, quantiles(quantities, TAILS, weights).T, strict=True):
            deviations = quantity - weights @ quantity
            parts = weights * deviations**2
            terms = [weights * deviations, parts - weights * parts.sum()]
            terms += [weights * ((quantity <= end) - tail) for end, tail in zip(ends, TAILS, strict=True)]
            times = [len(points) / effective_size(term.reshape(chains, -1)) for term in terms]
            errors.append(row * np.sqrt(np.maximum(times, 1)))
            squares = parts**2
            tail_shapes.append(0 if squares.sum() ** 2 > AMPLE_SUPPORT * (squares @ squares) else pareto_k(parts))
    return np.array(errors), tail_shapes
