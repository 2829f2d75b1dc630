"""Cosine and Fourier bases. Their log-partition function and their statistics go through FFTs."""

import math

import numpy as np

from fastlap._core.density.design import TrigonometricDesign, circle_shape
from fastlap._core.density.log_density import Partition
from fastlap._util.types import Array, Chunks, Indices
from fastlap.bases.base import Basis, Penalty, refuse_large_table
from fastlap.bases.moments import MAX_MOMENT_DEGREE, bin_moments, equivalent_points
from fastlap.bases.rules import MidpointRule, Rule

# The first rule has this many nodes for each function, which is twice what the Hessian's products of two functions
# need, and at least LEAST_NODES. Neither is critical, as the rule is doubled for as long as it falls short.
NODES_PER_FUNCTION = 4
LEAST_NODES = 256
# With this many bins to a half wave, a polynomial of degree 7 in each follows the top frequency to 2e-15.
BINS_PER_HALF_WAVE = 16


class _Trigonometric(Basis):
    with_sines: bool

    @property
    def _per_frequency(self) -> int:
        """The number of functions at each frequency. It is also the number of half waves of the lowest on [0, 1]."""
        return 2 if self.with_sines else 1

    @property
    def _frequencies(self) -> Indices:
        """That of each function, as a multiple of the lowest."""
        return np.arange(self.size) // self._per_frequency + 1

    def at(self, u: Array) -> Array:
        angles = np.outer(u, np.pi * self._per_frequency * self._frequencies)
        if self.with_sines:
            angles[:, 1::2] -= np.pi / 2
        return math.sqrt(2) * np.cos(angles)

    def rule(self, nodes: int | None = None) -> Rule:
        return MidpointRule(nodes or max(LEAST_NODES, _next_power_of_two(NODES_PER_FUNCTION * self.size)))

    def roughness(self, order: int) -> Penalty:
        return Penalty.diagonal((np.pi * self._per_frequency * self._frequencies) ** order)

    def statistics(self, chunks: Chunks) -> Array:
        """By one FFT across the bins for each of the few points that stand for the sample within a bin."""
        bins = _next_power_of_two(BINS_PER_HALF_WAVE * (self.size + 1))
        offsets, weights = equivalent_points(bin_moments(bins, MAX_MOMENT_DEGREE, chunks))
        period = 2 * bins // self._per_frequency  # of the lowest frequency, in bins
        spectra = np.fft.rfft(weights, period, axis=0)[self._frequencies].conj()
        sums = (spectra * np.exp(2j * np.pi / period * np.outer(self._frequencies, offsets))).sum(axis=1)
        is_sine = np.arange(self.size) % self._per_frequency == 1
        return math.sqrt(2) * np.where(is_sine, sums.imag, sums.real)

    def partition(self, rule: Rule) -> Partition:
        if not rule.equally_spaced:  # as for rounded data, whose panels end where their intervals do
            return Partition(self.band(rule.as_panels()), rule.weights)
        top = int(self._frequencies[-1])
        # The design tabulates a sine and a cosine of each frequency up to twice the top one.
        refuse_large_table(circle_shape(rule.size, top)[1], 4 * top, "Let nodes be a power of two.")
        # Cosines are even, so their midpoints on half a circle mirror onto a whole one, a quarter step along.
        phase = 0.5 if self.with_sines else 0.25
        design = TrigonometricDesign(self.size, self.with_sines, rule.size, phase)
        return Partition(design, design.occupied / rule.size)


class Cosine(_Trigonometric):
    """The cosines sqrt(2) cos(pi j u) for j = 1..size, where u is x mapped to [0, 1].

    Parameters
    ----------
    size : int
        The number of functions, at most 4096.
    bounds : (low, high)
        The finite interval of x that is mapped to [0, 1].

    Examples
    --------
    >>> fl.bases.Cosine(2, (0, 10))([0, 10]).round(3)
    array([[ 1.414,  1.414],
           [-1.414,  1.414]])
    """

    label = "cosine"
    with_sines = False


class Fourier(_Trigonometric):
    """The functions sqrt(2) cos(2 pi u), sqrt(2) sin(2 pi u), sqrt(2) cos(4 pi u) and so on, for x mapped to u.

    Their log densities are periodic, so they suit angles and times of day.

    Parameters
    ----------
    size : int
        The number of functions, at most 4096. With 2, the density is a von Mises one.
    bounds : (low, high)
        One period of x, which is mapped to [0, 1].

    Examples
    --------
    >>> fl.bases.Fourier(2, (0, 24))([3, 9]).round(3)
    array([[ 1.,  1.],
           [-1.,  1.]])
    """

    label = "fourier"
    with_sines = True


def _next_power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
