"""Bayesian posteriors in milliseconds, and a measure of how far to trust them."""

from fastlap import bases, families, kernels, priors, theory
from fastlap.api import density, glm
from fastlap.errors import InferenceError
from fastlap.inference.accuracy.measure import accuracy
from fastlap.inference.fit import fit
from fastlap.inference.hyper.empirical_bayes import empirical_bayes
from fastlap.inference.laplace import laplace
from fastlap.inference.sample import sample
from fastlap.models.custom.model import Custom
from fastlap.models.glm.model import GLM
from fastlap.models.log_density import LogDensity
from fastlap.priors import Hyper
from fastlap.results.accuracy import Accuracy
from fastlap.results.densities.fit import DensityFit
from fastlap.results.draws import Draws
from fastlap.results.empirical_bayes import EmpiricalBayes
from fastlap.results.glm import GLMFit
from fastlap.results.laplace import Laplace
from fastlap.results.posterior import Posterior

__version__ = "0.1.0"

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
    "priors",
    "sample",
    "theory",
]
