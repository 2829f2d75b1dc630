"""Sets of functions whose weighted sum is a log density. `basis(x)` is the (n, size) matrix of their values."""

from fastlap.bases.base import Basis
from fastlap.bases.dense import Dictionary, Legendre
from fastlap.bases.spline import BSpline
from fastlap.bases.tensor import Tensor
from fastlap.bases.trigonometric import Cosine, Fourier

__all__ = ["BSpline", "Basis", "Cosine", "Dictionary", "Fourier", "Legendre", "Tensor"]
