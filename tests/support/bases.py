"""One basis of every kind and of awkward sizes."""

import numpy as np

from fastlap.bases import BSpline, Cosine, Dictionary, Fourier, Legendre

BOUNDS = (-2.0, 5.0)


def waves(x):
    return np.column_stack([x / 5, np.sin(x), np.exp(-(x**2))])


BASES = [
    *(kind(size, BOUNDS) for kind in (Cosine, Fourier, Legendre) for size in (1, 2, 9, 32)),
    *(BSpline(size, BOUNDS, degree) for size, degree in [(4, 3), (23, 3), (12, 0), (9, 1), (12, 2), (17, 7)]),
    Dictionary(waves, BOUNDS),
]
