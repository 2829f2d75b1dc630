"""MCMC of a length that the caller sets."""

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Seed
from fastlap.engine.hierarchies.search import hierarchy_of
from fastlap.engine.hyperparameters.standardisation import Standardisation
from fastlap.engine.hyperparameters.standardised_posterior import StandardisedPosterior
from fastlap.engine.laplace.approximation import laplace_if_any
from fastlap.engine.laplace.improper import refuse_improper
from fastlap.engine.laplace.local_gaussian import LocalGaussian, main_mode
from fastlap.engine.mcmc.chains import MAX_CHAIN_VALUES, SAMPLERS, Chains
from fastlap.engine.mcmc.warmup import WarmupOptions, warm_up
from fastlap.engine.model.contract import Model
from fastlap.engine.model.precision import DensePrecision
from fastlap.engine.model.protocols import prepared
from fastlap.engine.model.stand_in import for_sampling
from fastlap.engine.model.user_model import UserModel, require_model
from fastlap.engine.model.with_hypers import WithHypers, joint_posterior
from fastlap.engine.progress import Progress
from fastlap.engine.results.draws import Draws
from fastlap.engine.results.mapped import draws_of_parameters
from fastlap.engine.verification import Attempt, verified_and_refined

MAX_CHAINS = 1024  # each has its own copy of the metric, and far fewer serve any purpose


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
    """Draw from a model's posterior by MCMC, preconditioned by the Laplace approximation.

    The run has the length that you set, and nothing checks that it is long enough: read its R-hat and effective sizes,
    or use `fit`.

    Parameters
    ----------
    model : LogDensity, GLM or Custom
        Any `Hyper` in it is sampled too, as one of the last coordinates.
    method : {"auto", "hmc", "nuts", "mala", "rw"}, default "auto"
        Split HMC, the No-U-Turn sampler, Langevin or a random walk. "auto" is split HMC if that mixes well in warm-up,
        and NUTS otherwise. It also moves a hierarchy to coordinates that have no funnel.
    draws : int, default 1000
        The draws to keep from each chain.
    warmup : int, optional
        The iterations of each chain before those. The default depends on the method.
    chains : int, default 4
        The number of chains.
    init : array_like of shape (dim,) or (chains, dim), optional
        Where the chains start, on the user's scale. By default they start apart, around the mode.
    step_size : float, optional
        The step, in units of the sds of `cov`. If it is given, it is not adapted.
    cov : array_like of shape (dim, dim), optional
        A covariance on the unconstrained scale, to take the place of Laplace's. If it is given, it is not adapted.
    rng : int or numpy.random.Generator, optional
        The same seed gives the same draws on any number of threads.
    threads : int, optional
        The most threads to use, by default the cores available.
    progress : bool, optional
        Whether to show what the run is doing. By default that appears after two seconds.

    Returns
    -------
    Draws
        Its `values` have the shape (chains, draws, dim), and are on the user's scale.

    Raises
    ------
    InferenceError
        If the posterior is found to be improper.

    See Also
    --------
    fit : A posterior of promised accuracy, which runs MCMC only if need be, and for as long as it takes.

    Examples
    --------
    The log of a Poisson rate after three events, whose exact mean is 0.92:

    >>> model = fl.GLM(np.ones((1, 1)), [3], family="poisson", prior=fl.priors.Flat(), intercept=False)
    >>> run = fl.sample(model, draws=10_000, rng=0)
    >>> run.values.shape
    (4, 10000, 1)
    >>> print(run.mean.round(1), run.rhat.round(2))
    [0.9] [1.]
    """
    require_model(model)
    checks.choice("method", method, ["auto", *SAMPLERS])
    draws, chains = checks.count("draws", draws, 1), checks.count("chains", chains, 1, MAX_CHAINS)
    if chains * draws * model.dim > MAX_CHAIN_VALUES:
        raise ValueError(
            f"draws={draws} for {chains} chains of {model.dim} coordinates is past the limit of "
            f"{MAX_CHAIN_VALUES} values. Ask for fewer."
        )
    model = prepared(model)
    options = WarmupOptions(
        iterations=None if warmup is None else checks.count("warmup", warmup, 0),
        positions=None if init is None else _positions(model, init, chains),
        step_size=None if step_size is None else checks.between("step_size", step_size, 0),
        metric=None if cov is None else _metric(joint_posterior(model), cov),
    )
    seed = checks.seed(rng)

    def run_chains(current: UserModel, thread_count: int) -> Attempt[UserModel, Draws]:
        if options.positions is not None:
            _require_density(current, options.positions)
        values = np.empty((chains, draws, current.dim))
        sampled, gaussian = _preconditioned(current, method, options, thread_count)
        with Chains(sampled, chains, seed, thread_count) as runner:
            warm_up(runner, method, gaussian, options, draws)
            trace = runner.draw(values)
        run = runner.result(values, trace)
        return Attempt(run, current, run.pooled)

    with Progress(progress, model):
        return draws_of_parameters(model, verified_and_refined(model, threads, run_chains, lambda run: run.pooled))


def _preconditioned(
    model: UserModel, method: str, options: WarmupOptions, threads: int
) -> tuple[Model, LocalGaussian | None]:
    """The posterior in the coordinates in which to sample it, and the Gaussian that fits it there, if there is one."""
    joint = joint_posterior(model)
    if options.positions is not None and not model.traits.known_shape:
        refuse_improper(joint, joint.target(threads), options.positions[0])
        if options.metric is not None and method != "auto" and not SAMPLERS[method].needs_mode:
            return joint, None  # the start and the metric are all that a mode would give
    if options.positions is not None or options.metric is not None:
        sampled = joint  # what the user gave is in the model's own coordinates
    elif isinstance(joint, WithHypers):
        standardised = StandardisedPosterior(Standardisation(joint, threads))
        return standardised, standardised.gaussian()
    else:
        sampled = for_sampling(model)
    laplace = laplace_if_any(sampled, threads)
    modes = [LocalGaussian.of(laplace)] if laplace else []
    is_free = method == "auto" and sampled is model and options.positions is None and options.metric is None
    if is_free and (hierarchy := hierarchy_of(model, modes, threads)):
        return hierarchy.plain, hierarchy.plain.gaussian
    return sampled, main_mode(modes)


def _positions(model: UserModel, init: ArrayLike, chains: int) -> Array:
    """The user's `init`, checked, as a row for each chain on the internal scale."""
    dim = len(model.names)
    given = np.broadcast_to(checks.finite_array("init", init, (dim,), (chains, dim)), (chains, dim))
    if model.parameters:
        own, hypers = np.hsplit(given, [len(model.parameters.names)])
        given = np.hstack([model.parameters.coordinates_at(own), hypers])
    return joint_posterior(model).coordinates.from_user_scale("init", given)


def _require_density(model: UserModel, positions: Array) -> None:
    joint = joint_posterior(model)
    finite = np.isfinite(joint.target().values(positions))
    if not finite.all():
        position = positions[finite.argmin()]
        model.logp(joint.coordinates.shear.apply(position))  # if the user's function raises there, that says more
        init = joint.parameters_at(position[None])[0]
        raise ValueError(f"The log posterior is not finite at init = {init}. Start nearer the mode.")


def _metric(model: Model, cov: ArrayLike) -> DensePrecision:
    """The user's `cov`, checked, as a precision on the internal scale."""
    dim = model.coordinates.dim
    root = checks.cholesky("cov", checks.finite_array("cov", cov, (dim, dim)))
    return DensePrecision.from_covariance_root(model.coordinates.shear.undo(root.T).T)
