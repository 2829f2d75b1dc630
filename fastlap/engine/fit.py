"""A posterior of promised accuracy, from the first rung of a ladder that can vouch for itself."""

import math

import numpy as np

from fastlap._util import checks
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Seed
from fastlap.engine.cumulants.rows import HasCumulants
from fastlap.engine.hyperparameters.standardisation import Standardisation
from fastlap.engine.hyperparameters.standardised_posterior import StandardisedPosterior
from fastlap.engine.importance.sampler import MAX_CHI, Importance
from fastlap.engine.laplace.approximation import laplace, laplace_if_any
from fastlap.engine.laplace.local_gaussian import Shape, main_mode
from fastlap.engine.laplace.mode_search import MAX_MODES, modes_of
from fastlap.engine.mcmc.funnels import Funnels
from fastlap.engine.mcmc.precise_run import describe, precise_run
from fastlap.engine.model.contract import Model
from fastlap.engine.model.protocols import CHECKED_DRAWS, owns_data, refined, usable_threads
from fastlap.engine.model.stand_in import for_sampling
from fastlap.engine.model.user_model import UserModel, require_model
from fastlap.engine.model.with_hypers import WithHypers, joint_posterior
from fastlap.engine.progress import require_switch
from fastlap.engine.results.answers import Answer, Gaussian, Sampled, Skewed
from fastlap.engine.results.next_order import NextOrder
from fastlap.engine.results.posterior import Posterior, PosteriorData
from fastlap.engine.verification import verified
from fastlap.errors import CatchUserError, InferenceError

# The skew correction is trusted up to this product of the fourth-order size and the mean's shift.
MAX_NEXT_SHIFT = 1 / 4
VERIFIED_DRAWS = 4000  # from which the most extreme are picked

WITHIN = "Monte Carlo error within 0.1 sd for means and 0.2 sd for 95% intervals."


