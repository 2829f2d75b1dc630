"""The marginal likelihood over a model's hyperparameters, from one joint run (Doss and Linero)."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastlap._util import checks
from fastlap._util.threads import serial_blas
from fastlap._util.types import Seed
from fastlap.engine.hyperparameters.grid import InterpolatedEvidence
from fastlap.engine.hyperparameters.joint_run import JointRun
from fastlap.engine.hyperparameters.likelihood_interval import likelihood_ends
from fastlap.engine.hyperparameters.result import EmpiricalBayes
from fastlap.engine.hyperparameters.standardisation import Standardisation
from fastlap.engine.mcmc.chains import MAX_CHAIN_VALUES
from fastlap.engine.mcmc.precise_run import CHAINS
from fastlap.engine.model.protocols import prepared, usable_threads
from fastlap.engine.model.user_model import UserModel, require_model
from fastlap.engine.model.with_hypers import ConditionalModel, WithHypers
from fastlap.engine.progress import Progress, phase
from fastlap.engine.verification import Attempt, verified_and_refined

FEWEST_DRAWS = 100  # for each chain, which leaves ten in a batch


class HasScales(ABC):
    """A model that has hyperparameters of its own, which are no Hypers."""

    @abstractmethod
    def scales_as_hypers(self, names: Sequence[str] | str | None, threads: int) -> UserModel:
        """The same marginal likelihood, as that of a model with Hypers of these names. None stands for all."""


@serial_blas
def empirical_bayes(
    model: UserModel,
    *,
    scales: Sequence[str] | str | None = None,
    method: str = "auto",
    draws: int | None = None,
    rng: Seed = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> EmpiricalBayes:
    """Estimate the marginal likelihood m(h) of a model's hyperparameters over their whole range, and maximise it.

    One joint run of MCMC gives the curve, its maximiser, and posterior means as functions of h. The Hypers' priors play
    no part.

    Parameters
    ----------
    model : GLM, LogDensity or Custom
        A model with one to three `fl.Hyper` objects in place of numbers, or a mixed or additive one.
    scales : str or list of str, optional
        For a mixed or additive model, the one to three sds to choose, such as "sd(1|g)". The default is all of them.
    method : {"auto", "rao_blackwell", "iwmde"}
        The estimator. "auto" takes Rao-Blackwellisation for one Hyper, and for several the importance-weighted marginal
        density estimate, which needs no quadrature.
    draws : int, optional
        The length of each of four chains, at least 100. By default they run until the maximiser's Monte Carlo error is
        small beside the curve's own width.
    rng : int or numpy.random.Generator, optional
        The seed. By default each call differs.
    threads : int, optional
        How many threads to use. The result does not depend on it.
    progress : bool, optional
        Whether to show what the run is doing. By default that appears after two seconds.

    Returns
    -------
    EmpiricalBayes
        The maximiser with its intervals, and the curve.

    Raises
    ------
    InferenceError
        If the posterior is improper, or the chains do not mix. Narrowing the range often mends the second.

    Examples
    --------
    Each of four effects is seen once, with a noise of sd 1. The data have the variance 1 + scale^2, so the best scale
    is the root of their mean square less one.

    >>> prior = fl.priors.Normal(fl.Hyper(0.1, 100))
    >>> model = fl.GLM(np.eye(4), [1, -1, 3, -3], family=fl.families.Gaussian(1), prior=prior, intercept=False)
    >>> eb = fl.empirical_bayes(model, rng=0)
    >>> round(eb.optimum, 2), eb.status
    (2.0, 'interior')
    >>> fl.fit(model.at(eb.optimum)).mean.round(1)
    array([ 0.8, -0.8,  2.4, -2.4])
    """
    require_model(model)
    if isinstance(model, HasScales):
        inner = model.scales_as_hypers(scales, usable_threads(model, threads))
        result = empirical_bayes(inner, method=method, draws=draws, rng=rng, threads=threads, progress=progress)
        result.model = model
        return result
    if scales is not None:
        raise ValueError(f"scales={scales!r} is for a model with random effects or smooths. Leave it out.")
    if not model.hypers:
        raise ValueError(f"model has no hyperparameter: {model}. Put fl.Hyper(low, high) in place of a number.")
    checks.choice("method", method, ["auto", "rao_blackwell", "iwmde"])
    if draws is not None:
        draws = checks.count("draws", draws, FEWEST_DRAWS, MAX_CHAIN_VALUES // (CHAINS * model.dim))
    seed = checks.seed(rng)

    def attempt(current: ConditionalModel, thread_count: int) -> Attempt[ConditionalModel, EmpiricalBayes]:
        result = _estimate(current, method, draws, seed, thread_count)
        return Attempt(result, result.model, result.draws.pooled)

    given: ConditionalModel = prepared(model)
    with Progress(progress, given):
        return verified_and_refined(given, threads, attempt, lambda result: result.draws.pooled)


def _estimate(model: ConditionalModel, method: str, draws: int | None, seed: int, threads: int) -> EmpiricalBayes:
    standardisation = Standardisation(WithHypers(model), threads)
    joint_run = JointRun(standardisation, method, draws, seed, threads)
    run = joint_run.run()
    phase("Estimating the marginal likelihood")
    check, diagnostics = joint_run.check(run), joint_run.diagnostics(run)
    method, curve, search = joint_run.estimate

    on_user_scale = replace(run, values=run.values.copy())
    joint_run.working.unstandardise(on_user_scale.pooled)
    log_evidence = standardisation.laplace_evidence(threads)
    return EmpiricalBayes(
        joint=standardisation.model,
        method=method,
        reweighted=curve.draws,
        maximum=search.maximum,
        likelihood_ends=likelihood_ends(curve, search.maximum, search.rough_log_marginal),
        laplace=InterpolatedEvidence(curve.grid, log_evidence) if np.isfinite(log_evidence).all() else None,
        run=on_user_scale,
        check=check,
        diagnostics=diagnostics,
    )
