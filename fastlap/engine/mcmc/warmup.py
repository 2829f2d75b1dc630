"""Warm-up: the choice of sampler, its step size and, where Laplace's will not do, its metric."""

import itertools
from dataclasses import dataclass

import numpy as np

from fastlap._core.targets.differences import Differenced
from fastlap._util.types import Array
from fastlap.engine.laplace.failures import PROPER_PRIOR, names_along
from fastlap.engine.laplace.gradient_draws import misfit
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.mcmc.chains import SAMPLERS, Chains
from fastlap.engine.mcmc.gradient_metric import quickest_form, revised_metric
from fastlap.engine.model.contract import Model
from fastlap.engine.model.precision import DensePrecision, DiagonalPrecision, Precision
from fastlap.engine.verification import expect_posterior_at
from fastlap.errors import InferenceError

# Split HMC is tried for this many iterations, half of them adapting. The rest give an autocorrelation to about 0.05.
TRIAL_ITERATIONS = 200
# A shorter warm-up than this cannot judge it, and goes straight to NUTS.
LEAST_TRIAL_ITERATIONS = 40
# It is kept if no coordinate's value or size is more correlated from one draw to the next than this, which is about
# four iterations per effective draw.
MAX_CORRELATION = 0.6
# Where there may be a funnel, more divergent moves than this share are a sign of one. A default trial allows none.
MAX_DIVERGENT_SHARE = 0.002
# It is not tried on a model of unknown shape if Laplace's `misfit` is above this. The kicks then outweigh the rotation.
MOST_MISFIT = 1

# From this many coordinates on, a dense metric can cost ten times what a gradient does, so a cheaper form is sought.
FEWEST_FOR_LOW_RANK = 400

# The windows in which NUTS learns a metric from gradients: the iterations of each, and the most doublings in them. The
# first metrics may be far off, and short trajectories show that as well as long ones do.
GRADIENT_WINDOWS = ((10, 4), (10, 5), (15, 5), (25, 6), (40, 7), (60, 10), (100, 10), (200, 10))
# After this many, a window is the last if its metric gains less than this factor, and the log density has settled: its
# mean has moved by less than this many of its sds since the window before.
FEWEST_WINDOWS = 5
SETTLED_GAIN = 1.2
SETTLED_DRIFT = 0.5
# Then the step size is adapted for this many iterations.
LAST_ITERATIONS = 50
# Where Laplace's Gaussian has failed, NUTS mixes slowly too. So split HMC may take more iterations than would otherwise
# do, by this many times the share of extra steps that NUTS takes in one. On hierarchies where NUTS took 2 to 4 times
# the steps, split HMC took 10 to 25 iterations per effective draw, and still fewer gradients.
HANDOVER_ALLOWANCE = 2
# The support has an edge that bears on the metric if more than this share of the moves leave it.
MAX_UNDEFINED_SHARE = 0.05

# Where each stage of learning a metric ends, as a share of the warm-up. All but the first and the last end with a new
# metric. Those windows lengthen, as Stan's do, since each one mixes better than the one before.
STAGE_ENDS = (0.08, 0.14, 0.22, 0.32, 0.5, 0.85, 1.0)
# With fewer iterations than this, the first window would have under six for each chain.
LEAST_METRIC_WARMUP = 100
# The second half of a stage of this many iterations is taken to have reached the posterior.
LEAST_SETTLING_ITERATIONS = 40
# A longer stage is thinned to this many positions for each chain, to bound its memory.
MAX_KEPT_POSITIONS = 1000
# An autocorrelation is capped here, so that the noise of a stuck coordinate is large but finite.
MAX_PERSISTENCE = 0.98
# One window may narrow the metric by at most this factor, so that a stuck coordinate keeps some width.
LEAST_SD = 1e-4
# Correlations are shrunk by at least this share, which keeps their matrix definite.
LEAST_SHRINKAGE = 1e-6

# The chains have run away if they reach a position or a log density that no sensible model has, or if their last window
# is this many times wider than the metric that all earlier ones gave.
RUNAWAY_POSITION = 1e100
RUNAWAY_LOG_DENSITY = 1e14
RUNAWAY_SPREAD = 100


