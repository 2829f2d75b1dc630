"""The total variation distance by importance sampling, for any model."""

import math

import numpy as np

from fastlap._core.targets.target import Target
from fastlap.engine.importance.draws import ImportanceDraws
from fastlap.engine.importance.proposal import Proposal
from fastlap.engine.importance.sampler import GOOD_ENOUGH
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.laplace.mode_search import MAX_MODES, find_modes
from fastlap.engine.model.contract import Model
from fastlap.engine.results.laplace import Laplace

# The proposal is adapted to at most this many pilot runs, each with this share of the draws, so that they cost less
# than half of the estimate. Neither value is critical.
MAX_ADAPTATIONS = 3
PILOT_SHARE = 1 / 8
FEWEST_PILOT_DRAWS = 128  # a pilot must have some draws to estimate moments from, however few are asked for


def weighted_draws(
    laplace: Laplace, model: Model, target: Target, size: int, rng: np.random.Generator, threads: int
) -> ImportanceDraws:
    """Importance draws from a proposal that covers both Laplace's Gaussian and every mode that a search finds."""
    own = LocalGaussian.of(laplace)
    modes = find_modes(model, own, rng, threads)[:MAX_MODES]
    proposal = Proposal.around(modes)
    covers_laplace = modes == [own]
    for _ in range(MAX_ADAPTATIONS):
        pilot = proposal.draw(target, max(int(PILOT_SHARE * size), FEWEST_PILOT_DRAWS), rng)
        if pilot.ess == 0 or pilot.ess > GOOD_ENOUGH * len(pilot.points):
            break
        proposal = proposal.adapted(pilot)
        covers_laplace = False
    if not covers_laplace:
        proposal = proposal.mixed_with(Proposal.around([own]))
    return proposal.draw(target, size, rng)


def total_variation(laplace: Laplace, draws: ImportanceDraws) -> tuple[float, float]:
    """The distance and its standard error.

    It is the difference in probability of the set where the Gaussian is the higher. Both laws are weighted from the
    same draws, so a small distance has a small error.
    """
    if draws.ess == 0:
        return 1.0, math.nan
    gaussian, posterior = draws.under(laplace)[0], draws.weights
    in_set = posterior < gaussian
    under_gaussian, under_posterior = gaussian @ in_set, posterior @ in_set
    terms = gaussian * (in_set - under_gaussian) - posterior * (in_set - under_posterior)
    return float(under_gaussian - under_posterior), float(draws.standard_error(terms))
