"""The steps of `density`: set any atoms apart, choose a model for the rest, and fit it."""

from typing import Any

from fastlap._util import checks
from fastlap._util.threads import thread_count
from fastlap._util.types import Seed
from fastlap.bases import Basis
from fastlap.densities.data.column import Column, Options
from fastlap.densities.data.observations import Observations, Sample, Table
from fastlap.densities.data.sketch import Sketch
from fastlap.densities.data.split import Split, split
from fastlap.densities.model.log_density import LogDensity
from fastlap.densities.results.atomic.discrete import DiscreteFit
from fastlap.densities.results.atomic.mixed import MixedFit
from fastlap.densities.results.fit import DensityFit
from fastlap.densities.results.smooth.fit import SmoothFit, smooth_fit
from fastlap.densities.selection.choose import choose_model, misfit
from fastlap.densities.selection.joint import choose_joint_model
from fastlap.engine.fit import fit
from fastlap.engine.hyperparameters.evidence_mode import EvidenceMode
from fastlap.engine.laplace.approximation import laplace
from fastlap.engine.model.with_hypers import WithHypers
from fastlap.engine.progress import require_switch
from fastlap.priors import Prior

# A joint density smooths over a point mass with less than this share, which moves no probability by more than half
# of that, unless it lies apart from the other values.
NEGLIGIBLE_ATOM = 0.02
# It takes a column of a few values as rounded, and says so, if there are too few rows to tell; or if they are not
# counts, and lie on a grid whose end values hold less than this share, as a rounded bell curve's do.
FEW_ROWS, THIN_END = 30, 0.2


def fit_column(
    observations: Observations,
    options: Options,
    basis: Basis | None,
    prior: Prior | None,
    labels: list[Any],
    fit_options: dict[str, Any],
) -> DensityFit:
    atoms, rest, sketch, options = split(observations, options, basis, prior)
    if rest is None:
        assert atoms is not None
        return DiscreteFit.of(atoms, observations, labels, _seed_in_fit_options(**fit_options))
    column = Column(rest, sketch, options, given_basis=basis is not None, alone=True)
    model = choose_model(column, basis, prior, thread_count(fit_options.get("threads")))
    notes = column.notes(prior is not None) + misfit(model, column)
    smooth = _fitted(model, column.observations, notes, labels, fit_options)
    return smooth if atoms is None else MixedFit.of(atoms, smooth, observations, _seed_in_fit_options(**fit_options))


def fit_columns(
    table: Table, options: list[Options], basis: Basis | None, prior: Prior | None, fit_options: dict[str, Any]
) -> DensityFit:
    columns = []
    for observations, given in zip(table.columns, options, strict=True):
        parts = split(observations, given, basis, prior)
        _require_continuous(observations.name, parts)
        sketch = parts.sketch if parts.atoms is None else Sketch.of(observations)
        columns.append(Column(observations, sketch, given, given_basis=basis is not None, alone=False))
    notes = [note for column in columns for note in column.notes(prior is not None)]
    return _fitted(choose_joint_model(table, columns, basis, prior), table, notes, table.labels, fit_options)


def _fitted(
    model: LogDensity, sample: Sample, notes: list[str], labels: list[Any], fit_options: dict[str, Any]
) -> SmoothFit:
    if sample.weighting.kind == "sampling":
        model = model.for_sampling_weights(sample)
    posterior, fitted = fit(model, **fit_options), None
    if model.hypers:
        at_peak = model.at(EvidenceMode(WithHypers(model), 1).h)
        fitted = laplace(at_peak)
        notes.append(f"The curve is the mode under {at_peak.prior}.")
    return smooth_fit(posterior, notes, fitted, labels, sample)


def _require_continuous(name: str, parts: Split) -> None:
    atoms, rest = parts.atoms, parts.rest
    if atoms is None:
        return
    if rest is None:
        bell = atoms.step and atoms.bounds[0] != 0 and atoms.shares[[0, -1]].max() < THIN_END
        if parts.options.resolution != "discrete" and (bell or atoms.weights.sum() < FEW_ROWS):
            return
        raise ValueError(
            f"{name} is discrete, with {len(atoms.values)} distinct values, and a joint density needs continuous "
            "columns. Fit it alone, and the other columns within each of its values; or if it is a rounded "
            "measurement, give its resolution."
        )
    shares, reach = atoms.shares[:-1], (rest.high - rest.low) / 2
    serious = (shares >= NEGLIGIBLE_ATOM) | (atoms.values < rest.low - reach) | (atoms.values > rest.high + reach)
    if serious.any():
        top = (shares * serious).argmax()
        raise ValueError(
            f"{name} has a point mass: {100 * shares[top]:.3g}% of it is exactly {atoms.values[top]:.10g}, which a "
            "joint density cannot describe. Fit that column alone, or the rows with and without that value apart."
        )


def _seed_in_fit_options(
    *, method: str = "auto", rng: Seed = None, threads: int | None = None, progress: bool | None = None
) -> int:
    """For the draws of the atoms' probabilities. Those are exact, so the other options of `fit` are only checked."""
    checks.choice("method", method, ["auto", "laplace", "mcmc"])
    require_switch(progress)
    return checks.seed(rng)
