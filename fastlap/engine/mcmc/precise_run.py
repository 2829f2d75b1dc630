"""The ladder's last rung: MCMC that runs until its own Monte Carlo error is small enough."""

import functools
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastlap._core.mcmc.diagnostics import effective_size
from fastlap._util.types import Array
from fastlap.engine.laplace.half_nat import widths_at
from fastlap.engine.laplace.local_gaussian import LocalGaussian, Shape, main_mode
from fastlap.engine.laplace.mode_search import MAX_MODES
from fastlap.engine.laplace.steps import hides_steps, stepped_coordinates
from fastlap.engine.mcmc.chains import Chains
from fastlap.engine.mcmc.funnels import Funnels, Neck, non_centred_advice
from fastlap.engine.mcmc.shortfall import Shortfall, promise_shortfall
from fastlap.engine.mcmc.trail import Trail
from fastlap.engine.mcmc.warmup import MAX_DIVERGENT_SHARE, WarmupOptions, warm_up
from fastlap.engine.model.contract import Model
from fastlap.engine.promise import GROWTH_STEP, padded_growth
from fastlap.engine.results.draws import Draws
from fastlap.errors import InferenceError

CHAINS = 4  # the usual number for R-hat
# The draws for each chain before the first look at the errors. They are about enough if they are nearly independent.
FIRST_DRAWS = 1000
# Split HMC gives way to NUTS if it takes more iterations than this per effective draw. Warm-up allowed about four.
SLOW_MIXING = 5
# The acceptance rates that NUTS aims at, in turn, while it diverges. The first is its own default.
ACCEPTANCES = (0.8, 0.95, 0.99)
# Split HMC that diverges goes on with steps this much shorter, up to this often, before NUTS takes over.
HMC_SHORTENING = 0.6
HMC_RETRIES = 2
# Divergences are first counted after one of this many parts of the first draws.
FIRST_LOOK_PARTS = 5
# Where divergences are likely, NUTS may halve a step this often. A stiff place then takes up to 16 times the gradients.
MAX_HALVINGS = 4
# Such a run is given up if it still misses a neck after this many gradients, which take a small model about a second.
EVALUATIONS_TO_ENTER_NECK = 1_000_000
# Smaller steps reach only a little further into a funnel, so they are not tried on a miss of this many tolerances.
HOPELESS_NECK = 3
# Modes that are more sds apart than this would stretch a learnt metric across the gap.
FAR_APART = 10

# Limits on the time and on the memory of a run. The second is for each chain.
MAX_EVALUATIONS = 20_000_000
MAX_STORED_DRAWS = 50_000
# A run is given up early if it has used this share of its evaluations, and its errors ask for this many times them all.
# Both are generous, since the errors of a short run are noisy.
SHARE_BEFORE_GIVING_UP = 0.1
HOPELESS_BUDGETS = 4
# One extension multiplies the length by at most this, for the same reason.
MOST_GROWTH = 4


class _Verdict(NamedTuple):
    """A run, and whatever is wrong with it."""

    run: Draws
    diverges: bool
    shortfall: str | None  # the cause, if the run could not be made precise enough within the limits
    missed_neck: Neck | None
    scale_names: list[str]  # of the coordinates that set the width of others


