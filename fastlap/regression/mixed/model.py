"""A regression with random effects or smooths, as `fl.GLM` returns it for such a formula."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.targets.target import Target
from fastlap._util import checks
from fastlap._util.threads import serial_blas, thread_count
from fastlap._util.types import Array
from fastlap._util.weights import WeightKind
from fastlap.engine.hyperparameters.empirical_bayes import HasScales
from fastlap.engine.model.contract import Traits
from fastlap.engine.model.user_model import UserModel
from fastlap.engine.model.with_hypers import MAX_HYPERS
from fastlap.engine.results.laplace import Laplace
from fastlap.engine.results.posterior import HasOwnLadder, Posterior
from fastlap.families import Family
from fastlap.priors import Gamma, Prior
from fastlap.regression.data.missing import Missing
from fastlap.regression.data.reading import RegressionData
from fastlap.regression.mixed.assembly import assemble_mixed, on_other_weights
from fastlap.regression.mixed.fit import MixedFit
from fastlap.regression.mixed.ladder import climb_ladder, laplace_of
from fastlap.regression.mixed.laplace import named_coordinates
from fastlap.regression.mixed.marginal import WithScalesAsHypers
from fastlap.regression.model.glm import GLM, read_arguments
from fastlap.regression.model.named_priors import GivenPrior
from fastlap.regression.results.specification import Specification

HOLDING_SHAPE = 1e6


class MixedGLM(UserModel, HasOwnLadder, HasScales):
    """It takes the arguments of `GLM`. `ordinary` is the model without its effects, under the same priors."""

    prior: Prior

    @serial_blas
    def __init__(
        self,
        X: str,
        y: Any = None,
        *,
        data: Any = None,
        family: Family | str = "gaussian",
        link: str | None = None,
        prior: GivenPrior = None,
        scale_prior: GivenPrior = None,
        offset: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        weight_kind: WeightKind | None = None,
        trials: ArrayLike | None = None,
        censored: ArrayLike | None = None,
        missing: Missing = "raise",
        intercept: bool = True,
        threads: int | None = None,
    ) -> None:
        threads = thread_count(threads)
        by_row = {"offset": offset, "weights": weights, "trials": trials, "censored": censored}
        read = read_arguments(X, y, data, family, link, prior, by_row, weight_kind, missing, intercept, threads)
        self._assemble(read, prior, scale_prior, threads)

    def _assemble(self, data: RegressionData, prior: GivenPrior, scale_prior: GivenPrior, threads: int) -> None:
        self._given_prior = prior
        self.problem, self.settled, self._dimensions = assemble_mixed(data, prior, scale_prior, threads)
        self.ordinary = GLM._from_parts(self.problem.parts)
        self.family, self.prior, self.n = self.ordinary.family, self.ordinary.prior, self.ordinary.n
        self.response, self.hypers = self.ordinary.response, {}
        self.coordinates = named_coordinates(self.problem)
        self.traits = Traits(proper=self.problem.log_constant is not None)

    def posterior(self, method: str, seed: int, threads: int) -> MixedFit:
        data = climb_ladder(self, self.problem, self.settled, method, seed, threads)
        data.specification = Specification.of_model(self.ordinary)
        return MixedFit(Posterior(data))

    def own_laplace(self, threads: int) -> Laplace:
        return laplace_of(self, self.problem, self.settled, threads)

    def scales_as_hypers(self, names: Sequence[str] | str | None, threads: int) -> UserModel:
        sds = self.problem.scales.sd_names
        chosen = sds if names is None else [names] if isinstance(names, str) else list(dict.fromkeys(names))
        if not (0 < len(chosen) <= MAX_HYPERS and set(chosen) <= set(sds)):
            raise ValueError(f"scales must name from 1 to {MAX_HYPERS} of the sds {sds}, not {names!r}.")
        model = self
        if any(np.triu(term.uncentring, 1).any() for term in self.problem.scales.terms):
            # Any prior by name puts a term's parameters on the scale of its names.
            sds_now = dict(zip(self.names, self.own_laplace(threads).mode, strict=True))
            model = self._with_scale_priors({name: Gamma(1, math.exp(-sds_now[name]) / 2) for name in chosen}, threads)
        return WithScalesAsHypers(model.problem, model.settled, chosen, threads)

    @serial_blas
    def at(self, h: Any) -> Self:
        """Hold some of the sds fixed, each to within 0.1% by a narrow prior.

        Parameters
        ----------
        h : float, array_like or dict
            A value for each sd in the order of `names`, or for some of them by name.

        Returns
        -------
        model
            The same model otherwise.
        """
        names = list(h) if isinstance(h, Mapping) else self.problem.scales.sd_names
        values = checks.finite_array("h", list(h.values()) if isinstance(h, Mapping) else h).ravel()
        if len(values) != len(names) or not np.all(values > 0):
            raise ValueError(f"h must have a positive value for each of {names}, or be a dict of some, not {h!r}.")
        priors = {
            name: Gamma(HOLDING_SHAPE, HOLDING_SHAPE / value)
            for name, value in zip(names, values.tolist(), strict=True)
        }
        return self._with_scale_priors(priors, thread_count(None))

    def _with_scale_priors(self, priors: dict[str, Any], threads: int) -> Self:
        model, data = copy.copy(self), self.problem.parts.data
        predictors: Any = copy.copy(data.predictors)
        predictors.groupings = [replace(one, centres=np.zeros(one.width)) for one in predictors.groupings]
        model._assemble(
            data._replace(predictors=predictors), self._given_prior, self.problem.scales.given | priors, threads
        )
        return model

    @serial_blas
    def with_less_weight(self, row: int, amount: float) -> Self:
        """The same model, priors and smooths, with this much taken from the weight of one of the fitted rows."""
        model = copy.copy(self)
        model.ordinary = self.ordinary.with_less_weight(row, amount)
        model.n, model.response = model.ordinary.n, model.ordinary.response
        model.problem, model.settled = on_other_weights(self.problem, self.settled, model.ordinary.parts)
        return model

    def notes(self) -> list[str]:
        terms = [
            f"{term.name}: {term.levels} {'columns' if term.is_smooth else 'levels'}, effective dimension {size:.1f}"
            for term, size in zip(self.problem.scales.terms, self._dimensions, strict=True)
        ]
        return [*terms, *self.ordinary.notes(), *self.problem.scales.notes()]

    def __repr__(self) -> str:
        return f"GLM(n={self.n:.10g}, dim={self.dim}, effects={self.problem.structure.effects}, family={self.family})"

    # The coordinates that it names have no log density in closed form, which is what the engine's own methods need.

    def target(self, threads: int = 1) -> Target:
        _refuse()

    def start(self, threads: int = 1) -> Array:
        _refuse()

    @property
    def log_constant(self) -> float:
        _refuse()


def _refuse() -> NoReturn:
    raise TypeError(
        "A model with random effects or smooths has those integrated out, and so has no log density to evaluate. "
        "Pass it to fl.fit, with method='mcmc' for chains, or to fl.laplace."
    )
