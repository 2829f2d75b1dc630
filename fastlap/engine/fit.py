"""A posterior of promised accuracy, from the first rung of a ladder that can vouch for itself.

A rung is a function of an `Exploration`. It returns `Checked` with its answer, `Declined` with the reason why it could
not vouch for one, or None if it does not apply to the model. To add one, write that function and put it in `LADDERS`.
An exact answer comes before them all, since it needs no exploration.
"""

import functools
import math
from collections.abc import Callable, Collection

import numpy as np

from fastlap._util import checks
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Seed
from fastlap.engine.cumulants.rows import HasCumulants
from fastlap.engine.exact import exact_posterior
from fastlap.engine.exploration import Checked, Declined, Exploration, naming_scales, refuse_heavy_tail
from fastlap.engine.importance import population
from fastlap.engine.importance.laplace_error import MAX_CHI, laplace_error
from fastlap.engine.importance.sampler import ImportanceSampler
from fastlap.engine.laplace.approximation import laplace
from fastlap.engine.laplace.local_gaussian import Shape
from fastlap.engine.laplace.mode_search import MAX_MODES, modes_of
from fastlap.engine.laplace.walls import inside_walls
from fastlap.engine.last_rung import mcmc
from fastlap.engine.mcmc.funnels import Funnels
from fastlap.engine.model.contract import Model
from fastlap.engine.model.protocols import explaining_refusals, owns_data, prepared, smoothed, usable_threads
from fastlap.engine.model.user_model import UserModel, require_model
from fastlap.engine.nested.profile import NoProfile
from fastlap.engine.nested.result import Nested, directions
from fastlap.engine.progress import Progress, phase
from fastlap.engine.propagation.result import Propagated
from fastlap.engine.propagation.sites import HasSites, StackedRows
from fastlap.engine.propagation.sweeps import NotSettled
from fastlap.engine.results import wording
from fastlap.engine.results.answers import PROPAGATED, Answer, Gaussian, Sampled, Skewed, Weighted
from fastlap.engine.results.mapped import of_parameters
from fastlap.engine.results.next_order import NextOrder
from fastlap.engine.results.posterior import HasOwnLadder, Posterior, PosteriorData
from fastlap.engine.verification import CHECKED_DRAWS, Attempt, verified_and_refined
from fastlap.errors import InferenceError

FIT_OPTIONS = ("method", "rng", "threads", "progress")
FIT_METHODS = ["auto", "laplace", "mcmc"]

# The skew correction is trusted up to this product of the fourth-order size and the mean's shift, which stands for the
# next term of that shift. The rule is empirical, and the promise study in docs/methods/ladder.md is its evidence.
MAX_NEXT_SHIFT = 1 / 4
# Expectation propagation is trusted up to this estimate of its error at the end of an interval, in sds. The same study
# is the evidence.
MAX_PROPAGATION_ERROR = 0.13
# A proposal is dense, so past this many coordinates a hierarchy's chains cost less than even its pilot does.
MOST_WEIGHTED = 1000
# Compiled code is held to the user's function at the most extreme of this many draws, which reach about 3.5 sds.
VERIFIED_DRAWS = 4000

# A draw is at a bound if it is within a few hundred rounding errors of it or, for a bound of zero, close to underflow.
AT_BOUND_RELATIVE = 1e-13
AT_BOUND_ABSOLUTE = 1e-280
# If more than this share of the draws are, then the mass that lies nearer still could move an interval's end.
MAX_SHARE_AT_BOUND = 0.01


