"""The response distributions of a generalised linear model.

Each is one class here, which says all that the rest of the package knows of it, and one compiled class in
_core/regression/, which gives its log-likelihood. docs/architecture.md shows how to add one.
"""

from fastlap.families.base import Family
from fastlap.families.base import NullFit as NullFit
from fastlap.families.base import Response as Response
from fastlap.families.base import as_family as as_family
from fastlap.families.base import family_from_record as family_from_record
from fastlap.families.beta import Beta
from fastlap.families.binary import Binomial, Probit, Robit
from fastlap.families.counts import NegativeBinomial, Poisson
from fastlap.families.gamma import Gamma
from fastlap.families.gaussian import Gaussian
from fastlap.families.ordinal import Ordinal
from fastlap.families.student import StudentT
from fastlap.families.survival import Lognormal, Weibull
from fastlap.families.zero_inflated import ZeroInflatedNegativeBinomial, ZeroInflatedPoisson

__all__ = [
    "Beta",
    "Binomial",
    "Family",
    "Gamma",
    "Gaussian",
    "Lognormal",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "Probit",
    "Robit",
    "StudentT",
    "Weibull",
    "ZeroInflatedNegativeBinomial",
    "ZeroInflatedPoisson",
]
