"""The total variation distance by importance sampling, for any model."""

import math

import numpy as np

from fastlap._core.targets.target import Target
from fastlap.engine.importance.draws import ImportanceDraws
from fastlap.engine.importance.proposal import Proposal
from fastlap.engine.importance.sampler import GOOD_ENOUGH
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.laplace.mode_search import MAX_MODES, find_modes
from fastlap.engine.results.laplace import Laplace

ADAPTATIONS = 3


def weighted_draws(
    laplace: Laplace, target: Target, size: int, rng: np.random.Generator, threads: int
) -> ImportanceDraws:
    """From a proposal that covers both Laplace's Gaussian and every mode of the posterior that a search finds."""
    own = LocalGaussian.of(laplace)
    modes = find_modes(laplace.model, own, rng, threads)[:MAX_MODES]
    proposal, moved = Proposal.around(modes), modes != [own]
    for _ in range(ADAPTATIONS):
        pilot = proposal.draw(target, max(size // 8, 128), rng)
        if pilot.ess > GOOD_ENOUGH * len(pilot.points) or not pilot.ess:
            break
        proposal, moved = proposal.adapted(pilot), True
    return (proposal.mixed_with(Proposal.around([own])) if moved else proposal).draw(target, size, rng)


def total_variation(laplace: Laplace, draws: ImportanceDraws) -> tuple[float, float]:
    """With its standard error. Both laws are weighted from the same draws, so a small distance has a small error."""
    gaussian = draws.under(laplace)[0]
    if not draws.ess:
        return 1.0, math.nan
    below = draws.weights < gaussian
    shares = gaussian @ below, draws.weights @ below
    terms = gaussian * (below - shares[0]) - draws.weights * (below - shares[1])
    return float(shares[0] - shares[1]), float(draws.standard_error(terms))
