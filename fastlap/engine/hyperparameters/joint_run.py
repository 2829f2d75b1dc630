"""Runs the chains over the coordinates and the hyperparameters, until the estimate of m is precise enough."""

from typing import NamedTuple

import numpy as np

from fastlap.engine.hyperparameters import estimators, miller
from fastlap.engine.hyperparameters.curve import EstimatedCurve
from fastlap.engine.hyperparameters.grid import Forecast
from fastlap.engine.hyperparameters.maximum import MaximumSearch
from fastlap.engine.hyperparameters.reweighting import ReweightedDraws
from fastlap.engine.hyperparameters.standardisation import Standardisation
from fastlap.engine.hyperparameters.standardised_posterior import WorkingPosterior
from fastlap.engine.hyperparameters.working_prior import flattening_prior, revised_forecast
from fastlap.engine.mcmc.precise_run import describe, precise_run
from fastlap.engine.mcmc.shortfall import Shortfall, disagreement
from fastlap.engine.results.draws import Draws
from fastlap.errors import InferenceError

# Draws are counted for each chain.
FIRST_DRAWS = 500  # nearly independent, so often enough; each of the 40 batches then has 50
FIRST_COSTLY_DRAWS = 150  # about the fewest that can be worth LEAST_EFFECTIVE
COSTLY_NANOSECONDS = 3e4  # for one value; the 2000 draws of a first run then take seconds at a hundred values of h
# This limit is for Miller's route, whose weights cost no likelihood. Otherwise it is divided by twice the number of
# Hypers, since every draw is evaluated at more values of h.
MOST_DRAWS = 25_000
LEAST_GROWTH = 1.5  # a run that cannot grow by this factor within its limit is the last: its error would hardly fall
UNMIXED_GROWTH = 2  # the least by which a run grows while its chains have not mixed

RHAT_LIMIT = 1.03  # laxer than for `fit`, since the batches also measure any disagreement between the chains
LEAST_EFFECTIVE = 400  # draws in all, or ten to a batch
MAX_REVISIONS = 5  # of the working prior, each of which starts the run again; a limit in case they go round in circles


class Estimate(NamedTuple):
    """What a run says of m."""

    method: str
    curve: EstimatedCurve
    search: MaximumSearch