def precise_run(
    model: Model,
    modes: list[LocalGaussian],
    seed: int,
    threads: int,
    shortfall_of: Callable[[Draws], Shortfall] | None = None,
    first_draws: int = FIRST_DRAWS,
    drawn: Model | None = None,
    trail: Trail | None = None,
    spanned: Collection[int] = (),
) -> Draws:
    """Run split HMC if it mixes, and otherwise NUTS, which begins again with smaller steps if it cannot be trusted.

    A log density that moves in steps gets a random walk, since its gradient would mislead those two.
    `shortfall_of` says how much longer a run must be, and why. By default it must keep the promise. Funnels are sought
    in the `drawn` model, if there is one: `model` itself, or the one whose draws it makes as a stand-in. Those of its
    `spanned` coordinates are known to be gone. A `trail` is left with some of the draws that are returned.
    """
    shortfall_of = shortfall_of or functools.partial(promise_shortfall, model, modes)
    gaussian, options = main_mode(modes), _options_for(modes)
    if is_staircase := _is_staircase(model, modes):
        gaussian, options = None, _random_walk_options(model, modes, options)
    allowed_divergences = _allowed_divergent_share(model, gaussian)
    # Jumps among only some of the modes would make the chains agree, and hide the rest from R-hat.
    jump_between = modes if len(modes) <= MAX_MODES else []
    values = np.empty((CHAINS, first_draws, model.coordinates.dim))

    def attempt(chains: Chains, method: str, acceptance: float | None) -> _Verdict | None:
        """Warm up and run. None means that it was cut short, for a fault that the next attempt may cure."""
        has_diverged = acceptance is not None and chains.divergent_share > allowed_divergences  # in the last attempt
        if (has_diverged or allowed_divergences == 0 or model.traits.stiff) and not model.traits.known_shape:
            chains.max_halvings = MAX_HALVINGS
        warm_up(chains, method, gaussian, replace(options, acceptance=acceptance, runs_until_precise=True), first_draws)
        is_last = acceptance == ACCEPTANCES[-1]
        verdict = draw(chains, is_last)
        for _ in range(HMC_RETRIES):
            if verdict is None and chains.method == "hmc" and chains.divergent_share > allowed_divergences:
                chains.shorten_steps(HMC_SHORTENING)
                verdict = draw(chains, is_last)
        return verdict

    def draw(chains: Chains, is_last: bool) -> _Verdict | None:
        trace = _first_draws(chains, values, math.inf if is_last else allowed_divergences)
        if trace is None:
            return None
        if chains.method == "hmc" and _autocorrelation_time(values) > SLOW_MIXING * chains.hmc_slowdown:
            return None
        run, shortfall = _extend(chains, values, trace, allowed_divergences, shortfall_of, is_stuck_at_neck)
        diverges = chains.divergent_share > allowed_divergences
        if diverges and not is_last:
            return None
        return _Verdict(run, diverges, shortfall, *_funnels_in(drawn, spanned, run, threads))

    def is_stuck_at_neck(run: Draws) -> bool:
        """Divided steps hide the divergences that would otherwise end a run in a funnel."""
        is_long = chains.max_halvings > 0 and run.evaluations > EVALUATIONS_TO_ENTER_NECK
        return is_long and _funnels_in(drawn, spanned, run, threads)[0] is not None

    with Chains(model, CHAINS, seed, threads, jump_between, trail) as chains:
        settings = [("rw", None)] if is_staircase else _settings(chains, len(modes))
        attempts = (attempt(chains, *setting) for setting in settings)
        return _first_sound_run(verdict for verdict in attempts if verdict is not None)


def _settings(chains: Chains, mode_count: int) -> Iterator[tuple[str, float | None]]:
    """The method and the acceptance rate of each attempt. Those after the first depend on the sampler that it used."""
    yield "nuts" if mode_count > 1 or chains.model.traits.stiff else "auto", None
    untried = ACCEPTANCES[1:] if chains.method == "nuts" else ACCEPTANCES
    for acceptance in untried:
        yield "nuts", acceptance


