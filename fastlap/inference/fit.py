"""A posterior of promised accuracy: MCMC that runs until its own Monte Carlo error is small enough."""

import itertools
import math

import numpy as np

from fastlap import _checks
from fastlap._core.diagnostics import effective_size
from fastlap._threads import serial_blas
from fastlap._types import Array, Seed
from fastlap.errors import InferenceError
from fastlap.inference.chains import Chains
from fastlap.inference.laplace import laplace, laplace_if_any
from fastlap.inference.sample import refined_for, seed_from
from fastlap.inference.warmup import MAX_DIVERGENT_SHARE, Settings, warm_up
from fastlap.models.base import Model, require_model
from fastlap.results.diagnostics import RHAT_LIMIT, Series
from fastlap.results.draws import SAMPLER_NAMES, Draws
from fastlap.results.laplace import Laplace
from fastlap.results.posterior import Posterior

# The promise, in posterior sds: every mean, every sd, and both ends of every 95% interval.
TOLERANCES = np.array([0.1, 0.1, 0.2, 0.2])
# The chance that any is missed: half of the 5% promised, as the errors are themselves estimates.
RISK = 0.025

CHAINS = 4
FIRST_DRAWS = 1000
SLOW_MIXING = 5  # iterations per effective draw
# What NUTS aims at, in turn, while it diverges.
ACCEPTANCES = (0.8, 0.95, 0.99)
MAX_EVALUATIONS = 20_000_000
MAX_STORED_DRAWS = 50_000  # per chain


@serial_blas
def fit(
    model: Model, *, method: str = "auto", rng: Seed = None, threads: int | None = None, progress: bool | None = None
) -> Posterior:
    """The posterior of a model.

    "auto" and "mcmc" sample until, in 95 runs of 100, every mean is within 0.1 posterior sd, every sd within 10% and
    each end of every 95% interval within 0.2 sd; if a fixed budget is not enough, they raise `InferenceError`.
    "laplace" is the Gaussian at the mode, unchecked.
    """
    require_model(model)
    _checks.choice("method", method, ["auto", "laplace", "mcmc"])
    threads, seed = model.usable_threads(threads), seed_from(rng)
    if method == "laplace":
        check = "This is the Laplace approximation at the mode, unchecked."
        return Posterior(model, laplace(model, threads=threads), None, check, seed)
    while True:  # ends, as refining a model without limit is an error
        gaussian, stand_in = laplace_if_any(model, threads), model.for_sampling()
        with Chains(stand_in, CHAINS, seed, threads, progress) as chains:
            run = _sample(model, chains, gaussian if stand_in is model else laplace_if_any(stand_in, 1))
        sampled, model = model, refined_for(model, run)
        if model is sampled:
            _refuse_pile_up(model, run)
            return Posterior(model, gaussian, run, _how_checked(run), seed)


def _how_checked(run: Draws) -> str:
    failures = f" ({run.divergences} divergent, {run.undefined} undefined)" if run.divergences or run.undefined else ""
    return (
        f"Checked by MCMC: {len(run.pooled)} draws of {SAMPLER_NAMES[run.method]}{failures}, R-hat at most "
        f"{run.rhat.max():.3f}, and Monte Carlo error within 0.1 sd for means and 0.2 sd for 95% intervals."
    )


def _sample(model: Model, chains: Chains, gaussian: Laplace | None) -> Draws:
    """By split HMC if it mixes, and otherwise by NUTS, begun again with smaller steps whenever it diverges."""
    # A posterior with no mode is likely to have a funnel, and there a rare divergence hides far more than its share.
    allowed = math.inf if chains.model.funnel_free else 0 if gaussian is None else MAX_DIVERGENT_SHARE
    values = np.empty((CHAINS, FIRST_DRAWS, model.dim))
    for method, acceptance in [("auto", None), *(("nuts", acceptance) for acceptance in ACCEPTANCES)]:
        if acceptance == ACCEPTANCES[0] and chains.method == "nuts":
            continue  # "auto" has just tried that
        warm_up(chains, method, gaussian, Settings(acceptance=acceptance), FIRST_DRAWS)
        chains.draw(values)
        if chains.method == "hmc" and _autocorrelation_time(values) > SLOW_MIXING:
            continue
        run = _extend_until_precise(model, chains, values, allowed)
        if chains.divergent_share <= allowed:
            return run
    raise InferenceError(
        f"{run.divergences} of the sampler's moves diverge even with small steps, so the draws may miss part of the "
        "posterior, such as the neck of a funnel. Write the model in a non-centred form, or use a stronger prior. "
        "The draws so far are in this error's `partial`.",
        run,
    )