@serial_blas
def fit(
    model: UserModel,
    *,
    method: str = "auto",
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Posterior:
    """The posterior of a model.

    "auto" promises that, in 95 runs of 100, every mean is within 0.1 posterior sd, every sd within 10% and each end
    of every 95% interval within 0.2 sd. It takes the cheapest of skew-corrected Laplace, importance sampling and MCMC
    that can show this, and raises `InferenceError` if none can. "mcmc" keeps the same promise by MCMC alone.
    "laplace" is the Gaussian at the mode, unchecked.
    """
    require_model(model)
    checks.choice("method", method, ["auto", "laplace", "mcmc"])
    require_switch(progress)
    seed = checks.seed(rng)
    if method == "laplace":
        gaussian = laplace(model, threads=threads)
        check = "This is the Laplace approximation at the mode, unchecked."
        return Posterior(PosteriorData.of_model(model, gaussian, Gaussian(gaussian, seed), check))
    return verified(
        model,
        lambda: _checked_posterior(model, method, seed, usable_threads(model, threads), progress),
        lambda posterior: posterior.sample(VERIFIED_DRAWS, seed),
    )


def _checked_posterior(model: UserModel, method: str, seed: int, threads: int, progress: bool | None) -> Posterior:
    while True:  # ends, as refining a model without limit is an error
        ladder = _Ladder(model, seed, threads)
        found = (ladder.skew_correction() or ladder.importance()) if method == "auto" else None
        answer, check = found or ladder.mcmc(progress)
        few = answer.some(CHECKED_DRAWS, ladder.rng)
        if len(ladder.joint.coordinates.bounds.bounded):
            _refuse_pile_up(ladder.joint, few if isinstance(answer, Gaussian) else answer.points, answer)
        fitted, model = model, refined(model, few)
        if model is fitted:
            return Posterior(PosteriorData.of_model(model, ladder.laplace, answer, check + ladder.about_modes))


def _refuse_pile_up(model: Model, points: Array, answer: Answer) -> None:
    """Mass that lies nearer to a bound than a float can is never drawn. Much mass almost that near gives it away."""
    for i in model.coordinates.bounds.bounded:
        for bound in filter(math.isfinite, (model.coordinates.bounds.lows[i], model.coordinates.bounds.highs[i])):
            share = np.mean(np.abs(points[:, i] - bound) <= max(1e-13 * abs(bound), 1e-280))
            if share > 0.01:
                raise InferenceError(
                    f"{share:.0%} of the draws of {model.coordinates.names[i]} are within rounding error of its "
                    f"bound {bound:g}, and more mass lies nearer still. Write the model in its log or logit, without "
                    "that bound.",
                    answer.draws if isinstance(answer, Sampled) else points,
                )


class _Ladder:
    """Each rung returns an answer and a sentence on it, or else notes why it could not."""

    def __init__(self, model: UserModel, seed: int, threads: int) -> None:
        self._model, self._seed, self._threads = model, seed, threads
        self.rng, self._refusals = np.random.default_rng([seed, 1]), list[str]()
        self._terms: NextOrder | None = None
        self.joint = joint_posterior(model)
        if isinstance(self.joint, WithHypers):
            self._sampled: Model = (transported := StandardisedPosterior(Standardisation(self.joint, threads)))
            self._modes = transported.modes(self.rng, threads)
        else:
            self._sampled = for_sampling(model)
            self._modes = modes_of(self._sampled, self.rng, threads)
        main = main_mode(self._modes)
        self.laplace = main.laplace if main and self._sampled is model else None
        if self._sampled is not model:
            self.laplace = laplace_if_any(self.joint, threads)

    @property
    def about_modes(self) -> str:
        if len(self._modes) > MAX_MODES:
            return f" The search found more than {MAX_MODES} modes."
        if len(self._modes) > 1:
            kinds = "modes and shoulders" if any(mode.shape is Shape.SHOULDER for mode in self._modes) else "modes"
            return f" It covers the {len(self._modes)} {kinds} that a search found."
        return (
            " A search found no other mode that matters." if self._modes and not self._model.traits.log_concave else ""
        )

    def skew_correction(self) -> tuple[Answer, str] | None:
        model = self._model
        if self.laplace is None or not isinstance(model, HasCumulants):
            return None
        if (rows := model.cumulants(self.laplace.centre)) is None:
            return None
        self._terms = terms = NextOrder(self.laplace, rows, self._threads)
        sizes = f"fourth-order size {terms.fourth_order:.2g}, mean {terms.shift:.2g} sd from the mode"
        if terms.fourth_order <= model.max_fourth_order and terms.fourth_order * terms.shift <= MAX_NEXT_SHIFT:
            check = f"Checked by its higher derivatives, which are small ({sizes}): Laplace with the skew correction."
            if not owns_data(model):
                _ = terms.third  # now, so that draws and predictions outlast the cluster or the file
            return Skewed(terms, self._seed), check
        self._refusals.append(f"Laplace's higher derivatives are large ({sizes})")
        return None

    @np.errstate(all="ignore")
    def importance(self) -> tuple[Answer, str] | None:
        if not 0 < len(self._modes) <= MAX_MODES or any(mode.shape is Shape.ROUGH for mode in self._modes):
            self._refusals.append("there is no Laplace approximation to start from")
            return None
        with CatchUserError() as caught:
            sampler = Importance(self._sampled, self._modes, self._terms, self.rng, self._threads)
            shifted = self._terms and self._terms.shift > 2 * MAX_CHI  # which is at least the shift
            if self.laplace is not None and self._sampled is self._model and len(self._modes) == 1 and not shifted:
                if (chi := sampler.laplace_error(self.laplace)) <= MAX_CHI:
                    check = (
                        f"Checked by importance sampling: over {len(sampler.draws.points)} draws the posterior is "
                        f"within {chi:.1%} of the Laplace approximation in root mean square, so that is the answer."
                    )
                    return Gaussian(self.laplace, self._seed, "checked_laplace"), check
                self._refusals = self._refusals or ["Laplace alone could not be shown to be close enough"]
            answer = sampler.answer()
        if caught.error is not None:
            # The proposal's tails go far past the posterior's. If MCMC meets the exception too, it is passed on.
            self._refusals.append(f"your function raised {type(caught.error).__name__} at an importance draw")
            return None
        if answer is None:
            self._refusals.append(f"importance weights are too uneven ({sampler.describe()})")
            return None
        if neck := Funnels(self.joint, answer.points, self._threads).missed_neck():
            self._refusals.append(f"the importance draws miss the neck of a funnel in {neck.name}")
            return None
        return answer, f"Checked by importance sampling{self._why}: {sampler.describe()}, and {WITHIN}"

    def mcmc(self, progress: bool | None) -> tuple[Answer, str]:
        try:
            run = precise_run(self._sampled, self._modes, self._seed, self._threads, progress, drawn=self.joint)
        except InferenceError as error:
            modes = f" A search found {len(self._modes)} modes." * (len(self._modes) > 1)
            tried = f" MCMC was the last resort{self._why}." * bool(self._refusals)
            raise InferenceError(f"{error}{modes}{tried}", error.partial) from None
        return Sampled(run), f"Checked by MCMC{self._why}: {describe(run)}, and {WITHIN}"

    @property
    def _why(self) -> str:
        return f", as {' and '.join(self._refusals)}" if self._refusals else ""
