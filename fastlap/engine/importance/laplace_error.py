"""How far the Laplace approximation is from the posterior, judged by importance draws.

Let chi be the sd of the ratio of the posterior to Laplace's Gaussian, under that Gaussian. By the Cauchy-Schwarz
inequality no mean is then off by more than chi sds, no sd by more than 0.71 chi, and no end of a 95% interval by more
than 2.7 chi.
"""

import math

import numpy as np

from fastlap.engine.importance.draws import ImportanceDraws
from fastlap.engine.results.laplace import Laplace

# At this chi those bounds take up at most 70% of the promised tolerances.
MAX_CHI = 0.05
# chi itself is infinite under any tail that is heavier than a normal's. So draws that are this many sds past the
# typical radius are judged apart: a normal has under 4e-6 of its mass there.
FAR_SDS = 5
# They may add this much to a whitened second moment, which changes no sd by more than half a per cent.
MAX_FAR_SECOND_MOMENT = 0.01
# Up to this sd on the log or logit scale, the map through a bound is as good as linear.
MAX_BOUNDED_SD = 0.1


def laplace_error(laplace: Laplace, draws: ImportanceDraws) -> float:
    """chi, with two standard errors added to its square; or infinity if chi does not tell the whole story."""
    gaussian_weights, squares = draws.under(laplace)
    near = squares < (math.sqrt(laplace.coordinates.dim) + FAR_SDS) ** 2
    if draws.weights[~near] @ squares[~near] > MAX_FAR_SECOND_MOMENT:
        return math.inf
    bounds = laplace.coordinates.bounds
    if len(bounds.bounded) and (laplace.sd > MAX_BOUNDED_SD * bounds.log_units)[bounds.bounded].any():
        return math.inf
    terms = np.divide((draws.weights - gaussian_weights) ** 2, gaussian_weights, out=np.zeros(len(near)), where=near)
    return math.sqrt(terms.sum() + 2 * draws.standard_error(terms - terms.mean()))
