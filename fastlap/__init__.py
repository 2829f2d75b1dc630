"""Bayesian posteriors in milliseconds, and a measure of how far to trust them."""

from fastlap._util.garbage import collection_paused as _collection_paused

with _collection_paused():  # which saves about a tenth of the time that a new process takes to its first fit
    from fastlap import bases, families, kernels, priors, theory
    from fastlap._util.version import __version__ as __version__
    from fastlap.custom.model import Custom
    from fastlap.densities.api import density
    from fastlap.densities.model.log_density import LogDensity
    from fastlap.densities.results.fit import DensityFit
    from fastlap.engine.accuracy.measure import accuracy
    from fastlap.engine.accuracy.result import Accuracy
    from fastlap.engine.fit import fit
    from fastlap.engine.hyperparameters.empirical_bayes import empirical_bayes
    from fastlap.engine.hyperparameters.result import EmpiricalBayes
    from fastlap.engine.laplace.approximation import laplace
    from fastlap.engine.results.draws import Draws
    from fastlap.engine.results.laplace import Laplace
    from fastlap.engine.results.posterior import Posterior
    from fastlap.engine.sample import sample
    from fastlap.errors import InferenceError
    from fastlap.loading import load
    from fastlap.priors import Hyper
    from fastlap.regression.api import glm
    from fastlap.regression.model.glm import GLM
    from fastlap.regression.results.fit import GLMFit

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
    "Posterior",
    "accuracy",
    "bases",
    "density",
    "empirical_bayes",
    "families",
    "fit",
    "glm",
    "kernels",
    "laplace",
    "load",
    "priors",
    "sample",
    "theory",
]
