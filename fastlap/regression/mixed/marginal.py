"""A mixed model whose chosen sds are Hypers, as `empirical_bayes` takes it. All else is integrated over."""

import copy
import math
from typing import Self

import numpy as np

from fastlap._core.mixed.transported import Placed
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.model.contract import Traits
from fastlap.engine.model.coordinates import Coordinates
from fastlap.engine.model.user_model import UserModel
from fastlap.priors.base import Hyper, Values
from fastlap.regression.mixed.expansion import Problem
from fastlap.regression.mixed.laplace import surrogate_root
from fastlap.regression.mixed.settling import Settled

# An sd's range reaches this many posterior sds of its log to either side, but between these factors.
RANGE_SDS, NARROWEST, WIDEST_BELOW, WIDEST_ABOVE = 7, 1.5, 100, 20
# `empirical_bayes` takes dense Hessians of the coordinates, and about 100,000 gradients.
MOST_SCORES, MOST_NANOSECONDS = 600, 5e5


class WithScalesAsHypers(UserModel):
    """Its coordinates are the scores of the latent coordinates, and the rest of h. An exact surrogate needs none."""

    def __init__(self, problem: Problem, settled: Settled, names: list[str], threads: int) -> None:
        structure, chosen = problem.structure, [problem.scales.names.index(name) for name in names]
        scores = 0 if problem.is_exact and problem.dim > len(names) else structure.size
        if scores > MOST_SCORES or structure.factor_nanoseconds > MOST_NANOSECONDS:
            raise ValueError(
                f"empirical_bayes would take too long on these {structure.effects} effects. The mode of "
                "fl.fit(model, method='laplace') maximises Laplace's approximation of the evidence, times the priors."
            )
        self._problem, self._terms = (
            Problem(problem.parts, structure, problem.scales.without_priors(names)),
            settled.terms,
        )
        self._template, self._chosen = np.append(np.zeros(scores), settled.h), scores + np.array(chosen)
        self._others = np.setdiff1d(np.arange(len(self._template)), self._chosen)
        spans = np.maximum(
            RANGE_SDS * np.linalg.norm(surrogate_root(problem, settled, threads), axis=0), math.log(NARROWEST)
        )
        self.hypers = {
            Hyper(
                math.exp(h - min(span, math.log(WIDEST_BELOW))), math.exp(h + min(span, math.log(WIDEST_ABOVE)))
            ): name
            for name, h, span in zip(names, settled.h[chosen], spans[chosen], strict=True)
        }
        self.coordinates = Coordinates.plain([f"score[{i}]" for i in range(len(self._others))])
        self.traits, self.prior = Traits(known_shape=True, modes_are_near=True), None

    def _inner(self) -> Target:
        surrogate = self._problem.surrogate(self._terms)
        return surrogate if len(self._template) == surrogate.dim else self._problem.transported(surrogate)

    def target(self, threads: int = 1) -> Target:
        return Placed(self._inner(), self._template, self._others, 0)

    def start(self, threads: int = 1) -> Array:
        return self._template[self._others]

    def given(self, values: Values) -> Self:
        model = copy.copy(self)
        model._template, model.hypers = self._template.copy(), {}
        model._template[self._chosen] = np.log([values[hyper] for hyper in self.hypers])
        return model

    def log_joint(self, threads: int = 1) -> Target:
        return Placed(self._inner(), self._template, np.append(self._others, self._chosen), len(self._chosen))

    @property
    def log_constant(self) -> float:
        return 0.0

    @property
    def log_joint_constant(self) -> float:
        return 0.0

    def notes(self) -> list[str]:
        return ["The coefficients, the effects and any other parameters are integrated over, under their priors."]
