"""The last rung of `fit`: Markov chains, in whichever coordinates suit the posterior."""

import math

import numpy as np

from fastlap.engine.evidence import deferred_evidence
from fastlap.engine.exploration import Checked, Exploration, naming_scales, refuse_heavy_tail
from fastlap.engine.hierarchies.search import Hierarchy
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.mcmc.funnels import Funnels, non_centred_advice
from fastlap.engine.mcmc.precise_run import describe, precise_run
from fastlap.engine.mcmc.trail import Trail
from fastlap.engine.mcmc.weighted_run import weighted_run
from fastlap.engine.model.contract import Model
from fastlap.engine.model.stand_in import Tilted
from fastlap.engine.results.answers import Sampled, Weighted
from fastlap.errors import InferenceError


def mcmc(found: Exploration, prefers_plain: bool = False) -> Checked:
    """Markov chains. This is the last resort, so it raises where another rung would decline.

    If it `prefers_plain` ones, which the user gets as `draws`, they are weighted only where nothing else would do.
    """
    hierarchy = found.hierarchy if found.sampled is found.model else None
    refuse_heavy_tail(hierarchy.heavy_tail if hierarchy else found.heavy_tail)
    try:
        checked = _in_hierarchy(found, hierarchy, prefers_plain) if hierarchy else None
        return checked or _by_chains(found, found.sampled, found.modes, [])
    except InferenceError as error:
        message = str(error)
        if len(found.modes) > 1:
            message += f" A search found {len(found.modes)} modes."
        if found.reasons:
            message += f" MCMC was the last resort{found.why}."
        raise InferenceError(message, error.partial) from None


def _in_hierarchy(found: Exploration, hierarchy: Hierarchy, prefers_plain: bool) -> Checked | None:
    """None if the chains fail where a funnel may be left, since the new coordinates may then be the worse ones."""
    try:
        model = hierarchy.for_chains(found.threads, prefers_plain)
        if isinstance(model, Tilted):
            return naming_scales(_by_weighted_chains(found, model, model.gaussian, hierarchy.spanned), hierarchy)
        return naming_scales(_by_chains(found, model, [model.gaussian], hierarchy.spanned), hierarchy)
    except InferenceError:
        if len(hierarchy.spanned) == len(hierarchy.given_scales.scales):
            raise
        return None


def _by_chains(found: Exploration, model: Model, modes: list[LocalGaussian], spanned: list[int]) -> Checked:
    trail = Trail()
    run = precise_run(model, modes, found.seed, found.threads, drawn=found.joint, trail=trail, spanned=spanned)
    evidence = deferred_evidence(model, modes, trail, found.seed, found.threads)
    return Checked(Sampled(run, evidence), f"MCMC: {describe(run)}.")


def _by_weighted_chains(found: Exploration, model: Tilted, gaussian: LocalGaussian, spanned: list[int]) -> Checked:
    trail = Trail()
    run, points, log_weights, left_out = weighted_run(model, gaussian, found.seed, found.threads, trail)
    weights = np.exp(log_weights)
    evidence = deferred_evidence(model, [gaussian], trail, found.seed, found.threads, math.log(weights.mean()))
    answer = Weighted(points, weights / weights.sum(), found.rng.uniform(), evidence, None)
    if neck := Funnels(found.joint, answer.points, found.threads).missed_neck(spanned):
        raise InferenceError(f"MCMC cannot be trusted here: {neck}. {non_centred_advice(neck.name)}", answer.points)
    caveats = tuple(
        f"{name} may have no variance: its mean and sd leave out a far tail, of probability {mass:.0g}."
        for name, mass in left_out.items()
    )
    return Checked(answer, f"MCMC, weighted to reach far tails: {describe(run)}.", caveats, by="weighted MCMC")