def _first_draws(chains: Chains, values: Array, allowed_divergent_share: float) -> Array | None:
    """Fill `values` and return the trace, or None as soon as more moves have diverged than all of them may."""
    first, rest = np.split(values, [values.shape[1] // FIRST_LOOK_PARTS], axis=1)
    trace = chains.draw(first)
    if chains.divergent_share > FIRST_LOOK_PARTS * allowed_divergent_share:
        return None
    return np.concatenate([trace, chains.draw(rest)], axis=1)


def _first_sound_run(verdicts: Iterator[_Verdict]) -> Draws:
    """Take attempts until one has no fault, or until no later one could help. There is always at least one."""
    verdict = next(verdicts)
    last_neck = None
    while verdict.diverges or verdict.shortfall or verdict.missed_neck:
        last_neck = verdict.missed_neck or last_neck
        is_hopeless = verdict.shortfall or (last_neck and last_neck.error > HOPELESS_NECK)
        following = None if is_hopeless else next(verdicts, None)
        if following is None:
            cause = _cause(verdict, last_neck)
            raise InferenceError(f"{cause} The draws so far are in this error's `partial`.", verdict.run)
        verdict = following
    return verdict.run


def describe(run: Draws) -> str:
    """A phrase on the run, for a printout."""
    failures = f" ({run.divergences} divergent, {run.undefined} undefined)" if run.divergences or run.undefined else ""
    return f"{len(run.pooled)} draws of {run.sampler}{failures}, R-hat at most {run.rhat.max():.3f}"


def _options_for(modes: list[LocalGaussian]) -> WarmupOptions:
    """The chains start at different modes, and keep the heaviest one's metric if the modes are far apart."""
    if len(modes) < 2:
        return WarmupOptions()
    positions = np.array([modes[i * len(modes) // CHAINS].centre for i in range(CHAINS)])
    are_far_apart = max(modes[0].distance(mode.centre) for mode in modes) > FAR_APART
    return WarmupOptions(positions=positions, metric=modes[0].precision if are_far_apart else None)


def _is_staircase(model: Model, modes: list[LocalGaussian]) -> bool:
    """Whether the log density has steps that matter, around the heaviest mode."""
    if model.traits.known_shape or not modes:
        return False
    target, top, relative_error = model.target(), modes[0], model.traits.relative_error
    rounding = relative_error * (abs(top.value) + 1)
    if top.shape is Shape.ROUGH:
        return len(stepped_coordinates(target, top.centre, top.precision.conditional_sds(), rounding)) > 0
    return hides_steps(target, top.centre, top.value, top.precision, rounding)


def _random_walk_options(model: Model, modes: list[LocalGaussian], options: WarmupOptions) -> WarmupOptions:
    """A tread has no curvature to give the walk its first scales, and the model's start may be far down the stairs."""
    top = modes[0].centre
    positions = np.tile(top, (CHAINS, 1)) if options.positions is None else options.positions
    return WarmupOptions(positions=positions, widths=widths_at(model.target(), top, model.traits.relative_error))


def _allowed_divergent_share(model: Model, gaussian: LocalGaussian | None) -> float:
    if model.traits.funnel_free:
        return math.inf
    # A posterior with no mode is likely to have a funnel, and there a rare divergence hides far more than its share.
    return 0 if gaussian is None else MAX_DIVERGENT_SHARE


def _funnels_in(
    model: Model | None, spanned: Collection[int], run: Draws, threads: int
) -> tuple[Neck | None, list[str]]:
    """Any neck that the run has missed, and the names of all the scales that it shows."""
    if model is None:
        return None, []
    funnels = Funnels(model, run.pooled, threads)
    return funnels.missed_neck(spanned), funnels.scale_names


def _autocorrelation_time(values: Array) -> float:
    """The iterations per effective draw, of the slowest coordinate."""
    least_effective = min(effective_size(np.ascontiguousarray(series)) for series in np.moveaxis(values, 2, 0))
    return values[..., 0].size / least_effective


def _extend(
    chains: Chains,
    values: Array,
    trace: Array,
    allowed_divergent_share: float,
    shortfall_of: Callable[[Draws], Shortfall],
    is_stuck: Callable[[Draws], bool],
) -> tuple[Draws, str | None]:
    """Lengthen the run until it will do. Return it, with the cause of its shortfall if the limits come first.

    Too many divergences end it early, with no such cause.
    """
    thin = 1
    while True:
        run = chains.result(values, trace)
        if chains.divergent_share > allowed_divergent_share:
            return run, None
        growth, cause = shortfall_of(run)
        if growth <= 1:
            return run, None
        used_share = run.evaluations / MAX_EVALUATIONS
        if (used_share > SHARE_BEFORE_GIVING_UP and growth * used_share > HOPELESS_BUDGETS) or is_stuck(run):
            return run, cause()

        growth = min(padded_growth(growth), MOST_GROWTH, MAX_EVALUATIONS / run.evaluations)
        # Draws that are all correlated can be thinned at little loss, which keeps the memory down.
        skip = max(1, int(min(growth, _autocorrelation_time(values) / 2)))
        kept = values[:, skip - 1 :: skip]
        done, length = kept.shape[1], min(int(growth * values.shape[1] / skip), MAX_STORED_DRAWS)
        if length < GROWTH_STEP * done:  # the limits leave no room worth using
            return run, cause()
        thin *= skip
        values = np.empty((CHAINS, length, chains.model.coordinates.dim))
        values[:, :done] = kept
        del run, kept, cause  # this frees the old draws before the long wait
        chains.expect((length - done) * thin)
        trace = np.concatenate([trace[:, skip - 1 :: skip], chains.draw(values[:, done:], thin)], axis=1)


def _cause(verdict: _Verdict, last_neck: Neck | None) -> str:
    """Why the last run is refused. A neck that an earlier run missed is the likely cause of any later trouble."""
    if last_neck:
        cause = f"MCMC cannot be trusted here: {last_neck}. {non_centred_advice(last_neck.name)}"
        if not verdict.missed_neck:
            cause += f" With smaller steps, {verdict.shortfall or 'some moves diverge.'}"
        return cause
    if verdict.diverges:
        return _divergence_cause(verdict.run, verdict.scale_names)
    evaluations = verdict.run.evaluations
    cause = f"MCMC did not reach the promised accuracy in {evaluations} gradient evaluations: {verdict.shortfall}"
    if verdict.scale_names:
        name = verdict.scale_names[0]
        cause += f" The width of other parameters depends on {name}, as in a funnel. {non_centred_advice(name)}"
    return cause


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