def _autocorrelation_time(values: Array) -> float:
    return values[..., 0].size / min(
        effective_size(np.ascontiguousarray(series)) for series in np.moveaxis(values, 2, 0)
    )


def _extend_until_precise(model: Model, chains: Chains, values: Array, allowed_divergent_share: float) -> Draws:
    """It stops early if too many moves diverge."""
    thin = 1
    while True:
        run = chains.result(values)
        if chains.divergent_share > allowed_divergent_share:
            return run
        errors = _relative_errors(model, values)
        growth = _growth_needed(errors)
        if growth == 1 and run.rhat.max() <= RHAT_LIMIT:
            return run

        growth = min(max(1.15 * growth, 1.3), 4, MAX_EVALUATIONS / run.evaluations)
        # Draws that are all correlated can be thinned at little loss, which keeps the memory down.
        skip = max(1, int(min(growth, _autocorrelation_time(values) / 2)))
        kept, length = values[:, skip - 1 :: skip], min(int(growth * values.shape[1] / skip), MAX_STORED_DRAWS)
        if length < 1.1 * kept.shape[1]:
            raise _out_of_budget(run)
        values, thin = np.empty((CHAINS, length, model.dim)), thin * skip
        done = kept.shape[1]
        values[:, :done] = kept
        del run, kept
        chains.expect((length - done) * thin)
        chains.draw(values[:, done:], thin)


def _relative_errors(model: Model, values: Array) -> Array:
    """A row for each quantity: the Monte Carlo errors of its mean, its sd and its interval's ends, over its sd."""
    pooled, rows = values.reshape(-1, model.dim), []
    for quantity in itertools.chain(pooled.T, model.derived(pooled)):
        series = Series(quantity.reshape(CHAINS, -1))
        rows.append(
            np.array([series.mcse_mean(), series.mcse_sd(), *series.mcse_quantiles(0.025, 0.975)]) / series.sd()
        )
    return np.array(rows)


def _growth_needed(errors: Array) -> float:
    """How many times longer the run must be for the chances of a miss, added up, to fall below the risk."""
    margins = (TOLERANCES / np.maximum(errors, 1e-9) / math.sqrt(2)).ravel().tolist()
    growth = 1.0
    while growth < 100 and not sum(math.erfc(margin * math.sqrt(growth)) for margin in margins) <= RISK:
        growth *= 1.1
    return growth


def _refuse_pile_up(model: Model, run: Draws) -> None:
    """Mass that lies nearer to a bound than a float can is never drawn. Much mass almost that near gives it away."""
    for i in model.bounds.bounded:
        for bound in filter(math.isfinite, (model.bounds.lows[i], model.bounds.highs[i])):
            share = np.mean(np.abs(run.pooled[:, i] - bound) <= max(1e-13 * abs(bound), 1e-280))
            if share > 0.01:
                raise InferenceError(
                    f"{share:.0%} of the draws of {model.names[i]} are within rounding error of its bound {bound:g}, "
                    "and more mass lies nearer still. Write the model in its log or logit, without that bound.",
                    run,
                )


def _out_of_budget(run: Draws) -> InferenceError:
    worst = int(np.nan_to_num(run.ess_tail).argmin())
    return InferenceError(
        f"MCMC did not reach the promised accuracy in {run.evaluations} gradient evaluations: R-hat is up to "
        f"{run.rhat.max():.3f}, and {run.names[worst]} has {run.ess_tail[worst]:.0f} effective draws in its tails. "
        "The posterior may have several modes, tails too heavy for a variance, or walls where only a weak prior holds "
        "it. Use a stronger prior. The draws so far are in this error's `partial`.",
        run,
    )
