"""One distribution with atoms: discrete, or mixed with a continuous part."""

import math
from collections.abc import Callable

import numpy as np

from fastlap._util.tally import sums_before
from fastlap._util.types import Array, Indices
from fastlap.bases.axes import PeriodicAxis
from fastlap.densities.results.atomic.atoms import Atoms, wrap_into_period
from fastlap.densities.results.contract import Distribution

# A sum of probabilities within this of q has reached it. That is a few hundred roundings, and far below any share.
SUM_ERROR = 1e-13
# Quantiles of the continuous part are taken at least this far inside (0, 1), where they are finite.
LEAST_TAIL = 1e-15


class AtomicDistribution(Distribution):
    """`shares` has the probability of each of the `atoms`, and then that of any continuous part."""

    def __init__(self, atoms: Atoms, shares: Array) -> None:
        self.space = atoms.axis
        self._atoms = atoms
        self._shares = shares

    def pmf(self, x: Array) -> Array:
        index, is_atom = self._atoms.find(x)
        return np.where(np.isnan(x), np.nan, np.where(is_atom, self._shares[index], 0.0))

    def _atoms_up_to(self, x: Array) -> Array:
        """The probability of the atoms up to and including x."""
        return sums_before(self._shares)[np.searchsorted(self._atoms.values, x, side="right")]


class DiscreteDistribution(AtomicDistribution):
    """Atoms alone."""

    def logpdf(self, x: Array) -> Array:
        return log_step_density(self._atoms, self._shares[None], x.ravel())[0].reshape(x.shape)

    def cdf(self, x: Array) -> Array:
        return _rounded_cdf(x, self._atoms_up_to(x), self._atoms.values[-1])

    def ppf(self, q: Array) -> Array:
        x = discrete_quantiles(self._atoms.values, self._shares[None], np.nan_to_num(q).reshape(1, -1))
        return np.where(np.isnan(q), np.nan, x.reshape(q.shape))


class MixedDistribution(AtomicDistribution):
    """Atoms beside a `continuous` distribution."""

    def __init__(self, atoms: Atoms, shares: Array, continuous: Distribution) -> None:
        super().__init__(atoms, shares)
        self._continuous = continuous

    def logpdf(self, x: Array) -> Array:
        return self._continuous.logpdf(x) + np.log(self._shares[-1])

    def cdf(self, x: Array) -> Array:
        below = self._atoms_up_to(x) + self._shares[-1] * self._continuous.cdf(x)
        return _rounded_cdf(x, below, self.space.bounds[1])

    def ppf(self, q: Array) -> Array:
        values, wanted = self._atoms.values, np.nan_to_num(q).reshape(1, -1)
        x = mixed_quantiles(
            values, self._shares[None], self._continuous.cdf(values)[None], self._continuous.ppf, wanted
        )
        return np.select([np.isnan(q), q == 0, q == 1], [np.nan, *self.space.bounds], x.reshape(q.shape))


def _rounded_cdf(x: Array, below: Array, top: float) -> Array:
    """These sums of probabilities, but exactly one from the `top` of the support on, and never more."""
    return np.select([np.isnan(x), x >= top], [np.nan, 1.0], np.minimum(below, 1))


def leading_sums(shares: Array) -> Array:
    """For each row, the sums of its first 0, 1, 2, ... entries."""
    return np.pad(shares.cumsum(axis=1), [(0, 0), (1, 0)])


def discrete_quantiles(values: Array, shares: Array, q: Array) -> Array:
    """The least value at which each row of shares has summed to each entry of the one row of q."""
    reached = np.maximum(q[0] - SUM_ERROR, np.finfo(np.float64).tiny)
    return values[np.minimum([np.searchsorted(row, reached) for row in shares.cumsum(axis=1)], len(values) - 1)]


def mixed_quantiles(
    values: Array, shares: Array, cdf_at_atoms: Array, ppf: Callable[[Array], Array], q: Array
) -> Array:
    """The quantiles for each row of shares, whose continuous part has that row of `cdf_at_atoms`, and this `ppf`."""
    atom_sums, continuous_shares = leading_sums(shares[:, :-1]), shares[:, -1:]
    whole_cdfs = atom_sums[:, 1:] + continuous_shares * cdf_at_atoms
    passed = np.array([np.searchsorted(row, q[0] - SUM_ERROR) for row in whole_cdfs])  # atoms wholly below q
    # The rest of q falls to the continuous part, unless that would carry it to the next atom.
    continuous_q = (q - np.take_along_axis(atom_sums, passed, axis=1)) / continuous_shares
    at_next_atom = np.take_along_axis(np.pad(cdf_at_atoms, [(0, 0), (0, 1)], constant_values=np.inf), passed, axis=1)
    previous_atom, next_atom = np.append(-np.inf, values)[passed], np.append(values, np.inf)[passed]
    between = np.clip(ppf(np.clip(continuous_q, LEAST_TAIL, 1 - LEAST_TAIL)), previous_atom, next_atom)
    return np.where(continuous_q >= at_next_atom, next_atom, between)


def step_cells(atoms: Atoms, x: Array) -> tuple[Indices, Indices, float]:
    """For discrete data: the first and past the last atom in the cell of each x, and the width of the cells.

    They are centred on the points of the grid. Without one, they are as wide as the least gap between atoms.
    """
    values = atoms.values
    period = atoms.bounds[1] - atoms.bounds[0] if atoms.periodic else math.inf
    least_gap = float(np.diff(values, append=values[0] + period).min())
    step = atoms.step or (least_gap if 0 < least_gap < math.inf else 1.0)
    if atoms.periodic:  # into the period that starts where the first atom's cell does
        start = values[0] - step / 2
        x = wrap_into_period(PeriodicAxis(start, start + period), wrap_into_period(atoms.axis, x))
    with np.errstate(over="ignore"):
        places, wanted = (values - values[0]) / step, (x - values[0]) / step
    if atoms.step:
        places, wanted = np.floor(places + 0.5), np.floor(wanted + 0.5)
        if atoms.periodic:
            wanted = np.clip(wanted, 0, np.rint(period / step) - 1)
    first, last = np.searchsorted(places, [wanted - 0.5, wanted + 0.5], side="right")
    return first, last, step


@np.errstate(over="ignore", divide="ignore", invalid="ignore")
def log_step_density(atoms: Atoms, shares: Array, x: Array) -> Array:
    """For discrete data: the log of the probability per step around each x, for each row of shares.

    One observation's worth of probability is spread as widely as the data by a Cauchy law, or evenly over a period,
    so that a value that has not been seen has a finite score.
    """
    first, last, step = step_cells(atoms, x)
    if atoms.periodic:
        log_spread = np.full(len(x), -math.log(np.ptp(atoms.bounds)))
    else:
        seen = atoms.values[atoms.weights > 0]
        centre, scale = seen[0] + np.ptp(seen) / 2, (np.ptp(seen) + step) / 2
        log_spread = -np.log(math.pi * scale) - 2 * np.log(np.hypot(1, (x - centre) / scale))
    below, total = leading_sums(shares), atoms.weights.sum()
    heights = np.logaddexp(np.log(total * (below[:, last] - below[:, first])) - math.log(step), log_spread)
    return np.select([np.isnan(x), atoms.axis.outside(x)], [np.nan, -np.inf], heights - math.log(total + 1))
