"""MCMC of a length that the caller sets."""

import numpy as np
from numpy.typing import ArrayLike

from fastlap import _checks
from fastlap._threads import serial_blas
from fastlap._types import Array, Seed
from fastlap.inference.chains import DEFAULT_WARMUP, SAMPLERS, Chains, threads_for
from fastlap.inference.laplace import laplace
from fastlap.models.base import Model
from fastlap.results.draws import Draws

MAX_CHAINS = 1024
MAX_VALUES = 2**33  # 64 GiB
CHECKED_DRAWS = 64


@serial_blas
def sample(
    model: Model,
    *,
    method: str = "auto",
    draws: int = 1000,
    warmup: int | None = None,
    chains: int = 4,
    init: ArrayLike | None = None,
    step_size: float | None = None,
    cov: ArrayLike | None = None,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Draws:
    """Draw from the posterior by "hmc" (which "auto" means), "mala" or "rw", preconditioned by Laplace.

    `draws` and `warmup` are per chain. `init` has shape (dim,) or (chains, dim); by default the chains start apart,
    around the mode. `cov` takes the place of Laplace's covariance, and `step_size` is in units of its sds; neither is
    adapted if it is given. The same `rng` gives the same draws on any number of `threads`. `progress=None` shows a bar
    once the run has taken two seconds.
    """
    _checks.instance("model", model, Model, "fl.LogDensity(x, basis=..., prior=...)")
    method = "hmc" if _checks.choice("method", method, ["auto", *SAMPLERS]) == "auto" else method
    draws, chains = _checks.count("draws", draws, 1), _checks.count("chains", chains, 1, MAX_CHAINS)
    warmup = DEFAULT_WARMUP[method] if warmup is None else _checks.count("warmup", warmup, 0)
    step_size = None if step_size is None else _checks.between("step_size", step_size, 0)
    threads = threads_for(threads, chains, chains * (warmup + draws) * model.dim)
    starts = None if init is None else _checks.finite_array("init", init, (model.dim,), (chains, model.dim))
    factor = None if cov is None else _factor(cov, model.dim)
    seed = seed_from(rng)
    if chains * draws * model.dim > MAX_VALUES:
        raise ValueError(
            f"draws={draws} for {chains} chains of {model.dim} coordinates is past the limit of {MAX_VALUES} values. "
            "Ask for fewer."
        )
    values = np.empty((chains, draws, model.dim))

    while True:  # ends, as refining a model without limit is an error
        gaussian = laplace(model)
        root = gaussian.factor if factor is None else factor
        with Chains(model, method, chains, gaussian.mode, root, seed, threads, progress) as runner:
            runner.expect(warmup + draws)
            runner.start(None if starts is None else np.broadcast_to(starts, (chains, model.dim)))
            runner.warm_up(warmup, step_size)
            runner.draw(values)
        run = runner.result(values)
        sampled, model = model, refined_for(model, run)
        if model is sampled:
            return run


def seed_from(rng: Seed) -> int:
    """Entropy drawn from the generator, since not every generator can spawn others."""
    return int.from_bytes(_checks.generator(rng).bytes(16))


def refined_for(model: Model, run: Draws) -> Model:
    """The model itself if its approximations hold where the chains went, or else a better one to sample again."""
    return model.refined(np.ascontiguousarray(run.pooled[:: 1 + len(run.pooled) // CHECKED_DRAWS]))


def _factor(cov: ArrayLike, dim: int) -> Array:
    matrix = _checks.symmetric("cov", _checks.finite_array("cov", cov, (dim, dim)))
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        lowest = np.linalg.eigvalsh(matrix)[0]
        raise ValueError(
            f"cov must be positive definite, but has the eigenvalue {lowest:.3g}. Pass a covariance."
        ) from None