@dataclass(frozen=True)
class WarmupOptions:
    """What the caller fixes, on the internal scale. Warm-up chooses or adapts whatever is None.

    `widths` are the sds from which to begin learning a metric, where there is no mode to go by.
    `runs_until_precise` says that the number of draws is not fixed, so cheap ones may serve better than good ones.
    """

    iterations: int | None = None
    positions: Array | None = None
    step_size: float | None = None
    metric: Precision | None = None
    acceptance: float | None = None
    widths: Array | None = None
    runs_until_precise: bool = False


def warm_up(chains: Chains, method: str, gaussian: LocalGaussian | None, options: WarmupOptions, draws: int) -> None:
    """Make the chains ready for this many `draws` each. `gaussian` is the posterior's main mode, if it has one."""
    warmup = _Warmup(chains, gaussian, options, draws)
    if method != "auto":
        warmup.tune(method)
    elif gaussian is None or _is_far_off(chains.model, gaussian, options) or not warmup.try_split_hmc():
        warmup.tune("nuts", may_hand_over=options.runs_until_precise)
    chains.reset_counts()


@np.errstate(all="ignore")
def _is_far_off(model: Model, gaussian: LocalGaussian, options: WarmupOptions) -> bool:
    """Whether the gradients show that split HMC around this Gaussian is not worth a trial."""
    if model.traits.known_shape or options.metric is not None or not (target := model.target()).order:
        return False
    return misfit(target, gaussian) > MOST_MISFIT