@serial_blas
def fit(
    model: UserModel,
    *,
    method: str = "auto",
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Posterior:
    """Find a model's posterior to a promised accuracy, by the cheapest method that can show it.

    In 95 runs of 100, every mean is within 0.1 posterior sd, every sd within 10%, and each end of every 95% interval
    within 0.2 sd.

    Parameters
    ----------
    model : LogDensity, GLM or Custom
        Any `Hyper` in it is integrated over, and becomes one of the last coordinates.
    method : {"auto", "mcmc", "laplace"}, default "auto"
        "auto" tries in turn Laplace with a skew correction, expectation propagation, nested Laplace, Laplace checked by
        importance sampling, importance sampling itself, and MCMC. A posterior that is known exactly, as a linear
        model's is, needs none of them. "mcmc" keeps the same promise by MCMC alone. "laplace" is the Gaussian at the
        mode, unchecked.
    rng : int or numpy.random.Generator, optional
        The same seed gives the same result on any number of threads.
    threads : int, optional
        The most threads to use, by default the cores available.
    progress : bool, optional
        Whether to show what the run is doing. By default that appears after two seconds.

    Returns
    -------
    Posterior
        Its `method` names the method that answered, and its `diagnostics` say why that can be trusted.

    Raises
    ------
    InferenceError
        If the posterior is improper, or no method can keep the promise. The message gives the cause and a remedy.

    See Also
    --------
    laplace : The Gaussian at the mode alone.
    sample : MCMC of a length that you set.

    Examples
    --------
    Under a flat prior on the log of a Poisson rate, three events in one unit of time make the rate Gamma(3). Its log is
    skewed, with its mode at 1.10, a mean of 0.92 and an sd of 0.63.

    >>> model = fl.GLM(np.ones((1, 1)), [3], family="poisson", prior=fl.priors.Flat(), intercept=False)
    >>> post = fl.fit(model, rng=0)
    >>> post.method
    'expectation_propagation'
    >>> print(post.mode.round(1), post.mean.round(1), post.sd.round(1))
    [1.1] [0.9] [0.6]
    """
    require_model(model)
    checks.choice("method", method, FIT_METHODS)
    model, seed = prepared(model), checks.seed(rng)
    if isinstance(model, HasOwnLadder):
        with Progress(progress, model):
            return model.posterior(method, seed, usable_threads(model, threads))
    with explaining_refusals(model):
        return of_parameters(model, _of_coordinates(model, method, seed, threads, progress), seed)


def require_fit_options(caller: str, options: Collection[str]) -> None:
    """For a function that passes its further keywords on to `fit`. It refuses any other before the work begins."""
    for name in options:
        if name not in FIT_OPTIONS:
            raise TypeError(
                f"{caller} has no argument {name!r}. help(fl.{caller}) lists its own, beside which it takes "
                f"{', '.join(FIT_OPTIONS)}."
            )


def _of_coordinates(model: UserModel, method: str, seed: int, threads: int | None, progress: bool | None) -> Posterior:
    if method == "laplace":
        gaussian = laplace(model, threads=threads, progress=progress)
        answer = Gaussian(gaussian, seed)
        return Posterior(PosteriorData.of_model(model, gaussian, answer, wording.UNCHECKED, wording.NO_DIAGNOSTICS))
    with Progress(progress, model):
        if method == "auto" and (exact := exact_posterior(model, seed, usable_threads(model, threads))):
            return Posterior(exact)
        return verified_and_refined(
            model,
            threads,
            lambda current, count: _climb_ladder(LADDERS[method], Exploration(current, seed, count)),
            lambda posterior: _mode_and_draws(posterior, seed),
        )


def _mode_and_draws(posterior: Posterior, seed: int) -> Array:
    """The points at which compiled code is held to the user's function."""
    draws = posterior.sample(VERIFIED_DRAWS, seed)
    return draws if posterior.mode is None else np.vstack([posterior.mode, draws])


def skew_correction(found: Exploration) -> Checked | Declined | None:
    """Laplace with the next order's mean and skewness, if the terms after those are small."""
    model = found.model
    if found.laplace is None or len(found.modes) != 1 or not isinstance(model, HasCumulants):
        return None
    rows = model.cumulants(found.laplace.centre)
    if rows is None:
        return None
    terms = found.next_order = NextOrder(found.laplace, rows, found.threads)
    sizes = f"fourth-order size {terms.fourth_order:.2g}, mean {terms.shift:.2g} sd from the mode"
    if not _is_small(terms.fourth_order, terms.shift, model.max_fourth_order):
        return Declined(f"Laplace's higher derivatives are large ({sizes})")
    if not owns_data(model):
        _ = terms.third  # now, so that draws and predictions outlast the cluster or the file
    return Checked(Skewed(terms, found.seed), f"Laplace's higher derivatives are small ({sizes}).")


def _is_small(fourth_order: float, shift: float, max_fourth_order: float) -> bool:
    return fourth_order <= max_fourth_order and fourth_order * shift <= MAX_NEXT_SHIFT


def expectation_propagation(found: Exploration) -> Checked | Declined | None:
    """A Gaussian that matches each row's likelihood over the posterior's width, if what it leaves out is small."""
    model = found.model
    if found.next_order is None or not isinstance(model, HasSites) or not (factors := model.factors()):
        return None
    if _size_of_parameters_alone(model, found.next_order) > MAX_PROPAGATION_ERROR:  # the next rung is made for this
        return None
    phase("Expectation propagation")
    rows = StackedRows(factors, found.threads)
    try:
        propagated = Propagated(found.next_order.laplace, rows, found.threads)
    except NotSettled as reason:
        return Declined(f"expectation propagation {reason}")
    error = f"about {propagated.error:.2g} sd"
    if not propagated.error <= MAX_PROPAGATION_ERROR:
        return Declined(f"expectation propagation may err by {error}")
    if not owns_data(model):
        _ = propagated.third
    diagnostics = f"The terms that expectation propagation leaves out are small ({error})."
    return Checked(Skewed(propagated, found.seed, PROPAGATED), diagnostics)


def nested_laplace(found: Exploration) -> Checked | None:
    """A quadrature over one of a family's parameters, if only that stood in the way of the skew correction."""
    model, terms = found.model, found.next_order
    if terms is None or not isinstance(model, HasCumulants) or not _size_of_parameters_alone(model, terms):
        return None
    phase("Nested Laplace")
    first = terms.expansion.rows.p
    for direction, name in directions(terms.laplace, first, found.threads):
        try:
            nested = Nested(terms.laplace, first, direction, found.threads)
        except NoProfile:
            continue
        if nested.is_precise and _is_small(nested.fourth_order, nested.shift, model.max_fourth_order):
            diagnostics = (
                f"Laplace's higher derivatives are small given {name} (fourth-order size {nested.fourth_order:.2g}), "
                "which is integrated out by quadrature."
            )
            return Checked(nested.answer(found.rng), diagnostics)
    return None


def _size_of_parameters_alone(model: Model, terms: NextOrder) -> float:
    """How far from Gaussian a family's parameters are, if the coefficients are close to it given them, or else zero."""
    expansion = terms.expansion
    if not (isinstance(model, HasCumulants) and expansion.slices and expansion.rows.p < model.coordinates.dim):
        return 0.0
    return expansion.slices.marginal_size if expansion.rows_size <= model.max_fourth_order else 0.0


@np.errstate(all="ignore")
def checked_laplace(found: Exploration) -> Checked | Declined | None:
    """Laplace as it is, if the importance pilot shows that it is close."""
    if found.laplace is None or found.sampled is not found.model or len(found.modes) != 1:
        return None
    if found.next_order and found.next_order.shift > 2 * MAX_CHI:  # chi is at least the true shift of the mean
        return None
    if isinstance(found.pilot, Declined):  # the next rung gives the reason
        return None
    chi = laplace_error(found.laplace, found.pilot.draws)
    if chi <= MAX_CHI and found.pilot.complete_pilot():
        chi = laplace_error(found.laplace, found.pilot.draws)
    if not chi <= MAX_CHI:
        return None if found.reasons else Declined("Laplace alone could not be shown to be close enough")
    diagnostics = (
        f"Over {len(found.pilot.draws.points)} importance draws, the posterior is within {chi:.1%} of the Laplace "
        "approximation in root mean square."
    )
    return Checked(Gaussian(found.laplace, found.seed, "checked_laplace"), diagnostics)


@np.errstate(all="ignore")
def importance_sampling(found: Exploration) -> Checked | Declined:
    """Weighted draws, if the weights are even enough and miss no funnel."""
    sampler = found.pilot
    if isinstance(sampler, Declined):
        return sampler
    return _judged(found, sampler, sampler.answer())


def _judged(
    found: Exploration, sampler: ImportanceSampler, answer: Weighted | None, spanned: list[int] | None = None
) -> Checked | Declined:
    found.heavy_tail = found.heavy_tail or sampler.heavy_tail
    if answer is None:
        return Declined(f"importance weights are too uneven ({sampler.describe()})")
    if not found.joint.traits.known_shape:  # which has no neck to miss, and so is spared the resampling
        funnels = Funnels(found.joint, answer.points, found.threads)
        if neck := funnels.missed_neck(spanned or sampler.spanned):
            return Declined(f"the importance draws miss the neck of a funnel in {neck.name}")
    return Checked(answer, f"Importance sampling: {sampler.describe()}.")


@np.errstate(all="ignore")
def importance_in_hierarchy(found: Exploration) -> Checked | None:
    """Importance sampling in coordinates that move with the model's scales. It adds no reason to those so far."""
    if (hierarchy := found.hierarchy) is None or found.model.dim > MOST_WEIGHTED:
        return None
    refuse_heavy_tail(hierarchy.heavy_tail)
    phase("Importance sampling")
    sampler = ImportanceSampler(hierarchy.best, [hierarchy.best.gaussian], None, found.rng, found.threads)
    outcome = _judged(found, sampler, sampler.answer(may_straighten=False), hierarchy.spanned)
    return naming_scales(outcome, hierarchy) if isinstance(outcome, Checked) else None


@np.errstate(all="ignore")
def population_sampling(found: Exploration) -> Checked | None:
    """Weighted draws from a mixture that follows a curved or cut-off posterior. It adds no reason to those so far.

    It comes before the search for walls. A wall only costs it some draws, while the logit of one bends a ridge further.
    """
    model, modes = found.sampled, found.modes
    may_curve = model.traits.curved_ridge or not model.traits.known_shape
    if not may_curve or model.coordinates.dim > population.MAX_DIM or not 0 < len(modes) <= MAX_MODES:
        return None
    phase("Importance sampling")
    sampler = ImportanceSampler(model, modes, None, found.rng, found.threads)
    outcome = _judged(found, sampler, sampler.answer_by_population())
    return outcome if isinstance(outcome, Checked) else None


def importance_inside_walls(found: Exploration) -> Checked | Declined | None:
    """Importance sampling on the scale of any undeclared bounds. Chains, too, then keep to that scale."""
    if found.sampled is not found.model or found.model.traits.known_shape or not 0 < len(found.modes) <= MAX_MODES:
        return None
    walled = inside_walls(found.model, found.modes, found.rng)
    if walled is None:
        return None
    modes = modes_of(walled.around(smoothed(found.model)), found.rng, found.threads)
    if not modes:
        return None
    found.sampled, found.modes, found.reasons = walled, modes, ["the posterior is cut off at undeclared bounds"]
    del found.pilot
    return importance_sampling(found)


Rung = Callable[[Exploration], Checked | Declined | None]

# The rungs for each `method`, cheapest first. The last of them either answers or raises.
LADDERS: dict[str, list[Rung]] = {
    "auto": [
        skew_correction,
        expectation_propagation,
        nested_laplace,
        checked_laplace,
        importance_sampling,
        population_sampling,
        importance_in_hierarchy,
        importance_inside_walls,
        mcmc,
    ],
    "mcmc": [functools.partial(mcmc, prefers_plain=True)],
}


def _climb_ladder(rungs: list[Rung], found: Exploration) -> Attempt[UserModel, Posterior]:
    for rung in rungs:
        outcome = rung(found)
        if isinstance(outcome, Checked):
            break
        if isinstance(outcome, Declined):
            found.reasons.append(outcome.reason)
    assert isinstance(outcome, Checked)
    answer = outcome.answer
    few = answer.some(CHECKED_DRAWS, found.rng)
    if len(found.joint.coordinates.bounds.bounded):
        _refuse_pile_up(found.joint, few if isinstance(answer, Gaussian) else answer.points, answer)
    check = " ".join([wording.computed_by(outcome.by or answer.method), *outcome.caveats, *_about_modes(found)])
    diagnostics = [*wording.passed_over(found.reasons), outcome.diagnostics]
    if len(found.modes) == 1 and not found.model.traits.log_concave:
        diagnostics.append("A search found no other mode that matters.")
    data = PosteriorData.of_model(found.model, found.laplace, answer, check, "\n".join(diagnostics))
    return Attempt(Posterior(data), found.model, few)


def _about_modes(found: Exploration) -> list[str]:
    """A sentence for the printout, if the search found several modes."""
    modes = found.modes
    if len(modes) > MAX_MODES:
        return [f"The search found more than {MAX_MODES} modes, and may have missed others."]
    if len(modes) > 1:
        kinds = "modes and shoulders" if any(mode.shape is Shape.SHOULDER for mode in modes) else "modes"
        return [f"It covers the {len(modes)} {kinds} that a search found."]
    return []


def _refuse_pile_up(model: Model, points: Array, answer: Answer) -> None:
    """Mass that lies nearer to a bound than a float can is never drawn. Much mass almost that near gives it away."""
    bounds = model.coordinates.bounds
    for i in bounds.bounded:
        for bound in filter(math.isfinite, (bounds.lows[i], bounds.highs[i])):
            share = np.mean(np.abs(points[:, i] - bound) <= max(AT_BOUND_RELATIVE * abs(bound), AT_BOUND_ABSOLUTE))
            if share > MAX_SHARE_AT_BOUND:
                raise InferenceError(
                    f"{share:.0%} of the draws of {model.coordinates.names[i]} are within rounding error of its "
                    f"bound {bound:g}, and more mass lies nearer still. Write the model in its log or logit, without "
                    "that bound.",
                    answer.draws if isinstance(answer, Sampled) else points,
                )
