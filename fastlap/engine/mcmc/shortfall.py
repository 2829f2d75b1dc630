"""How much longer a run of MCMC must be to keep the promise, and why."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.laplace.local_gaussian import LocalGaussian, shares
from fastlap.engine.model.contract import Model
from fastlap.engine.promise import GROWTH_STEP, TAILS, TOLERANCES, growth_needed
from fastlap.engine.results.diagnostics import RHAT_LIMIT, Series
from fastlap.engine.results.draws import Draws

ESTIMATES = ("mean", "sd", "2.5% quantile", "97.5% quantile")  # in the order of TOLERANCES

# A Pareto k of a quantity's squares above this leaves their mean, the variance, with no standard error.
HEAVY_TAIL = 0.5
HEAVY_TAIL_REMEDY = (
    "Its tails are so heavy that it may have no variance. Use a prior with lighter tails, or fit its log."
)
# A run that has yet to meet the far end of a heavy tail is short of both the sd and its error. So that error grows by
# this share for each unit of k between these limits. They begin below HEAVY_TAIL, since k is itself a noisy estimate.
ERROR_INFLATION = 5
INFLATION_FROM = 0.3
INFLATION_RANGE = 0.5

# A mode that holds this share of some variance must be expected to get this many draws. The error estimates can then
# see it, and they decide the rest.
LEAST_VARIANCE_SHARE = 0.05
LEAST_VISITS = 30


class Shortfall(NamedTuple):
    """A run must be `growth` times longer, which is one if it will do. `cause` gives the reason and a remedy.

    That is put off until a run is refused, since it takes R-hat, which costs a sort of each coordinate.
    """

    growth: float
    cause: Callable[[], str]


def promise_shortfall(model: Model, modes: list[LocalGaussian], run: Draws) -> Shortfall:
    """The chains must agree, visit every mode that matters, and have Monte Carlo errors that keep the promise."""
    return shortfall_from(run, *_relative_errors(model, run.values), _least_draws(modes))


def shortfall_from(run: Draws, errors: Array, tail_shapes: list[float], least_draws: float = 0) -> Shortfall:
    """`errors` has a row for each quantity, of the Monte Carlo errors of ESTIMATES over its sd."""
    errors = errors.copy()
    errors[:, 1] *= 1 + ERROR_INFLATION * np.clip(np.subtract(tail_shapes, INFLATION_FROM), 0, INFLATION_RANGE)
    for_errors, for_modes = growth_needed(errors), least_draws / len(run.pooled)
    growth = max(for_errors, for_modes)

    def cause() -> str:
        if not run.rhat.max() <= RHAT_LIMIT:
            return disagreement(run)
        if for_modes > for_errors:
            return (
                f"a light, far mode holds part of the variance, and it takes {least_draws:.2g} draws to visit it often "
                "enough. If that mode is of no interest, rule it out by bounds or by the prior."
            )
        return _worst_error(run, errors, tail_shapes)

    return Shortfall(growth if growth > 1 or run.rhat.max() <= RHAT_LIMIT else GROWTH_STEP, cause)


def disagreement(run: Draws) -> str:
    """The cause of a refusal, for a run whose R-hat is too high."""
    worst = int(np.nan_to_num(run.rhat, nan=np.inf).argmax())
    return (
        f"the chains disagree on {run.names[worst]}, whose R-hat is {run.rhat[worst]:.3f}. The posterior may have "
        "several modes, a funnel, or walls where only a weak prior holds it. Use a stronger prior or other parameters."
    )


def _worst_error(run: Draws, errors: Array, tail_shapes: list[float]) -> str:
    """The cause of a refusal, for a run whose Monte Carlo errors are too large."""
    row, column = np.unravel_index(np.nan_to_num(errors / TOLERANCES, nan=np.inf).argmax(), errors.shape)
    name = run.names[row] if row < len(run.names) else "a prediction or band"
    if tail_shapes[row] > HEAVY_TAIL:
        remedy = HEAVY_TAIL_REMEDY
    else:
        remedy = (
            "The chains agree, but move too slowly. Use a stronger prior, or parameters that depend less on each other."
        )
    return (
        f"the {ESTIMATES[column]} of {name} still has a Monte Carlo standard error of {errors[row, column]:.2g} "
        f"posterior sds, too large to promise {TOLERANCES[column]}. {remedy}"
    )


def _least_draws(modes: list[LocalGaussian]) -> float:
    """Enough to visit every light, far mode that holds some of the variance. No error estimate sees one unvisited."""
    if len(modes) < 2:
        return 0
    masses = shares(modes)
    centres = np.array([mode.centre for mode in modes])
    variances = np.array([mode.precision.variances() for mode in modes])
    contributions = masses[:, None] * ((centres - masses @ centres) ** 2 + variances)
    holds_variance = (contributions > LEAST_VARIANCE_SHARE * contributions.sum(axis=0)).any(axis=1)
    return LEAST_VISITS / masses[holds_variance].min(initial=1)


def _relative_errors(model: Model, values: Array) -> tuple[Array, list[float]]:
    """For each quantity: a row of the Monte Carlo errors of ESTIMATES, over its sd; and the shape of its tail."""
    chains, _, dim = values.shape
    pooled = values.reshape(-1, dim)
    rows, tail_shapes = [], []
    for quantity in itertools.chain(pooled.T, *model.derived(pooled)):
        series = Series(quantity.reshape(chains, -1))
        tail_shapes.append(series.tail_shape())
        errors = [series.mcse_mean(), series.mcse_sd(), *series.mcse_quantiles(*TAILS)]
        rows.append(np.array(errors) / series.sd())
    return np.array(rows), tail_shapes
