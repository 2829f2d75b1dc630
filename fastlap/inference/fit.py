"""A posterior of promised accuracy: MCMC that runs until its own Monte Carlo error is small enough."""

import itertools
import math

import numpy as np

from fastlap import _checks
from fastlap._threads import serial_blas, thread_count
from fastlap._types import Array, Seed
from fastlap.errors import InferenceError
from fastlap.inference.chains import DEFAULT_WARMUP, Chains
from fastlap.inference.laplace import laplace
from fastlap.inference.sample import refined_for, seed_from
from fastlap.models.base import Model
from fastlap.results.diagnostics import RHAT_LIMIT, Series
from fastlap.results.draws import Draws
from fastlap.results.posterior import Posterior

# The promise, in posterior sds: every mean, every sd, and both ends of every 95% interval.
TOLERANCES = np.array([0.1, 0.1, 0.2, 0.2])
# The chance that any is missed: half of the 5% promised, as the errors are themselves estimates.
RISK = 0.025

CHAINS = 4
FIRST_DRAWS = 1000
SLOW_MIXING = 5  # iterations per effective draw
MAX_WIDENINGS = 2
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
    _checks.choice("method", method, ["auto", "laplace", "mcmc"])
    threads, seed = min(thread_count(threads), CHAINS), seed_from(rng)
    while True:  # ends, as refining a model without limit is an error
        gaussian = laplace(model)
        if method == "laplace":
            return Posterior(gaussian, None, "This is the Laplace approximation at the mode, unchecked.", seed)
        with Chains(model, "hmc", CHAINS, gaussian.mode, gaussian.factor, seed, threads, progress) as chains:
            run = _sample_until_precise(model, chains)
        sampled, model = model, refined_for(model, run)
        if model is sampled:
            check = (
                f"Checked by MCMC: {len(run.pooled)} draws, R-hat at most {run.rhat.max():.3f}, "
                "and Monte Carlo error within 0.1 sd for means and 0.2 sd for 95% intervals."
            )
            return Posterior(gaussian, run, check, seed)


def _first_draws(model: Model, chains: Chains) -> Array:
    """Draws from chains that mix, if widening Laplace's Gaussian a few times can make them."""
    values = np.empty((CHAINS, FIRST_DRAWS, model.dim))
    chains.start()
    for widenings in itertools.count():
        chains.expect(DEFAULT_WARMUP["hmc"] + FIRST_DRAWS)
        chains.warm_up(DEFAULT_WARMUP["hmc"])
        chains.draw(values)
        slowest = CHAINS * FIRST_DRAWS / min(Series(series).ess_mean() for series in np.moveaxis(values, 2, 0))
        if not slowest > SLOW_MIXING or widenings == MAX_WIDENINGS or chains.evaluations > MAX_EVALUATIONS / 4:
            break
        chains.widen(values)
    return values


def _sample_until_precise(model: Model, chains: Chains) -> Draws:
    values, thin = _first_draws(model, chains), 1
    while True:
        run = chains.result(values)
        errors = _relative_errors(model, values)
        growth = _growth_needed(errors)
        if growth == 1 and run.rhat.max() <= RHAT_LIMIT:
            return run

        growth = min(max(1.15 * growth, 1.3), 4, MAX_EVALUATIONS / run.evaluations)
        # Draws that are all correlated can be thinned at little loss, which keeps the memory down.
        autocorrelation_time = values[..., 0].size * np.nan_to_num(errors[:, 0], nan=1).max() ** 2
        skip = max(1, min(int(growth), int(autocorrelation_time / 2)))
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


def _out_of_budget(run: Draws) -> InferenceError:
    worst = int(np.nan_to_num(run.ess_tail).argmin())
    return InferenceError(
        f"MCMC did not reach the promised accuracy in {run.evaluations} gradient evaluations: R-hat is up to "
        f"{run.rhat.max():.3f}, and {run.names[worst]} has {run.ess_tail[worst]:.0f} effective draws in its tails. "
        "The posterior is far from Gaussian, as when a weak prior is all that holds the density where there are no "
        "data. Use a stronger prior or narrower bounds. The draws so far are in this error's `partial`.",
        run,
    )
