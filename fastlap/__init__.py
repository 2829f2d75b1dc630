"""Bayesian posteriors in milliseconds, and a measure of how far to trust them."""

import pkgutil
from typing import TYPE_CHECKING

from fastlap._util.garbage import collection_paused
from fastlap._util.lock import exclusive

with collection_paused():  # a full collection in here would add 15 ms to the start of every process
    from fastlap import bases, families, kernels, priors
    from fastlap._util.threads import blas_libraries
    from fastlap._util.version import __version__ as __version__
    from fastlap.custom.model import Custom
    from fastlap.custom.recording.rules import load_rules
    from fastlap.engine.fit import fit
    from fastlap.engine.laplace.approximation import laplace
    from fastlap.engine.results.draws import Draws
    from fastlap.engine.results.laplace import Laplace
    from fastlap.engine.results.posterior import Posterior
    from fastlap.engine.sample import sample
    from fastlap.errors import InferenceError
    from fastlap.loading import load
    from fastlap.priors import Hyper

    blas_libraries()
    load_rules()

# A program seldom needs all of these, so each is imported when it is first used.
_DEFERRED = {
    "density": "fastlap.densities.api:density",
    "DensityFit": "fastlap.densities.api:DensityFit",  # by way of the call, which brings every subclass with it
    "LogDensity": "fastlap.densities.model.log_density:LogDensity",
    "glm": "fastlap.regression.api:glm",
    "GLM": "fastlap.regression.model.glm:GLM",
    "GLMFit": "fastlap.regression.results.fit:GLMFit",
    "MixedFit": "fastlap.regression.mixed.fit:MixedFit",
    "from_pymc": "fastlap.foreign.pymc:from_pymc",
    "from_stan": "fastlap.foreign.stan:from_stan",
    "theory": "fastlap.theory",
    "accuracy": "fastlap.engine.accuracy.measure:accuracy",
    "Accuracy": "fastlap.engine.accuracy.result:Accuracy",
    "empirical_bayes": "fastlap.engine.hyperparameters.empirical_bayes:empirical_bayes",
    "EmpiricalBayes": "fastlap.engine.hyperparameters.result:EmpiricalBayes",
}

if TYPE_CHECKING:
    from fastlap import theory
    from fastlap.densities.api import density
    from fastlap.densities.model.log_density import LogDensity
    from fastlap.densities.results.fit import DensityFit
    from fastlap.engine.accuracy.measure import accuracy
    from fastlap.engine.accuracy.result import Accuracy
    from fastlap.engine.hyperparameters.empirical_bayes import empirical_bayes
    from fastlap.engine.hyperparameters.result import EmpiricalBayes
    from fastlap.foreign.pymc import from_pymc
    from fastlap.foreign.stan import from_stan
    from fastlap.regression.api import glm
    from fastlap.regression.mixed.fit import MixedFit
    from fastlap.regression.model.glm import GLM
    from fastlap.regression.results.fit import GLMFit
else:

    def __getattr__(name: str) -> object:
        if name not in _DEFERRED:
            raise AttributeError(f"module 'fastlap' has no attribute {name!r}")
        with exclusive(), collection_paused():  # a child forked halfway through an import could never finish it
            globals()[name] = pkgutil.resolve_name(_DEFERRED[name])
        return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


__all__ = [
    "GLM",
    "Accuracy",
    "Custom",
    "DensityFit",
    "Draws",
    "EmpiricalBayes",
    "GLMFit",
    "Hyper",
    "InferenceError",
    "Laplace",
    "LogDensity",
    "MixedFit",
    "Posterior",
    "accuracy",
    "bases",
    "density",
    "empirical_bayes",
    "families",
    "fit",
    "from_pymc",
    "from_stan",
    "glm",
    "kernels",
    "laplace",
    "load",
    "priors",
    "sample",
    "theory",
]
