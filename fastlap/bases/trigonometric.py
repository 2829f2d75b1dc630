"""Cosine and Fourier bases. Their log-partition function and their statistics go through FFTs."""

import math
from typing import Any

import numpy as np

from fastlap._core.density.design import TrigonometricDesign, circle_shape
from fastlap._core.density.log_density import Partition
from fastlap._util.types import Array, Chunks
from fastlap.bases.base import Basis, Penalty, refuse_large_table
from fastlap.bases.moments import bin_moments, equivalent_points
from fastlap.bases.rules import MidpointRule, Rule


class _Trigonometric(Basis):
    with_sines: bool

    @property
    def _per_frequency(self) -> int:
        """Functions per frequency, and also half-turns that the lowest frequency makes on [0, 1]."""
        return 2 if self.with_sines else 1

    @property
    def _frequencies(self) -> Any:
        return np.arange(self.size) // self._per_frequency + 1

    def at(self, u: Array) -> Array:
        angles = np.outer(u, np.pi * self._per_frequency * self._frequencies)
        if self.with_sines:
            angles[:, 1::2] -= np.pi / 2
        return math.sqrt(2) * np.cos(angles)

    def rule(self, nodes: int | None = None) -> Rule:
        return MidpointRule(nodes or max(256, _power_of_two(4 * self.size)))

    def roughness(self, order: int) -> Penalty:
        return Penalty.diagonal((np.pi * self._per_frequency * self._frequencies) ** order)

    def statistics(self, chunks: Chunks) -> Array:
        # With 16 bins to a half wave, a polynomial of degree 7 follows the top frequency to 2e-15.
        bins = _power_of_two(16 * (self.size + 1))
        offsets, weights = equivalent_points(bin_moments(bins, 7, chunks))
        period = 2 * bins // self._per_frequency
        spectra = np.fft.rfft(weights, period, axis=0)[self._frequencies].conj()
        sums = (spectra * np.exp(2j * np.pi / period * np.outer(self._frequencies, offsets))).sum(axis=1)
        return math.sqrt(2) * np.where(np.arange(self.size) % self._per_frequency, sums.imag, sums.real)

    def partition(self, rule: Rule) -> Partition:
        top = int(self._frequencies[-1])
        refuse_large_table(circle_shape(rule.size, top)[1], 4 * top, "Let nodes be a power of two.")
        # Cosines are even, so their midpoints on half a circle mirror onto a whole one, a quarter step along.
        design = TrigonometricDesign(self.size, self.with_sines, rule.size, 0.5 if self.with_sines else 0.25)
        return Partition(design, design.occupied / rule.size)


class Cosine(_Trigonometric):
    """sqrt(2) cos(pi j u) for j = 1..size, where u is x mapped from `bounds` to [0, 1]."""

    label = "cosine"
    with_sines = False


class Fourier(_Trigonometric):
    """The first `size` of sqrt(2) cos(2 pi u), sqrt(2) sin(2 pi u), sqrt(2) cos(4 pi u), and so on."""

    label = "fourier"
    with_sines = True


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
