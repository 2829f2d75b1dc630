"""The result for data with point masses: atoms beside a density."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from fastlap._util.lazy import cached_property
from fastlap._util.record import Fields, Record
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.densities.data.observations import Sample
from fastlap.densities.model.log_density import LogDensity
from fastlap.densities.results import plots
from fastlap.densities.results.atomic.atoms import PRIOR_COUNT, Atoms
from fastlap.densities.results.atomic.distributions import MixedDistribution, mixed_quantiles
from fastlap.densities.results.atomic.ensemble import AtomicEnsemble, greatest_atoms
from fastlap.densities.results.atomic.probabilities import SEED_STREAM
from fastlap.densities.results.curve_plot import plot_curve
from fastlap.densities.results.estimates import Estimate, Modes
from fastlap.densities.results.fit import (
    LISTED_ATOMS,
    PRINTED_QUANTILES,
    QUANTILE_LABELS,
    DensityFit,
    distinguishing_format,
)
from fastlap.densities.results.moments import with_one_sided_mean
from fastlap.densities.results.plots import Style
from fastlap.densities.results.sample_size import SampleSize
from fastlap.densities.results.smooth.bands import Bands
from fastlap.densities.results.smooth.column import ColumnEnsemble
from fastlap.densities.results.smooth.ensemble import AnswerDraws
from fastlap.densities.results.smooth.fit import FittedCurve, SmoothFit
from fastlap.engine.results.answers import Answer
from fastlap.engine.results.posterior import Posterior, PosteriorData
from fastlap.engine.results.table import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class PointMasses(NamedTuple):
    """The posterior of the probabilities of some `atoms` and of the continuous part, whose draws come from `seed`.

    They are independent of the density's coefficients, unless there are sampling weights. Then the normal score of the
    continuous part's weight has these `slopes` on the coefficients.
    """

    atoms: Atoms
    seed: int
    slopes: Array | None

    def draws(self, coefficients: Array, posterior: Answer) -> Array:
        """A row of probabilities to go with each of these draws from the posterior of the coefficients."""
        rng, scores = np.random.default_rng([self.seed, SEED_STREAM]), None
        if self.slopes is not None:
            unexplained = max(1 - float(self.slopes @ posterior.cov @ self.slopes), 0.0)
            noise = np.sqrt(unexplained) * rng.standard_normal(len(coefficients))
            scores = (coefficients - posterior.mean) @ self.slopes + noise
        return self.atoms.draws(np.full(len(self.atoms.weights), PRIOR_COUNT), len(coefficients), rng, scores)

    def to_record(self) -> Fields:
        return {"atoms": self.atoms.to_record(), "seed": str(self.seed), "share_slopes": self.slopes}

    @classmethod
    def from_record(cls, record: Record, coefficients: int) -> Self:
        slopes = record.array("share_slopes", (coefficients,)) if "share_slopes" in record else None
        return cls(Atoms.from_record(record.record("atoms"), continuous_parts=1), record.seed("seed"), slopes)


class MixedEnsemble(AtomicEnsemble):
    """Each draw of the `continuous` part, whose coefficients have this `posterior`, with a draw of the point masses."""

    def __init__(self, masses: PointMasses, continuous: ColumnEnsemble, posterior: Answer) -> None:
        super().__init__(masses.atoms, masses.atoms.values)
        self._masses = masses
        self._continuous = continuous
        self._posterior = posterior

    @cached_property
    def fitted(self) -> MixedDistribution:
        return MixedDistribution(self.atoms, self.atoms.shares, self._continuous.fitted)

    @cached_property
    @serial_blas
    def shares(self) -> Array:
        return np.vstack([self.atoms.shares, self._shares_with(self._continuous.densities.coefficients[1:])])

    def distributions(self) -> Iterator[MixedDistribution]:
        pairs = zip(self.shares, self._continuous.distributions(), strict=True)
        return (MixedDistribution(self.atoms, shares, continuous) for shares, continuous in pairs)

    def band(self, x: Array, level: float, simultaneous: bool) -> Array:
        return self._continuous.band_from(self._bands, x, level, simultaneous)

    def quantiles(self, q: Array) -> Array:
        cdf_at_atoms = self._continuous.cdfs(self.support)
        cdf_at_atoms[0] = self._continuous.fitted.cdf(self.support)  # so that the value is exactly that of `ppf`
        return mixed_quantiles(self.support, self.shares, cdf_at_atoms, self._continuous.quantiles, q)

    def probability(self, ends: Array, level: float) -> Estimate:
        continuous = (self._continuous.probabilities(ends).T * self.shares[:, -1]).T
        return Estimate.of(np.minimum(self._atoms_between(ends) + continuous, 1), level)

    def entropies(self) -> Array:
        return self._entropies_of_shares() + self.shares[:, -1] * self._continuous.entropies()

    def modes(self, prominence: float, level: float) -> Modes:
        return self._continuous.modes(prominence, level)

    def modes_between(self, ends: tuple[float, float], prominence: float, level: float) -> Modes:
        return self._continuous.modes_between(ends, prominence, level)

    @property
    def nodes(self) -> Array:
        return np.append(self.support, self._continuous.nodes)

    def expectations(self, values: Array) -> Array:
        at_atoms, elsewhere = np.split(values, [len(self.support)])
        return self.shares[:, :-1] @ at_atoms + self.shares[:, -1:] * self._continuous.expectations(elsewhere)

    def log_likelihoods(self, x: Array, draws: Array) -> Array:
        index, is_atom = self.atoms.find(x)
        table = np.log(self._shares_with(draws))[:, np.where(is_atom, index, -1)]
        outside = self._continuous.space.outside(x)
        table[:, ~is_atom & ~outside] += self._continuous.log_likelihoods(x[~is_atom & ~outside], draws)
        table[:, ~is_atom & outside] = -np.inf
        return table

    def plot(self, ax: "Axes | None", level: float, names: list[str], columns: list[int], style: Style) -> "Axes":
        ax = plot_curve(ax, self, self._continuous.fitted, self.atoms.shares[-1], level, names[0], style)
        listed = greatest_atoms(self.atom_estimates(level), LISTED_ATOMS)
        # Beside an arrow, where the caption of a labelled density stands, there is no room for an interval.
        described = _with_interval if style.label is None else lambda estimate: f"{estimate.value:.3g}"
        captions = [f"P({x:.10g}) = {described(estimate)}" for x, estimate in listed.items()]
        return plots.point_masses(ax, np.array(list(listed)), captions, style)

    def _shares_with(self, coefficients: Array) -> Array:
        return self._masses.draws(coefficients, self._posterior)

    @cached_property
    def _bands(self) -> Bands:
        """Those of the continuous part, with each draw multiplied by a draw of its share."""
        draws = self._continuous.band_draws()
        log_shares = np.log(self._shares_with(draws.coefficients)[:, -1])
        return self._continuous.bands_of(draws._replace(log_partitions=draws.log_partitions - log_shares))


class MixedFit(DensityFit, form="mixed"):
    """Point masses, and a density for the rest. As a `Posterior`, it is that of the density's coefficients."""

    def __init__(
        self, data: PosteriorData, curve: FittedCurve, masses: PointMasses, labels: list[Any], size: SampleSize
    ) -> None:
        draws = AnswerDraws(data, curve.basis.size, curve.log_normalisers)
        continuous = ColumnEnsemble(curve.basis, curve.rule, curve.coefficients, draws)
        super().__init__(data, MixedEnsemble(masses, continuous, data.answer), labels, size)
        self._curve = curve
        self._masses = masses

    @classmethod
    def of(cls, atoms: Atoms, rest: SmoothFit, sample: Sample, seed: int) -> Self:
        """The result for a sample with these atoms, given the fit of the `rest` of it. Only its size is kept."""
        assert isinstance(rest.model, LogDensity)
        masses = PointMasses(atoms, seed, rest.model.total_slopes)
        return cls(rest._data, rest._curve, masses, rest._labels, SampleSize.of(sample))

    @property
    def log_evidence(self) -> None:
        """None, as the atoms were chosen by looking at the data."""
        return None

    def summary(self) -> Summary:
        estimates = self.atoms()
        listed = greatest_atoms(estimates, LISTED_ATOMS)
        lines = [f"Point mass at {x:.10g}: probability {_with_interval(estimate)}." for x, estimate in listed.items()]
        if len(estimates) > len(listed):
            lines.append(f"There are {len(estimates) - len(listed)} more point masses, which atoms() lists.")
        share = self._masses.atoms.shares[-1]
        title = f"Distribution of {self._size}: point masses, and a density for the other {share:.1%}"
        x, low, high = self.quantile(PRINTED_QUANTILES)
        digits = distinguishing_format(np.concatenate([x, low[np.isfinite(low)], high[np.isfinite(high)]]))
        columns = {"x": (x, digits), "2.5%": (low, digits), "97.5%": (high, digits)}
        lines += self._censoring_lines() + self._curve.lines(self._data)
        return Summary.of(QUANTILE_LABELS, columns, lines, title)

    def _moments_by_draw(self) -> dict[str, Array]:
        return with_one_sided_mean(self._ensemble, self.n)

    def _form_fields(self) -> Fields:
        return {"curve": self._curve.to_record()} | self._masses.to_record() | Posterior._to_record(self)

    @classmethod
    def _from_form_fields(cls, record: Record, labels: list[Any], size: SampleSize) -> Self:
        data = Posterior._from_record(record)._data
        curve = FittedCurve.from_record(record.record("curve"), data)
        masses, space = PointMasses.from_record(record, curve.basis.size), curve.basis.axis
        record.require(space.dimensions == 1, "curve", "must be of one column, as there are point masses")
        record.require(masses.atoms.periodic == space.periodic, "atoms", "must be periodic if and only if the curve is")
        has_hypers = len(data.names) > curve.basis.size
        record.require(masses.slopes is None or not has_hypers, "share_slopes", "cannot go with a posterior of Hypers")
        return cls(data, curve, masses, labels, size)


def _with_interval(probability: Estimate) -> str:
    return f"{probability.value:.3g} ({probability.low:.3g} to {probability.high:.3g})"
