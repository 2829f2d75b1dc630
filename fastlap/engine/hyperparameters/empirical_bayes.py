"""The marginal likelihood over a model's hyperparameters, from one joint run (Doss and Linero)."""

from dataclasses import replace

import numpy as np

from fastlap._util import checks
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Seed
from fastlap.engine.hyperparameters import estimators, miller
from fastlap.engine.hyperparameters.grid import Grid
from fastlap.engine.hyperparameters.maximum import Search
from fastlap.engine.hyperparameters.result import EmpiricalBayes
from fastlap.engine.hyperparameters.reweighting import Reweighted
from fastlap.engine.hyperparameters.standardisation import Standardisation
from fastlap.engine.hyperparameters.standardised_posterior import StandardisedPosterior, Working
from fastlap.engine.mcmc.chains import MAX_VALUES
from fastlap.engine.mcmc.precise_run import CHAINS, describe, precise_run
from fastlap.engine.mcmc.shortfall import Shortfall, disagreement
from fastlap.engine.model.protocols import refined_for_run, usable_threads
from fastlap.engine.model.user_model import UserModel, require_model
from fastlap.engine.model.with_hypers import ConditionalModel, WithHypers
from fastlap.engine.progress import require_switch
from fastlap.engine.results.draws import Draws
from fastlap.engine.verification import verified
from fastlap.errors import InferenceError

FIRST_DRAWS, FIRST_COSTLY_DRAWS, MOST_DRAWS = 500, 150, 25_000  # per chain
COSTLY = 3e4  # nanoseconds a value
RHAT_LIMIT, LEAST_EFFECTIVE = 1.03, 400
# The working prior lifts values of h by at most this many nats. It is set again while its forecast is this far off.
MOST_LIFT, MISMATCH, REVISIONS = 12, 2.5, 5
LEAST_MISFIT = 5


