"""The ladder's last rung: MCMC that runs until its own Monte Carlo error is small enough."""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np

from fastlap._core.diagnostics import effective_size
from fastlap._types import Array
from fastlap.errors import InferenceError
from fastlap.inference.chains import Chains
from fastlap.inference.mode import Mode, main_mode, shares
from fastlap.inference.modes import MAX_MODES
from fastlap.inference.promise import TAILS, growth_needed
from fastlap.inference.warmup import MAX_DIVERGENT_SHARE, Settings, warm_up
from fastlap.models.base import Model
from fastlap.results.diagnostics import RHAT_LIMIT, Series
from fastlap.results.draws import Draws

CHAINS = 4
FIRST_DRAWS = 1000
SLOW_MIXING = 5  # iterations per effective draw
# What NUTS aims at, in turn, while it diverges.
ACCEPTANCES = (0.8, 0.95, 0.99)
MAX_EVALUATIONS = 20_000_000
MAX_STORED_DRAWS = 50_000  # per chain
# Modes that are more sds apart than this would stretch a learnt metric across the gap.
FAR_APART = 10


def precise_run(
    model: Model,
    modes: list[Mode],
    seed: int,
    threads: int,
    progress: bool | None,
    growth_of: Callable[[Draws], float] | None = None,
    first_draws: int = FIRST_DRAWS,
) -> Draws:
    """By split HMC if it mixes, and otherwise by NUTS, begun again with smaller steps whenever it diverges.

    `growth_of` says how many times longer a run must be, or one if it will do. By default it must keep the promise.
    """
    gaussian, growth_of = main_mode(modes), growth_of or functools.partial(_growth_for_promise, model, modes)
    # A posterior with no mode is likely to have a funnel, and there a rare divergence hides far more than its share.
    allowed = math.inf if model.funnel_free else 0 if gaussian is None else MAX_DIVERGENT_SHARE
    values, several = np.empty((CHAINS, first_draws, model.dim)), len(modes) > 1
    settings = Settings()
    if several:
        settings.positions = np.array([modes[i * len(modes) // CHAINS].centre for i in range(CHAINS)])
        if max(modes[0].distance(mode.centre) for mode in modes) > FAR_APART:
            settings.factor = modes[0].factor
    # Jumps among only some of the modes would make the chains agree, and hide the rest from R-hat.
    with Chains(model, CHAINS, seed, threads, progress, modes if len(modes) <= MAX_MODES else []) as chains:
        for method, settings.acceptance in [("nuts" if several else "auto", None), *(("nuts", a) for a in ACCEPTANCES)]:
            if settings.acceptance == ACCEPTANCES[0] and chains.method == "nuts":
                continue  # that has just been tried
            warm_up(chains, method, gaussian, settings, first_draws)
            trace = chains.draw(values)
            if chains.method == "hmc" and _autocorrelation_time(values) > SLOW_MIXING * model.patience:
                continue
            run = _extend(chains, values, trace, allowed, growth_of)
            if chains.divergent_share <= allowed:
                return run
    raise InferenceError(
        f"{run.divergences} of the sampler's moves diverge even with small steps, so the draws may miss part of the "
        "posterior, such as the neck of a funnel. Write the model in a non-centred form, or use a stronger prior. If "
        "the mass crowds against a bound, as sigma does when the data fit exactly, fix that parameter or use its log. "
        "The draws so far are in this error's `partial`.",
        run,
    )


def describe(run: Draws) -> str:
    failures = f" ({run.divergences} divergent, {run.undefined} undefined)" if run.divergences or run.undefined else ""
    return f"{len(run.pooled)} draws of {run.sampler}{failures}, R-hat at most {run.rhat.max():.3f}"


def _growth_for_promise(model: Model, modes: list[Mode], run: Draws) -> float:
    growth = max(growth_needed(_relative_errors(model, run.values)), _least_draws(modes) / len(run.pooled))
    return growth if growth > 1 or run.rhat.max() <= RHAT_LIMIT else 1.1


def _least_draws(modes: list[Mode]) -> float:
    """Enough to visit every light, far mode that holds some of the variance. No error estimate sees one unvisited."""
    if len(modes) < 2:
        return 0
    masses, centres = shares(modes), np.array([mode.centre for mode in modes])
    squares = masses[:, None] * ((centres - masses @ centres) ** 2 + [np.square(m.factor).sum(axis=1) for m in modes])
    return 30 / masses[(squares > 0.05 * squares.sum(axis=0)).any(axis=1)].min(initial=1)


def _autocorrelation_time(values: Array) -> float:
    return values[..., 0].size / min(
        effective_size(np.ascontiguousarray(series)) for series in np.moveaxis(values, 2, 0)
    )


def _extend(
    chains: Chains, values: Array, trace: Array, allowed_divergent_share: float, growth_of: Callable[[Draws], float]
) -> Draws:
    """It stops early if too many moves diverge."""
    thin = 1
    while True:
        run = chains.result(values, trace)
        if chains.divergent_share > allowed_divergent_share:
            return run
        if (growth := growth_of(run)) <= 1:
            return run

        if run.evaluations > MAX_EVALUATIONS / 10 and growth * run.evaluations > 4 * MAX_EVALUATIONS:
            raise _out_of_budget(run)
        growth = min(max(1.15 * growth, 1.3), 4, MAX_EVALUATIONS / run.evaluations)
        # Draws that are all correlated can be thinned at little loss, which keeps the memory down.
        skip = max(1, int(min(growth, _autocorrelation_time(values) / 2)))
        kept, length = values[:, skip - 1 :: skip], min(int(growth * values.shape[1] / skip), MAX_STORED_DRAWS)
        if length < 1.1 * kept.shape[1]:
            raise _out_of_budget(run)
        values, thin = np.empty((CHAINS, length, chains.model.dim)), thin * skip
        done = kept.shape[1]
        values[:, :done] = kept
        del run, kept
        chains.expect((length - done) * thin)
        trace = np.concatenate([trace[:, skip - 1 :: skip], chains.draw(values[:, done:], thin)], axis=1)


def _relative_errors(model: Model, values: Array) -> Array:
    """A row for each quantity: the Monte Carlo errors of its mean, its sd and its interval's ends, over its sd."""
    pooled, rows = values.reshape(-1, model.dim), []
    for quantity in itertools.chain(pooled.T, *model.derived(pooled)):
        series = Series(quantity.reshape(CHAINS, -1))
        # A run that has yet to meet the far end of a heavy tail is short of both the sd and its error.
        caution = 1 + 5 * float(np.clip(series.tail_shape() - 0.3, 0, 0.5))
        errors = [series.mcse_mean(), caution * series.mcse_sd(), *series.mcse_quantiles(*TAILS)]
        rows.append(np.array(errors) / series.sd())
    return np.array(rows)


def _out_of_budget(run: Draws) -> InferenceError:
    worst = int(np.nan_to_num(run.ess_tail).argmin())
    return InferenceError(
        f"MCMC did not reach the promised accuracy in {run.evaluations} gradient evaluations: R-hat is up to "
        f"{run.rhat.max():.3f}, and {run.names[worst]} has {run.ess_tail[worst]:.0f} effective draws in its tails. "
        "The posterior may have several modes, tails too heavy for a variance, or walls where only a weak prior holds "
        "it. Use a stronger prior. The draws so far are in this error's `partial`.",
        run,
    )
