"""The ladder's last rung: MCMC that runs until its own Monte Carlo error is small enough."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlap._core.mcmc.diagnostics import effective_size
from fastlap._util.types import Array
from fastlap.engine.laplace.local_gaussian import LocalGaussian, main_mode, shares
from fastlap.engine.laplace.mode_search import MAX_MODES
from fastlap.engine.mcmc.chains import Chains
from fastlap.engine.mcmc.funnels import Funnels, non_centred_advice
from fastlap.engine.mcmc.warmup import MAX_DIVERGENT_SHARE, Settings, warm_up
from fastlap.engine.model.contract import Model
from fastlap.engine.promise import TAILS, TOLERANCES, growth_needed
from fastlap.engine.results.diagnostics import RHAT_LIMIT, Series
from fastlap.engine.results.draws import Draws
from fastlap.errors import InferenceError

CHAINS = 4
FIRST_DRAWS = 1000
SLOW_MIXING = 5  # iterations per effective draw
# What NUTS aims at, in turn, while it diverges.
ACCEPTANCES = (0.8, 0.95, 0.99)
MAX_EVALUATIONS = 20_000_000
MAX_STORED_DRAWS = 50_000  # per chain
# Modes that are more sds apart than this would stretch a learnt metric across the gap.
FAR_APART = 10
# Smaller steps reach only a little further into a funnel, so they are not tried on a miss of this many tolerances.
HOPELESS_NECK = 3
# A Pareto k of a quantity's squares above this leaves their mean, the variance, with no standard error.
HEAVY_TAIL = 0.5
ESTIMATES = ("mean", "sd", "2.5% quantile", "97.5% quantile")  # as in TOLERANCES


class Shortfall(NamedTuple):
    """A run must be `growth` times longer, which is one if it will do. `cause` gives the reason and a remedy."""

    growth: float
    cause: str


def precise_run(
    model: Model,
    modes: list[LocalGaussian],
    seed: int,
    threads: int,
    progress: bool | None,
    shortfall_of: Callable[[Draws], Shortfall] | None = None,
    first_draws: int = FIRST_DRAWS,
    drawn: Model | None = None,
) -> Draws:
    """By split HMC if it mixes, and otherwise by NUTS, begun again with smaller steps if it diverges or misses a neck.

    `shortfall_of` says how much longer a run must be, and why. By default it must keep the promise. Funnels are sought
    in the `drawn` model, if there is one: `model` itself, or the one whose draws it makes as a stand-in.
    """
    gaussian, shortfall_of = main_mode(modes), shortfall_of or functools.partial(_promise_shortfall, model, modes)
    # A posterior with no mode is likely to have a funnel, and there a rare divergence hides far more than its share.
    allowed = math.inf if model.traits.funnel_free else 0 if gaussian is None else MAX_DIVERGENT_SHARE
    values, several = np.empty((CHAINS, first_draws, model.coordinates.dim)), len(modes) > 1
    settings, neck = Settings(), None
    if several:
        settings.positions = np.array([modes[i * len(modes) // CHAINS].centre for i in range(CHAINS)])
        if max(modes[0].distance(mode.centre) for mode in modes) > FAR_APART:
            settings.factor = modes[0].precision.dense_root()
    # Jumps among only some of the modes would make the chains agree, and hide the rest from R-hat.
    with Chains(model, CHAINS, seed, threads, progress, modes if len(modes) <= MAX_MODES else []) as chains:
        for method, settings.acceptance in [("nuts" if several else "auto", None), *(("nuts", a) for a in ACCEPTANCES)]:
            if settings.acceptance == ACCEPTANCES[0] and chains.method == "nuts":
                continue  # that has just been tried
            warm_up(chains, method, gaussian, settings, first_draws)
            trace = chains.draw(values)
            if chains.method == "hmc" and _autocorrelation_time(values) > SLOW_MIXING * model.traits.hmc_slowdown:
                continue
            run, unmet = _extend(chains, values, trace, allowed, shortfall_of)
            diverges = chains.divergent_share > allowed
            if diverges and settings.acceptance != ACCEPTANCES[-1]:
                continue
            funnels = Funnels(drawn, run.pooled, threads) if drawn is not None else None
            missed = funnels.missed_neck() if funnels else None
            if not (diverges or unmet or missed):
                return run
            neck = missed or neck
            if unmet or (neck and neck.error > HOPELESS_NECK):
                break
    if neck:
        later = "" if missed else f" With smaller steps, {unmet or 'some moves diverge.'}"
        cause = f"MCMC cannot be trusted here: {neck}. {non_centred_advice(neck.name)}{later}"
    elif diverges:
        cause = _divergence_cause(run, funnels.scale_names if funnels else [])
    else:
        cause = f"MCMC did not reach the promised accuracy in {run.evaluations} gradient evaluations: {unmet}"
        if funnels and funnels.scales:
            name = funnels.scale_names[0]
            cause += f" The width of other parameters depends on {name}, as in a funnel. {non_centred_advice(name)}"
    raise InferenceError(f"{cause} The draws so far are in this error's `partial`.", run)


def describe(run: Draws) -> str:
    failures = f" ({run.divergences} divergent, {run.undefined} undefined)" if run.divergences or run.undefined else ""
    return f"{len(run.pooled)} draws of {run.sampler}{failures}, R-hat at most {run.rhat.max():.3f}"


def _promise_shortfall(model: Model, modes: list[LocalGaussian], run: Draws) -> Shortfall:
    (errors, tail_shapes), least = _relative_errors(model, run.values), _least_draws(modes)
    for_errors, for_modes = growth_needed(errors), least / len(run.pooled)
    growth = max(for_errors, for_modes)
    if not run.rhat.max() <= RHAT_LIMIT:
        return Shortfall(growth if growth > 1 else 1.1, disagreement(run))
    if for_modes > for_errors:
        return Shortfall(
            growth,
            f"a light, far mode holds part of the variance, and it takes {least:.2g} draws to visit it often enough. "
            "If that mode is of no interest, rule it out by bounds or by the prior.",
        )
    row, column = np.unravel_index(np.nan_to_num(errors / TOLERANCES, nan=np.inf).argmax(), errors.shape)
    name = run.names[row] if row < model.coordinates.dim else "a prediction or band"
    if tail_shapes[row] > HEAVY_TAIL:
        remedy = "Its tails are so heavy that it may have no variance. Use a prior with lighter tails, or fit its log."
    else:
        remedy = (
            "The chains agree, but move too slowly. Use a stronger prior, or parameters that depend less on each other."
        )
    return Shortfall(
        growth,
        f"the {ESTIMATES[column]} of {name} still has a Monte Carlo standard error of {errors[row, column]:.2g} "
        f"posterior sds, too large to promise {TOLERANCES[column]}. {remedy}",
    )


def disagreement(run: Draws) -> str:
    """The cause of a refusal, for a run whose R-hat is too high."""
    worst = int(np.nan_to_num(run.rhat, nan=np.inf).argmax())
    return (
        f"the chains disagree on {run.names[worst]}, whose R-hat is {run.rhat[worst]:.3f}. The posterior may have "
        "several modes, a funnel, or walls where only a weak prior holds it. Use a stronger prior or other parameters."
    )


def _least_draws(modes: list[LocalGaussian]) -> float:
    """Enough to visit every light, far mode that holds some of the variance. No error estimate sees one unvisited."""
    if len(modes) < 2:
        return 0
    masses, centres = shares(modes), np.array([mode.centre for mode in modes])
    squares = masses[:, None] * ((centres - masses @ centres) ** 2 + [m.precision.variances() for m in modes])
    return 30 / masses[(squares > 0.05 * squares.sum(axis=0)).any(axis=1)].min(initial=1)


def _autocorrelation_time(values: Array) -> float:
    return values[..., 0].size / min(
        effective_size(np.ascontiguousarray(series)) for series in np.moveaxis(values, 2, 0)
    )


def _extend(
    chains: Chains,
    values: Array,
    trace: Array,
    allowed_divergent_share: float,
    shortfall_of: Callable[[Draws], Shortfall],
) -> tuple[Draws, str | None]:
    """The run, and the cause of its shortfall if that is past the limits on work. Too many divergences end it early."""
    thin = 1
    while True:
        run = chains.result(values, trace)
        if chains.divergent_share > allowed_divergent_share:
            return run, None
        growth, cause = shortfall_of(run)
        if growth <= 1:
            return run, None

        if run.evaluations > MAX_EVALUATIONS / 10 and growth * run.evaluations > 4 * MAX_EVALUATIONS:
            return run, cause
        growth = min(max(1.15 * growth, 1.3), 4, MAX_EVALUATIONS / run.evaluations)
        # Draws that are all correlated can be thinned at little loss, which keeps the memory down.
        skip = max(1, int(min(growth, _autocorrelation_time(values) / 2)))
        kept, length = values[:, skip - 1 :: skip], min(int(growth * values.shape[1] / skip), MAX_STORED_DRAWS)
        if length < 1.1 * kept.shape[1]:
            return run, cause
        values, thin = np.empty((CHAINS, length, chains.model.coordinates.dim)), thin * skip
        done = kept.shape[1]
        values[:, :done] = kept
        del run, kept
        chains.expect((length - done) * thin)
        trace = np.concatenate([trace[:, skip - 1 :: skip], chains.draw(values[:, done:], thin)], axis=1)


def _relative_errors(model: Model, values: Array) -> tuple[Array, list[float]]:
    """For each quantity: a row of the Monte Carlo errors of ESTIMATES, over its sd; and the shape of its tail."""
    pooled, rows, tail_shapes = values.reshape(-1, model.coordinates.dim), [], []
    for quantity in itertools.chain(pooled.T, *model.derived(pooled)):
        series = Series(quantity.reshape(CHAINS, -1))
        tail_shapes.append(series.tail_shape())
        # A run that has yet to meet the far end of a heavy tail is short of both the sd and its error.
        caution = 1 + 5 * float(np.clip(tail_shapes[-1] - 0.3, 0, 0.5))
        errors = [series.mcse_mean(), caution * series.mcse_sd(), *series.mcse_quantiles(*TAILS)]
        rows.append(np.array(errors) / series.sd())
    return np.array(rows), tail_shapes


def _divergence_cause(run: Draws, scales: list[str]) -> str:
    cause = f"{run.divergences} of the sampler's moves diverge even with small steps, so the draws may miss"
    if scales:
        names = " or ".join(scales)
        return (
            f"{cause} the neck of a funnel: the width of other parameters depends on {names}. "
            f"{non_centred_advice(names)} If it is a noise sd and the data fit exactly, fix its value."
        )
    return (
        f"{cause} a narrow part of the posterior, such as a sharp bend, a step or the neck of a funnel. Use a stronger "
        "prior, or a non-centred form. If the mass crowds against a bound, as sigma does when the data fit exactly, "
        "fix that parameter or use its log."
    )
