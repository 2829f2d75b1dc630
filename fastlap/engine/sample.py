"""MCMC of a length that the caller sets."""

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.linalg import lower_factor
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Seed
from fastlap.engine.hyperparameters.standardisation import Standardisation
from fastlap.engine.hyperparameters.standardised_posterior import StandardisedPosterior
from fastlap.engine.laplace.approximation import laplace_if_any
from fastlap.engine.laplace.improper import refuse_improper
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.mcmc.chains import MAX_VALUES, SAMPLERS, Chains
from fastlap.engine.mcmc.warmup import Settings, warm_up
from fastlap.engine.model.contract import Model
from fastlap.engine.model.protocols import refined_for_run, usable_threads
from fastlap.engine.model.stand_in import for_sampling
from fastlap.engine.model.user_model import UserModel, require_model
from fastlap.engine.model.with_hypers import WithHypers, joint_posterior
from fastlap.engine.results.draws import Draws
from fastlap.engine.verification import verified

MAX_CHAINS = 1024


@serial_blas
def sample(
    model: UserModel,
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
    """Draw from the posterior by "rw", "mala", "hmc" or "nuts", preconditioned by the Laplace approximation.

    "auto" is split HMC if that mixes well in warm-up, and NUTS otherwise. `draws` and `warmup` are per chain. `init`
    has shape (dim,) or (chains, dim); by default the chains start apart, around the mode. `cov`, on the unconstrained
    scale, takes the place of Laplace's covariance, and `step_size` is in units of its sds; neither is adapted if it is
    given. The same `rng` gives the same draws on any number of `threads`. `progress=None` shows a bar after 2 seconds.
    """
    require_model(model)
    checks.choice("method", method, ["auto", *SAMPLERS])
    draws, chains = checks.count("draws", draws, 1), checks.count("chains", chains, 1, MAX_CHAINS)
    if chains * draws * model.dim > MAX_VALUES:
        raise ValueError(
            f"draws={draws} for {chains} chains of {model.dim} coordinates is past the limit of {MAX_VALUES} values. "
            "Ask for fewer."
        )
    settings = Settings(
        iterations=None if warmup is None else checks.count("warmup", warmup, 0),
        positions=None if init is None else _positions(joint_posterior(model), init, chains),
        step_size=None if step_size is None else checks.between("step_size", step_size, 0),
        factor=None if cov is None else _factor(joint_posterior(model), cov),
    )
    seed = checks.seed(rng)
    return verified(
        model,
        lambda: _run(model, method, settings, chains, draws, seed, usable_threads(model, threads), progress),
        lambda run: run.pooled,
    )


def _run(
    model: UserModel,
    method: str,
    settings: Settings,
    chains: int,
    draws: int,
    seed: int,
    threads: int,
    progress: bool | None,
) -> Draws:
    values, init, cov = np.empty((chains, draws, model.dim)), settings.positions, settings.factor
    # With a start and a shape given, a user's own model has no need of a mode.
    needs_mode = not (
        not model.traits.known_shape and init is not None and cov is not None and method in ("rw", "mala", "nuts")
    )
    if not model.traits.known_shape and init is not None:
        joint = joint_posterior(model)
        refuse_improper(joint, joint.target(threads), init[0])

    while True:  # ends, as refining a model without limit is an error
        gaussian: LocalGaussian | None
        joint = joint_posterior(model)
        if isinstance(joint, WithHypers) and init is None and cov is None:
            stand_in: Model = (transported := StandardisedPosterior(Standardisation(joint, threads)))
            gaussian = transported.gaussian()
        else:
            stand_in = for_sampling(model) if init is None and cov is None else joint
            laplace = laplace_if_any(stand_in, threads) if needs_mode else None
            gaussian = LocalGaussian.of(laplace) if laplace else None
        with Chains(stand_in, chains, seed, threads, progress) as runner:
            warm_up(runner, method, gaussian, settings, draws)
            trace = runner.draw(values)
        run = runner.result(values, trace)
        sampled, model = model, refined_for_run(model, run.pooled)
        if model is sampled:
            return run


def _positions(model: Model, init: ArrayLike, chains: int) -> Array:
    given = np.broadcast_to(
        checks.finite_array("init", init, (model.coordinates.dim,), (chains, model.coordinates.dim)),
        (chains, model.coordinates.dim),
    )
    positions = model.coordinates.from_user_scale("init", given)
    finite = np.isfinite(model.target().values(positions))
    if not finite.all():
        raise ValueError(f"The log posterior is not finite at init = {given[finite.argmin()]}. Start nearer the mode.")
    return positions


def _factor(model: Model, cov: ArrayLike) -> Array:
    factor = checks.cholesky("cov", checks.finite_array("cov", cov, (model.coordinates.dim, model.coordinates.dim)))
    return lower_factor(model.coordinates.shear.undo(factor.T).T)
