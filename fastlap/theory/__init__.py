"""The quantities of Spokoiny (2023), as functions of a Laplace result. Equation numbers are the paper's.

Everything is on the model's unconstrained scale. Below, m is the mode, F the likelihood's curvature there, G^2 the
prior's precision and F_G their sum.

The theory is dense by nature: its quantities are traces, norms and eigenvalues of p x p matrices.
"""

from fastlap.theory.comparison import BernsteinVonMises, Inexact, bvm, inexact, next_order
from fastlap.theory.dimensions import (
    Dimensions,
    concentration_radius,
    contraction_radius,
    dimensions,
    estimation_radius,
)
from fastlap.theory.ellipsoids import Ellipsoid, credible_ellipsoid
from fastlap.theory.truth import Expansions, expansions
from fastlap.theory.tuning import balance, sobolev_prior, sobolev_w, truncation_prior

__all__ = [
    "BernsteinVonMises",
    "Dimensions",
    "Ellipsoid",
    "Expansions",
    "Inexact",
    "balance",
    "bvm",
    "concentration_radius",
    "contraction_radius",
    "credible_ellipsoid",
    "dimensions",
    "estimation_radius",
    "expansions",
    "inexact",
    "next_order",
    "sobolev_prior",
    "sobolev_w",
    "truncation_prior",
]
