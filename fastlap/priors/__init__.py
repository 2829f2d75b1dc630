"""Priors on the coefficients of a model."""

from fastlap.priors.base import Hyper, Prior
from fastlap.priors.gamma import Gamma
from fastlap.priors.gaussian import Flat, Normal, Roughness, Sobolev, Truncation
from fastlap.priors.student import StudentT

__all__ = ["Flat", "Gamma", "Hyper", "Normal", "Prior", "Roughness", "Sobolev", "StudentT", "Truncation"]
