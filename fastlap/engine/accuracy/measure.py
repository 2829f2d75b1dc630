"""`accuracy`, which puts the estimate and the bounds together."""

import math
from dataclasses import replace

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util import checks
from fastlap._util.linalg import LOG_2PI
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Seed
from fastlap.engine.accuracy import rounding
from fastlap.engine.accuracy.bounds import SampledBound, certified_bound
from fastlap.engine.accuracy.envelopes import Envelopes
from fastlap.engine.accuracy.estimate import total_variation, weighed_draws
from fastlap.engine.accuracy.paper import paper_bound
from fastlap.engine.accuracy.result import Accuracy
from fastlap.engine.accuracy.suprema import Suprema
from fastlap.engine.cumulants.rows import cumulant_rows
from fastlap.engine.importance.draws import ImportanceDraws
from fastlap.engine.model.protocols import usable_threads
from fastlap.engine.results.laplace import Laplace, require_laplace
from fastlap.engine.verification import verified

# The default number of draws is what takes about this long, within these limits.
NANOSECONDS, FEWEST_DRAWS, MOST_DRAWS = 1e9, 2000, 16_000
MAX_VALUES = 2**28


@serial_blas
@np.errstate(all="ignore")
def accuracy(lap: Laplace, *, rng: Seed = None, draws: int | None = None, threads: int | None = None) -> Accuracy:
    """How far a Laplace approximation is from its posterior, in total variation.

    The estimate serves any model. The bounds need a Gaussian prior and a logistic, Poisson or log-density likelihood.
    `draws` are for the estimate, and as many again for `bound`; the default is from 2000 to 16,000, by their cost.
    """
    require_laplace(lap)
    model, generator = lap.model, checks.generator(rng)
    if draws is None:
        draws = int(np.clip(NANOSECONDS / (1 + model.traits.nanoseconds), FEWEST_DRAWS, MOST_DRAWS))
    draws = checks.count("draws", draws, 100, MAX_VALUES // model.coordinates.dim)
    first_state = generator.bit_generator.state

    def weigh() -> tuple[Target, ImportanceDraws]:
        generator.bit_generator.state = first_state  # so that a second run has the same stream
        count = usable_threads(model, threads)
        target = model.target(count)
        return target, weighed_draws(lap, target, draws, generator, count)

    target, weighed = verified(model, weigh, lambda found: model.coordinates.bounds.constrain(_resampled(found[1])))
    log_evidence = weighed.log_mass + model.log_constant if model.traits.proper else None
    tv, error = total_variation(lap, weighed)
    error += model.traits.relative_error * abs(lap.value)
    result = Accuracy(tv, error, weighed.pareto_k, weighed.ess, len(weighed.points), log_evidence)

    rows = cumulant_rows(model, lap.centre)
    if rows is None:
        return result
    whitened = rows.whitened(lap.factor)
    suprema = Suprema.of(rows, whitened)
    if not math.isfinite(sum(suprema)):
        return replace(result, bound=1.0, certified_bound=1.0)
    noise, slope, drift = rounding.of_values(lap, rows), rounding.of_slope(lap, rows, target), rounding.of_shear(lap)
    envelopes = Envelopes(rows, whitened, suprema, slope)
    certified = min(certified_bound(rows.function, whitened, suprema, envelopes, slope) + drift, 1.0)
    log_gaussian_mass = lap.value + np.log(np.diagonal(lap.factor)).sum() + model.coordinates.dim * LOG_2PI / 2
    sampled = SampledBound(lap, target, envelopes, weighed.log_mass - log_gaussian_mass, noise)
    return replace(
        result,
        tv=min(tv, certified),
        tv_error=error + min(noise + drift, certified),
        bound=min(sampled.at_99_percent(draws // 2, generator) + drift, certified),
        certified_bound=certified,
        paper=paper_bound(lap, rows, whitened, suprema, slope + drift),
    )


def _resampled(draws: ImportanceDraws) -> Array:
    """The draws that lie at even steps of weight."""
    steps = (np.arange(len(draws.weights)) + 0.5) / len(draws.weights)
    return draws.points[np.searchsorted(draws.weights.cumsum()[:-1], steps)]
