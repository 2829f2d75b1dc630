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
from fastlap.engine.accuracy.certified import certified_bound
from fastlap.engine.accuracy.envelopes import Envelopes
from fastlap.engine.accuracy.estimate import total_variation, weighted_draws
from fastlap.engine.accuracy.paper import paper_bound
from fastlap.engine.accuracy.result import Accuracy
from fastlap.engine.accuracy.sampled import SampledBound
from fastlap.engine.accuracy.suprema import Suprema
from fastlap.engine.cumulants.rows import CumulantRows, cumulant_rows
from fastlap.engine.importance.draws import ImportanceDraws
from fastlap.engine.model.contract import Model
from fastlap.engine.model.protocols import prepared, usable_threads
from fastlap.engine.progress import Progress, phase
from fastlap.engine.results.laplace import Laplace, require_laplace, require_same_function
from fastlap.engine.verification import verified

DEFAULT_NANOSECONDS = 1e9  # the default number of draws takes about a second, within the next two limits
FEWEST_DEFAULT_DRAWS = 2000  # they give a small distance to about 5% of itself
MOST_DEFAULT_DRAWS = 16_000  # they give it to about 2%, and more would change no decision
FEWEST_DRAWS = 100  # with fewer, the weights' tail is too short to judge
MAX_MEASURED_VALUES = 2**28  # draws times coordinates: 2 GB


@serial_blas
@np.errstate(all="ignore")
def accuracy(
    lap: Laplace,
    *,
    rng: Seed = None,
    draws: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Accuracy:
    """Measure how far a Laplace approximation is from its posterior, in total variation.

    That distance is the most by which the two differ on the probability of any set. The estimate serves any model.
    The bounds need a Gaussian prior, the data in this process, and a likelihood whose higher derivatives are known:
    logistic, Poisson, or the log density of data that are not rounded.

    Parameters
    ----------
    lap : Laplace
        The result of `fl.laplace(model)`, or a fit's `laplace`.
    rng : int or numpy.random.Generator, optional
        The seed. By default each call differs.
    draws : int, optional
        How many draws the estimate takes, at least 100. `bound` takes as many again. The default is from 2000 to
        16,000, according to their cost.
    threads : int, optional
        How many threads to use. The result does not depend on it.
    progress : bool, optional
        Whether to show what the run is doing. By default that appears after two seconds of calls to your function.

    Returns
    -------
    Accuracy
        The estimate with its standard error, and each bound that applies.

    Examples
    --------
    >>> model = fl.GLM([[-1], [0], [1]], [2700, 5000, 7300], trials=10_000, family="binomial")
    >>> found = fl.accuracy(fl.laplace(model), rng=0)
    >>> round(found.tv, 3)
    0.002
    >>> found.tv < found.bound < found.certified_bound < found.paper_bound
    True
    """
    require_laplace(lap)
    require_same_function(lap)
    model, generator = prepared(lap.model), checks.generator(rng)
    if draws is None:
        affordable = DEFAULT_NANOSECONDS / (1 + model.traits.nanoseconds)
        draws = int(np.clip(affordable, FEWEST_DEFAULT_DRAWS, MOST_DEFAULT_DRAWS))
    draws = checks.count("draws", draws, FEWEST_DRAWS, MAX_MEASURED_VALUES // model.coordinates.dim)

    with Progress(progress, model):
        target, weighted = _verified_draws(lap, model, draws, generator, threads)
    tv, error = total_variation(lap, weighted)
    estimate = Accuracy(
        tv=tv,
        tv_error=error + model.traits.relative_error * abs(lap.value),
        pareto_k=weighted.pareto_k,
        ess=weighted.ess,
        draws=len(weighted.points),
        log_evidence=weighted.log_mass + model.log_constant if model.traits.proper else None,
    )
    rows = cumulant_rows(model, lap.centre)
    if rows is None:
        return estimate
    return _with_bounds(estimate, lap, rows, target, weighted.log_mass, draws, generator)


def _verified_draws(
    lap: Laplace, model: Model, draws: int, rng: np.random.Generator, threads: int | None
) -> tuple[Target, ImportanceDraws]:
    """Importance draws, and the target that weighted them, once that is known to agree with the user's code."""
    first_state = rng.bit_generator.state

    def run() -> tuple[Target, ImportanceDraws]:
        rng.bit_generator.state = first_state  # so that a second run has the same stream
        phase("Importance sampling")
        count = usable_threads(model, threads)
        target = model.target(count)
        return target, weighted_draws(lap, model, target, draws, rng, count)

    return verified(model, run, lambda found: model.coordinates.bounds.constrain(_resampled(found[1])))


def _resampled(draws: ImportanceDraws) -> Array:
    """The draws that lie at even steps of weight."""
    steps = (np.arange(len(draws.weights)) + 0.5) / len(draws.weights)
    return draws.points[np.searchsorted(draws.weights.cumsum()[:-1], steps)]


def _with_bounds(
    estimate: Accuracy,
    lap: Laplace,
    rows: CumulantRows,
    target: Target,
    log_mass: float,
    draws: int,
    rng: np.random.Generator,
) -> Accuracy:
    """The estimate with the three bounds added. `log_mass` estimates the log of the target's integral."""
    # The bounds are dense by nature: they whiten every row, and take the eigenvalues of p x p sums of them.
    root = lap.internal_precision.dense_root()
    whitened = rows.whitened(root)
    suprema = Suprema.of(rows, whitened)
    if not math.isfinite(sum(suprema)):
        return replace(estimate, bound=1.0, certified_bound=1.0)
    value_error = rounding.value_error(lap, rows)
    slope_error = rounding.slope_error(lap, rows, target)
    shear_error = rounding.shear_error(lap)

    envelopes = Envelopes(rows, whitened, suprema, slope_error)
    certified = min(certified_bound(rows.function, whitened, suprema, envelopes, slope_error) + shear_error, 1.0)
    log_gaussian_mass = lap.value - lap.internal_precision.log_determinant / 2 + rows.p * LOG_2PI / 2
    sampled = SampledBound(lap, target, envelopes, log_mass - log_gaussian_mass, value_error)
    return replace(
        estimate,
        tv=min(estimate.tv, certified),
        tv_error=estimate.tv_error + min(value_error + shear_error, certified),
        bound=min(sampled.at_99_percent(draws // 2, rng) + shear_error, certified),
        certified_bound=certified,
        paper=paper_bound(rows, root, whitened, suprema, slope_error + shear_error),
    )
