"""Warm-up: the choice of sampler, its step size and, where Laplace's will not do, its metric."""

import itertools
from dataclasses import dataclass

import numpy as np

from fastlap._core.targets.differences import Differenced
from fastlap._util.linalg import lower_factor
from fastlap._util.types import Array
from fastlap.engine.laplace.failures import PROPER_PRIOR, moving
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.mcmc.chains import SAMPLERS, Chains
from fastlap.errors import InferenceError

# Where each stage ends. All but the first and the last end with a new metric.
STAGES = (0.08, 0.14, 0.22, 0.32, 0.5, 0.85, 1.0)
LEAST_METRIC_WARMUP = 100
KEPT = 1000  # positions per chain and stage

# Split HMC is tried for this long, half of it adapting. It is kept if no coordinate's value or square is more
# correlated from one draw to the next than this, which is about four iterations per effective draw.
TRIAL = 200
MAX_CORRELATION = 0.6
MAX_DIVERGENT_SHARE = 0.002


@dataclass
class Settings:
    """What the caller fixed, on the internal scale."""

    iterations: int | None = None
    positions: Array | None = None
    step_size: float | None = None
    factor: Array | None = None
    acceptance: float | None = None


def warm_up(chains: Chains, method: str, gaussian: LocalGaussian | None, settings: Settings, draws: int) -> None:
    """Leaves the chains ready for their `draws`."""
    model, positions = chains.model, settings.positions
    if gaussian is not None:
        centre, factor = gaussian.centre, gaussian.precision.dense_root()
    else:
        centre = model.start() if positions is None else positions[0]
        factor = np.diag(Differenced(model.target(), model.traits.relative_error).scales(centre))
    factor = factor if settings.factor is None else settings.factor

    if method == "auto" and gaussian is not None:
        trial = min(TRIAL, TRIAL if settings.iterations is None else settings.iterations)
        rest = 0 if settings.iterations is None else settings.iterations - trial
        chains.expect(trial + rest + draws)
        _begin(chains, "hmc", centre, factor, positions, settings)
        if trial >= TRIAL / 5 and _mixes_well(chains, trial, settings):
            _stage(chains, rest, settings)
            chains.reset_counts()
            return
    method = "nuts" if method == "auto" else method

    learn_metric = settings.factor is None and (method == "nuts" or gaussian is None)
    usual = SAMPLERS[method].metric_warmup if learn_metric else SAMPLERS[method].step_warmup
    iterations = usual if settings.iterations is None else settings.iterations
    chains.expect(iterations + draws)
    _begin(chains, method, centre, factor, positions, settings)
    if learn_metric and iterations >= LEAST_METRIC_WARMUP:
        _learn_metric(chains, iterations, settings, must_settle=not model.traits.known_shape or gaussian is None)
    else:
        _stage(chains, iterations, settings)
    chains.reset_counts()


def _begin(
    chains: Chains, method: str, centre: Array, factor: Array, positions: Array | None, settings: Settings
) -> None:
    chains.use(method, centre, factor, positions)
    chains.tune(settings.step_size, settings.acceptance)


def _stage(chains: Chains, iterations: int, settings: Settings, adapt: bool = True) -> Array:
    """Positions along the way."""
    thin = 1 + iterations // (KEPT + 1)
    positions = np.empty((chains.count, iterations // thin, chains.model.coordinates.dim))
    if iterations:
        chains.run(positions, thin, adapt and settings.step_size is None)
    return positions


def _whitened(chains: Chains, positions: Array) -> Array:
    pooled = positions.reshape(-1, chains.model.coordinates.dim)
    return np.linalg.solve(chains.factor, (pooled - chains.centre).T).T.reshape(positions.shape)


def _lag_one(series: Array) -> Array:
    """The autocorrelation of each coordinate of (chains, draws, dim); 1 for one that is stuck."""
    variances = series.var(axis=(0, 1))
    return 1 - np.mean(np.diff(series, axis=1) ** 2, axis=(0, 1)) / (2 * np.where(variances > 0, variances, 1))


def _mixes_well(chains: Chains, iterations: int, settings: Settings) -> bool:
    _stage(chains, iterations // 2, settings)
    chains.reset_counts()
    positions = _stage(chains, iterations - iterations // 2, settings, adapt=False)
    z = _whitened(chains, positions)
    # The direction in which Laplace is most too narrow is the slowest, and may lie along no coordinate.
    widest = np.linalg.eigh(np.atleast_2d(np.cov(z.reshape(-1, z.shape[2]).T)))[1][:, -1:]
    series = np.concatenate([positions, z @ widest], axis=2)
    deviations = series - series.mean(axis=(0, 1))
    slowest = max(_lag_one(deviations).max(), _lag_one(np.abs(deviations)).max())
    steady = chains.model.traits.funnel_free or chains.divergent_share <= MAX_DIVERGENT_SHARE
    return steady and slowest < MAX_CORRELATION ** (1 / chains.model.traits.hmc_slowdown)


def _learn_metric(chains: Chains, iterations: int, settings: Settings, must_settle: bool) -> None:
    ends = [round(share * iterations) for share in STAGES]
    _stage(chains, ends[0], settings)
    for start, end in itertools.pairwise(ends[:-1]):
        positions = _stage(chains, end - start, settings)
        z = _whitened(chains, positions)
        if must_settle:
            _refuse_runaway(chains, z, positions[:, -1], last=end == ends[-2])
        factor = lower_factor(chains.factor @ _covariance_root(z))
        _begin(chains, chains.method, positions.mean(axis=(0, 1)), factor, positions[:, -1], settings)
    _stage(chains, ends[-1] - ends[-2], settings)


def _covariance_root(z: Array) -> Array:
    """Of whitened draws, with their correlations shrunk by the share of them that noise explains.

    The whitening so far is thus kept wherever the draws cannot improve on it.
    """
    pooled, dim = z.reshape(-1, z.shape[2]), z.shape[2]
    persistence = np.clip(_lag_one(z), 0, 0.98)
    noise = (1 + np.outer(persistence, persistence)) / (1 - np.outer(persistence, persistence)) / len(pooled)
    sds = np.maximum(pooled.std(axis=0), 1e-4)
    standard = (pooled - pooled.mean(axis=0)) / sds
    correlations = standard.T @ standard / len(pooled)
    np.fill_diagonal(correlations, 0)
    np.fill_diagonal(noise, 0)
    shrinkage = np.clip((noise * (1 - correlations**2) ** 2).sum() / max((correlations**2).sum(), 1e-300), 1e-6, 1)
    return sds[:, None] * np.linalg.cholesky(np.eye(dim) + (1 - shrinkage) * correlations)


def _refuse_runaway(chains: Chains, z: Array, positions: Array, last: bool) -> None:
    """On a proper posterior the metric settles. On an improper one the chains outgrow each metric in turn."""
    spreads = np.median(np.abs(z), axis=(0, 1))
    if (
        np.abs(positions).max() > 1e100
        or chains.log_densities(positions).max() > 1e14
        or (last and spreads.max() > 100)
    ):
        names = moving(chains.model, chains.factor[:, spreads.argmax()])
        raise InferenceError(
            f"The chains ran away along {names} during warm-up. The posterior is improper, or its tails are too heavy "
            f"to sample. {PROPER_PRIOR}"
        )