class JointRun:
    """The run for one model. `draws` for each chain are fixed if they are given, and `method` may be "auto".

    After `run`, `working` is the posterior that was sampled, and `estimate` is from all of its draws.
    """

    working: WorkingPosterior
    estimate: Estimate

    def __init__(
        self, standardisation: Standardisation, method: str, draws: int | None, seed: int, threads: int
    ) -> None:
        self._standardisation = standardisation
        self._fixed_draws = draws
        self._seed = seed
        self._threads = threads
        self._rng = np.random.default_rng([seed, 1])  # a stream apart from the chains'
        self._forecast = standardisation.own_forecast
        self._revised_forecast: Forecast | None = None

        hypers = self._forecast.grid.ranges.count
        self._may_change_method = method == "auto"
        if method == "auto":
            method = "rao_blackwell" if hypers == 1 else "iwmde"
        self._method = method
        self._revisions_left = MAX_REVISIONS if method == "rao_blackwell" else 0
        self._latents = miller.usable_latent_gammas(standardisation.model) if method == "iwmde" else None
        self._most_draws = MOST_DRAWS if self._latents else MOST_DRAWS // (2 * hypers)

    def run(self) -> Draws:
        """Draws in the coordinates of `working`. It starts again whenever they show the working prior to be far off."""
        is_costly = self._standardisation.model.traits.nanoseconds >= COSTLY_NANOSECONDS
        first_draws = self._fixed_draws or (FIRST_COSTLY_DRAWS if is_costly else FIRST_DRAWS)
        while True:
            self.working = self._working_posterior()
            modes = self.working.modes(self._rng, self._threads)
            run = precise_run(self.working, modes, self._seed, self._threads, self._shortfall, first_draws)
            if self._revised_forecast is None:
                return run
            self._forecast, self._revised_forecast = self._revised_forecast, None
            self._revisions_left -= 1

    def diagnostics(self, run: Draws) -> str:
        """A sentence on the estimator and the chains."""
        how = "Rao-Blackwellisation" if self.estimate.method == "rao_blackwell" else "IWMDE"
        if self._latents:
            how += " with Miller's approximation"
        return f"By {how}, on {describe(run)}."

    def check(self, run: Draws) -> str:
        """The line for a printout. Chains that have not mixed are an error, unless the draws were fixed."""
        text = "Computed from one run of MCMC. Its numerical error is the Monte Carlo interval."
        if _has_mixed(run):
            return text
        if self._fixed_draws is None:
            raise InferenceError(
                f"The chains have not mixed after {describe(run)}, with as few as {run.ess_bulk.min():.0f} "
                f"effective draws. It takes {LEAST_EFFECTIVE}, and an R-hat of at most {RHAT_LIMIT}. Narrow the range.",
                run,
            )
        return f"{text} The chains have not mixed, so the errors may be too small: raise draws, or leave it out."

    def _working_posterior(self) -> WorkingPosterior:
        """IWMDE runs under a flat prior in t. Its w is a Gaussian or a gamma, which has no flattened flanks."""
        log_marginal = self._forecast.log_marginal
        log_prior = flattening_prior(self._forecast) if self._method == "rao_blackwell" else np.zeros(len(log_marginal))
        return WorkingPosterior(self._standardisation, log_marginal, log_prior)

    def _shortfall(self, run: Draws) -> Shortfall:
        """`precise_run` calls this whenever it has more draws."""
        cause = "the Monte Carlo error of the marginal likelihood is still too large. Narrow the range, or set draws."
        if not run.rhat.max() <= RHAT_LIMIT:
            cause = disagreement(run)
        return Shortfall(self._growth(run), lambda: cause)

    def _growth(self, run: Draws) -> float:
        """How many times longer the run must be. Whenever it may end here, `estimate` is brought up to date."""
        length, has_mixed = run.values.shape[1], _has_mixed(run)
        is_last = self._fixed_draws is not None or length > self._most_draws / LEAST_GROWTH
        if not has_mixed and not is_last and length <= FIRST_DRAWS:
            return UNMIXED_GROWTH  # an estimate costs more than the draws, and this one would be wasted

        self.estimate = self._estimated(run)
        search = self.estimate.search
        if self._revisions_left:
            self._revised_forecast = revised_forecast(self._forecast, search.rough_log_marginal)
        if is_last or self._revised_forecast is not None:
            return 1
        needed = search.growth if has_mixed else max(search.growth, UNMIXED_GROWTH)
        return min(needed, self._most_draws / length)

    def _estimated(self, run: Draws) -> Estimate:
        is_arbitrary = not self._standardisation.model.traits.known_shape
        has_jumps = is_arbitrary and estimators.support_moves(self.working, run.pooled, self._threads)
        if has_jumps and self._method == "iwmde":
            if not self._may_change_method:
                raise InferenceError('Where the density is zero depends on h, which biases IWMDE. Use method="auto".')
            self._method = "rao_blackwell"
        curve = EstimatedCurve(self._reweighted(run), self._forecast.grid, has_jumps)
        return Estimate(self._method, curve, MaximumSearch(curve, self._forecast.log_marginal))

    def _reweighted(self, run: Draws) -> ReweightedDraws:
        effective_draws = float(np.nan_to_num(run.ess_bulk.min()))
        if self._latents:
            return miller.LatentGammaDraws(self._latents, self.working, run.pooled, effective_draws, self._rng)
        estimator = estimators.rao_blackwell if self._method == "rao_blackwell" else estimators.iwmde
        return estimator(self.working, run.pooled, effective_draws, self._threads)


def _has_mixed(run: Draws) -> bool:
    return bool(run.rhat.max() <= RHAT_LIMIT and run.ess_bulk.min() >= LEAST_EFFECTIVE)