@serial_blas
def empirical_bayes(
    model: UserModel,
    *,
    method: str = "auto",
    draws: int | None = None,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> EmpiricalBayes:
    """The marginal likelihood m(h) of a model that has Hypers, its maximiser, and expectations as functions of h.

    `method` is "rao_blackwell" or "iwmde"; "auto" takes the first for one Hyper and the second for several. `draws`
    is for each of four chains, and by default is as many as make the maximiser's Monte Carlo error small. The
    Hypers' priors play no part.
    """
    require_model(model)
    if not model.hypers:
        raise ValueError(f"model has no hyperparameter: {model}. Put fl.Hyper(low, high) in place of a number.")
    checks.choice("method", method, ["auto", "rao_blackwell", "iwmde"])
    draws = None if draws is None else checks.count("draws", draws, 100, MAX_VALUES // (CHAINS * model.dim))
    require_switch(progress)
    seed = checks.seed(rng)
    return verified(
        model,
        lambda: _estimate(model, method, draws, seed, usable_threads(model, threads), progress),
        lambda result: result.draws.pooled,
    )


def _estimate(
    model: ConditionalModel, method: str, draws: int | None, seed: int, threads: int, progress: bool | None
) -> EmpiricalBayes:
    while True:  # ends, as refining a model without limit is an error
        study = _Study(Standardisation(WithHypers(model), threads), method, draws, seed, threads)
        result = study.result(study.run(progress))
        if (model := refined_for_run(result.model, result.draws.pooled)) is result.model:
            return result


class _Study:
    """Runs the chains, and keeps the estimate from their latest draws."""

    def __init__(self, guide: Standardisation, method: str, draws: int | None, seed: int, threads: int) -> None:
        self.guide, self._method, self._draws, self._seed, self._threads = guide, method, draws, seed, threads
        self._asked = method
        if method == "auto":
            self._method = "rao_blackwell" if guide.outer.box.count == 1 else "iwmde"
        self._rng, self._forecast = np.random.default_rng([seed, 1]), guide.outer.forecast
        self._latents = miller.few_latent_gammas(guide.model) if self._method == "iwmde" else None
        self._by_miller = self._latents is not None
        self._most_draws = MOST_DRAWS // (1 if self._by_miller else 2 * guide.outer.box.count)

    def run(self, progress: bool | None) -> Draws:
        self._revisions_left = REVISIONS if self._method == "rao_blackwell" else 0
        usual = FIRST_DRAWS if self.guide.model.traits.nanoseconds < COSTLY else FIRST_COSTLY_DRAWS
        while True:
            self._revised = False
            log_prior = self._flattening(self._forecast) * (self._method == "rao_blackwell")
            self._working = Working(self.guide, self._forecast, log_prior)
            modes, first = self._working.modes(self._rng, self._threads), self._draws or usual
            run = precise_run(self._working, modes, self._seed, self._threads, progress, self._shortfall, first)
            if not self._revised:
                return run

    def result(self, run: Draws) -> EmpiricalBayes:
        how = {"rao_blackwell": "Rao-Blackwellisation", "iwmde": "IWMDE"}[self._method]
        how += " with Miller's approximation" * self._by_miller
        check = f"By {how}, on {describe(run)}."
        if not _has_mixed(run):
            if self._draws is None:
                raise InferenceError(
                    f"The chains have not mixed after {describe(run)}, with as few as {run.ess_bulk.min():.0f} "
                    f"effective draws. It takes {LEAST_EFFECTIVE}, and an R-hat of at most {RHAT_LIMIT}. "
                    "Narrow the range.",
                    run,
                )
            check += " The chains have not mixed, so the errors may be too small: raise draws, or leave it out."
        guide = self.guide
        joint = replace(run, values=run.values.copy())
        StandardisedPosterior.to_user_scale(self._working, joint.pooled)
        evidence = guide.laplace_evidence(self._threads)
        laplace = _LaplaceCurve(guide.outer, evidence) if np.isfinite(evidence).all() else None
        maximum, ends = self._search.maximum, self._search.likelihood_ends()
        return EmpiricalBayes(guide.model, self._method, self._estimate, maximum, ends, laplace, joint, check)

    def _shortfall(self, run: Draws) -> Shortfall:
        if not run.rhat.max() <= RHAT_LIMIT:
            return Shortfall(self._growth(run), disagreement(run))
        cause = "the Monte Carlo error of the marginal likelihood is still too large. Narrow the range, or set draws."
        return Shortfall(self._growth(run), cause)

    def _growth(self, run: Draws) -> float:
        length = run.values.shape[1]
        last = bool(self._draws) or length > self._most_draws / 1.5
        if not (last or _has_mixed(run) or length > FIRST_DRAWS):
            return 2
        jumps = not self.guide.model.traits.known_shape and estimators.support_moves(
            self._working, run.pooled, self._threads
        )
        if jumps and self._asked == "iwmde":
            raise InferenceError('Where the density is zero depends on h, which biases IWMDE. Use method="auto".')
        self._method = "rao_blackwell" if jumps else self._method
        if self._latents:
            self._estimate: Reweighted = miller.Latent(self._latents, self._working, run.pooled, self._rng)
        else:
            estimator = estimators.rao_blackwell if self._method == "rao_blackwell" else estimators.iwmde
            self._estimate = estimator(self._working, run.pooled, self._threads)
        self._estimate.effective = float(np.nan_to_num(run.ess_bulk.min()))
        self._search = search = Search(self._estimate, self.guide.outer, self._forecast, jumps)
        if (self._revisions_left and self._revise(search.rough_log_m)) or last:
            return 1
        return min(search.growth if _has_mixed(run) else max(search.growth, 2), self._most_draws / length)

    def _revise(self, log_m: Array) -> bool:
        """Whether the forecast was so far off that the working prior crowds the chains into a part of the range."""
        gaps = self.guide.outer.filled((log_m - self._forecast)[:, None])[:, 0]
        forecast = self._forecast + gaps
        changes = self._flattening(forecast) - self._flattening(self._forecast)
        self._revised = bool(np.ptp(changes) > MISMATCH)
        if self._revised:
            self._forecast, self._revisions_left = forecast, self._revisions_left - 1
        return self._revised

    def _flattening(self, log_m: Array) -> Array:
        """The log of a working prior under which a peak's flanks fall only as a power, so that the chains see them too.

        It does not draw them to where they would be slow: among ripples, or where the guide fits much worse.
        """
        if self.guide.rugged:
            return np.zeros(len(log_m))
        falls, power, misfits = log_m.max() - log_m, self.guide.outer.box.count / 2, self.guide.outer.misfits
        lift = MOST_LIFT * np.tanh((falls - power * np.log1p(falls / power)) / MOST_LIFT)
        return lift / (1 + (misfits / (LEAST_MISFIT + 5 * misfits[log_m.argmax()])) ** 4)


class _LaplaceCurve:
    """Between the nodes. Its far falls are shrunk first, or they would make the spline ring."""

    def __init__(self, grid: Grid, log_evidence: Array) -> None:
        self._spline = grid.interpolant(np.log1p((log_evidence.max() - log_evidence) / 10)[:, None])

    def __call__(self, t: Array) -> Array:
        return -10 * np.expm1(self._spline(t)[:, 0])


def _has_mixed(run: Draws) -> bool:
    return bool(run.rhat.max() <= RHAT_LIMIT and run.ess_bulk.min() >= LEAST_EFFECTIVE)