class _Warmup:
    def __init__(self, chains: Chains, gaussian: LocalGaussian | None, options: WarmupOptions, draws: int) -> None:
        self._chains, self._options, self._draws = chains, options, draws
        self._has_mode = gaussian is not None
        self._nuts_steps = 0.0  # for each iteration of the latest window
        model = chains.model
        if gaussian is not None:
            self._centre, metric = gaussian.centre, gaussian.precision
            if (
                isinstance(metric, DensePrecision)
                and metric.dim >= FEWEST_FOR_LOW_RANK
                and not (model.traits.known_shape or chains.has_jumps)
            ):
                metric = quickest_form(metric, model.traits.nanoseconds)
        else:
            self._centre = model.start() if options.positions is None else options.positions[0]
            widths = options.widths
            if widths is None:
                widths = Differenced(model.target(), model.traits.relative_error).scales(self._centre)
            metric = DiagonalPrecision(widths)
        self._first_metric = options.metric or metric

    def try_split_hmc(self) -> bool:
        """Whether split HMC mixes well in a trial. If it does, its warm-up is finished too."""
        total = TRIAL_ITERATIONS if self._options.iterations is None else self._options.iterations
        trial = min(TRIAL_ITERATIONS, total)
        self._chains.expect(total + self._draws)
        self._begin("hmc", self._centre, self._first_metric, self._options.positions)
        if trial < LEAST_TRIAL_ITERATIONS or not self._passes_trial(trial // 2, trial - trial // 2):
            return False
        self._run(total - trial)
        return True

    def tune(self, method: str, may_hand_over: bool = False) -> None:
        """Adapt this sampler's step size. Some always learn a metric too, and all do if there is no mode to go by.

        If it `may_hand_over`, split HMC gets a trial around a Gaussian that was learnt from gradients. Where it mixes,
        it takes about two thirds of the gradients that NUTS does.
        """
        chains, sampler = self._chains, SAMPLERS[method]
        learns_metric = self._options.metric is None and (sampler.always_learns_metric or not self._has_mode)
        iterations = self._options.iterations
        if iterations is None:
            iterations = sampler.metric_warmup if learns_metric else sampler.step_warmup
        chains.expect(iterations + self._draws)
        self._begin(method, self._centre, self._first_metric, self._options.positions)
        positions = self._learn_from_gradients() if learns_metric and self._may_learn_from_gradients() else None
        if positions is not None:
            if not (may_hand_over and self._hands_over(positions)):
                self._run(LAST_ITERATIONS)
        elif learns_metric and iterations >= LEAST_METRIC_WARMUP:
            self._learn_metric(iterations)
        else:
            self._run(iterations)

    def _hands_over(self, positions: Array) -> bool:
        """Whether split HMC passes a trial around the learnt Gaussian. If not, the chains go back to NUTS."""
        chains = self._chains
        self._begin("hmc", chains.centre, chains.metric, positions)
        self._run(LAST_ITERATIONS)
        chains.reset_counts()
        trial = self._run(TRIAL_ITERATIONS // 2, adapt=False)
        chains.hmc_slowdown *= 1 + HANDOVER_ALLOWANCE * max(self._nuts_steps / chains.steps_per_move - 1, 0)
        if _mixes_well(chains, trial):  # if it diverges, shorter steps may cure that
            return True
        self._begin("nuts", chains.centre, chains.metric, positions)
        return False

    def _passes_trial(self, adapting: int, judged: int) -> bool:
        self._run(adapting)
        self._chains.reset_counts()
        chains, positions = self._chains, self._run(judged, adapt=False)
        diverges = not chains.model.traits.funnel_free and chains.divergent_share > MAX_DIVERGENT_SHARE
        return not diverges and _mixes_well(chains, positions)

    def _may_learn_from_gradients(self) -> bool:
        """Gradients are blind to other modes, and the caller may set the length."""
        chains = self._chains
        is_plain = not chains.has_jumps and not chains.model.traits.known_shape
        return is_plain and chains.method == "nuts" and self._options.iterations is None

    @np.errstate(all="ignore")
    def _learn_from_gradients(self) -> Array | None:
        """Run windows until the metric settles, and return where the chains are.

        The result is None if the support has an edge, which gradients do not show. So it is if there is no mode and the
        metric never settles, since longer windows must then show whether the posterior is proper.
        """
        chains, last_level = self._chains, np.nan
        for count, (iterations, doublings) in enumerate(GRADIENT_WINDOWS, 1):
            chains.limit_depth(doublings)
            positions = self._run(iterations)
            self._nuts_steps = chains.steps_per_move
            draws, latest = positions.reshape(-1, positions.shape[2]), positions[:, -1]
            is_last_window = count == len(GRADIENT_WINDOWS)
            _refuse_runaway(chains, chains.whiten(positions), latest, is_last_window)
            if count >= FEWEST_WINDOWS and chains.undefined_share > MAX_UNDEFINED_SHARE:
                return None
            nanoseconds = chains.model.traits.nanoseconds
            metric, gain = revised_metric(chains.metric, chains.root.cost, nanoseconds, draws, chains.gradients(draws))
            self._begin(chains.method, draws.mean(axis=0), metric, latest)
            values = chains.log_densities(draws)
            has_settled = gain < SETTLED_GAIN and abs(values.mean() - last_level) < SETTLED_DRIFT * values.std()
            if count >= FEWEST_WINDOWS and has_settled:
                return latest
            last_level = values.mean()
            chains.expect(LAST_ITERATIONS + iterations + self._draws)
        return latest if self._has_mode else None

    def _learn_metric(self, iterations: int) -> None:
        chains = self._chains
        may_be_improper = not (chains.model.traits.known_shape and self._has_mode)
        ends = [round(share * iterations) for share in STAGE_ENDS]
        self._run(ends[0])
        for start, end in itertools.pairwise(ends[:-1]):
            positions = self._run(end - start)
            z, latest = chains.whiten(positions), positions[:, -1]
            if may_be_improper:
                _refuse_runaway(chains, z, latest, is_last_window=end == ends[-2])
            self._begin(chains.method, positions.mean(axis=(0, 1)), _learnt_metric(chains.metric, z), latest)
        self._run(ends[-1] - ends[-2])

    def _begin(self, method: str, centre: Array, metric: Precision, positions: Array | None) -> None:
        self._chains.use(method, centre, metric, positions)
        self._chains.tune(self._options.step_size, self._options.acceptance)
        if self._options.metric is None:
            self._chains.allow_refits()

    def _run(self, iterations: int, adapt: bool = True) -> Array:
        """Run the chains, and return positions along the way, of shape (chains, draws, dim)."""
        thin = 1 + iterations // (MAX_KEPT_POSITIONS + 1)
        positions = np.empty((self._chains.count, iterations // thin, len(self._centre)))
        if iterations:
            self._chains.run(positions, thin, adapt and self._options.step_size is None)
        if iterations >= LEAST_SETTLING_ITERATIONS:
            settled = positions[:, positions.shape[1] // 2 :]
            expect_posterior_at(self._chains.model, lambda: settled.reshape(-1, len(self._centre)))
        return positions


def _autocorrelations(series: Array) -> Array:
    """The lag-one autocorrelation of each coordinate of (chains, draws, dim). It is 1 for one that is stuck."""
    variances = series.var(axis=(0, 1))
    return 1 - np.mean(np.diff(series, axis=1) ** 2, axis=(0, 1)) / (2 * np.where(variances > 0, variances, 1))


def _mixes_well(chains: Chains, positions: Array) -> bool:
    traits, z = chains.model.traits, chains.whiten(positions)
    # The direction in which Laplace is most too narrow is the slowest, and may lie along no coordinate.
    if traits.known_shape or len(z) < 2:
        widest = z @ _widest_direction(z)
    else:  # among many directions some seem slow by chance, so each half of the chains judges the other's
        one, other = np.array_split(z - z.mean(axis=(0, 1)), 2)
        widest = np.vstack([one @ _widest_direction(other), other @ _widest_direction(one)])
    series = np.concatenate([positions, widest[:, :, None]], axis=2)
    deviations = series - series.mean(axis=(0, 1))
    slowest = max(_autocorrelations(deviations).max(), _autocorrelations(np.abs(deviations)).max())
    return bool(slowest < MAX_CORRELATION ** (1 / chains.hmc_slowdown))


def _widest_direction(z: Array) -> Array:
    """The first principal axis of the chains' draws, from the smaller of the two matrices of products that give it."""
    rows = z.reshape(-1, z.shape[2]) - z.mean(axis=(0, 1))
    if rows.shape[1] <= len(rows):
        return np.linalg.eigh(rows.T @ rows)[1][:, -1]
    axis = np.linalg.eigh(rows @ rows.T)[1][:, -1] @ rows
    return axis / (np.linalg.norm(axis) or 1)


def _learnt_metric(metric: Precision, z: Array) -> Precision:
    """A better metric, from draws that this one has whitened.

    Their correlations are shrunk by the share of them that noise explains, so the old metric's are kept wherever the
    draws cannot improve on them.
    """
    pooled = z.reshape(-1, metric.dim)
    sds = np.maximum(pooled.std(axis=0), LEAST_SD)
    standardised = (pooled - pooled.mean(axis=0)) / sds
    correlations = standardised.T @ standardised / len(pooled)
    np.fill_diagonal(correlations, 0)

    # This is Bartlett's variance of the correlation between two first-order autoregressions.
    persistence = np.clip(_autocorrelations(z), 0, MAX_PERSISTENCE)
    joint_persistence = np.outer(persistence, persistence)
    variances = (1 + joint_persistence) / (1 - joint_persistence) / len(pooled) * (1 - correlations**2) ** 2
    np.fill_diagonal(variances, 0)
    noise, signal = variances.sum(), (correlations**2).sum()
    shrinkage = max(noise / signal, LEAST_SHRINKAGE) if noise < signal else 1
    return metric.adapted(sds[:, None] * np.linalg.cholesky(np.eye(metric.dim) + (1 - shrinkage) * correlations))


def _refuse_runaway(chains: Chains, z: Array, latest: Array, is_last_window: bool) -> None:
    """On a proper posterior the metric settles. On an improper one the chains outgrow each metric in turn."""
    spreads = np.median(np.abs(z), axis=(0, 1))
    if (
        np.abs(latest).max() > RUNAWAY_POSITION
        or chains.log_densities(latest).max() > RUNAWAY_LOG_DENSITY
        or (is_last_window and spreads.max() > RUNAWAY_SPREAD)
    ):
        widest = np.zeros(len(spreads))
        widest[spreads.argmax()] = 1
        raise InferenceError(
            f"The chains ran away along {names_along(chains.model, chains.metric.unwhiten(widest))} during warm-up. "
            f"The posterior is improper, or its tails are too heavy to sample. {PROPER_PRIOR}"
        )
