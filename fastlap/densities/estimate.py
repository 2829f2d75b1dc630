"""The steps of `density`: set any atoms apart, choose a model for the rest, and fit it."""

import functools
from typing import Any

from fastlap._util import checks
from fastlap._util.threads import thread_count
from fastlap._util.types import Seed
from fastlap.bases import Basis
from fastlap.densities.data.censoring import separated
from fastlap.densities.data.column import Column
from fastlap.densities.data.observations import Observations, Sample
from fastlap.densities.data.options import Options
from fastlap.densities.data.sketch import Sketch
from fastlap.densities.model.log_density import LogDensity
from fastlap.densities.results.atomic.atoms import Atoms
from fastlap.densities.results.atomic.discrete import DiscreteFit
from fastlap.densities.results.atomic.mixed import MixedFit
from fastlap.densities.results.censoring import Censoring
from fastlap.densities.results.fit import DensityFit
from fastlap.densities.results.pending import PendingPosterior
from fastlap.densities.results.smooth.fit import SmoothFit, smooth_fit
from fastlap.densities.selection.choose import choose_joint_model, choose_model
from fastlap.densities.selection.goodness_of_fit import misfit_notes
from fastlap.densities.split import Split, split, split_censored
from fastlap.engine.fit import FIT_METHODS, fit
from fastlap.engine.hyperparameters.evidence_mode import EvidenceMode
from fastlap.engine.laplace.approximation import laplace
from fastlap.engine.model.with_hypers import WithHypers
from fastlap.engine.progress import require_switch
from fastlap.engine.results.posterior import Posterior
from fastlap.priors import Prior

# A joint density smooths over a point mass with less than this share, which moves no probability by more than half
# of that, unless it lies apart from the other values.
NEGLIGIBLE_ATOM = 0.02
# It takes a column of a few values as rounded, and says so, if there are fewer rows than this: too few to tell.
FEW_ROWS = 30
# It does the same if they are not counts, and lie on a grid whose end values each hold less than this share, as those
# of a rounded bell curve do and those of five equally likely ratings do not.
THIN_END = 0.2


def fit_one_column(
    observations: Observations,
    options: Options,
    basis: Basis | None,
    prior: Prior | None,
    labels: list[Any],
    fit_options: dict[str, Any],
) -> DensityFit:
    """The fit of discrete data, of a density, or of atoms beside a density."""
    atoms, rest, sketch, options = split(observations, options, basis, prior)
    if rest is None:
        assert atoms is not None
        return DiscreteFit.of(atoms, observations, labels, _checked_seed(**fit_options))

    column = Column(rest, sketch, options, find_piles=basis is None)
    return _fit_column(column, atoms, observations, basis, prior, labels, fit_options)


def fit_censored_column(
    whole: Observations,
    options: Options,
    basis: Basis | None,
    prior: Prior | None,
    labels: list[Any],
    fit_options: dict[str, Any],
) -> DensityFit:
    """The fit of a column that was read with `censored`: a density, beside any atoms that censoring cannot hide."""
    exact, censored, (left, seen, right) = separated(whole, options)
    if not censored.total:
        result = fit_one_column(whole, options, basis, prior, labels, fit_options)
    else:
        (atoms, rest, sketch, options), of_rest = split_censored(exact, censored, options, basis)
        assert rest is not None
        column = Column(rest, sketch, options, find_piles=basis is None, censored=of_rest)
        result = _fit_column(column, atoms, whole, basis, prior, labels, fit_options)
    result._censoring = Censoring(left, seen, right, censored.horizons)
    return result


def _fit_column(
    column: Column,
    atoms: Atoms | None,
    whole: Observations,
    basis: Basis | None,
    prior: Prior | None,
    labels: list[Any],
    fit_options: dict[str, Any],
) -> DensityFit:
    """Choose and fit the density of the continuous part, and put any atoms beside it."""
    model = choose_model(column, basis, prior, thread_count(fit_options.get("threads")))
    notes = column.notes(given_prior=prior is not None) + misfit_notes(model, column)
    smooth = _fit_model(model, column.observations, whole, notes, labels, fit_options)
    if atoms is None:
        return smooth
    return MixedFit.of(atoms, smooth, whole, _checked_seed(**fit_options))


def fit_several_columns(
    sample: Sample,
    options: list[Options],
    basis: Basis | None,
    prior: Prior | None,
    labels: list[Any],
    fit_options: dict[str, Any],
) -> DensityFit:
    """The fit of a joint density. It has no atoms, so they are looked for only to refuse any that would matter."""
    columns = []
    notes = []
    for observations, given in zip(sample.columns, options, strict=True):
        parts = split(observations, given, basis, prior)
        _require_continuous(observations.name, parts)
        sketch = parts.sketch if parts.atoms is None else Sketch.of(observations)
        column = Column(observations, sketch, given, find_piles=False)
        columns.append(column)
        notes += column.notes(given_prior=prior is not None)
    model = choose_joint_model(sample, columns, basis, prior)
    return _fit_model(model, sample, sample, notes, labels, fit_options)


def _fit_model(
    model: LogDensity, sample: Sample, whole: Sample, notes: list[str], labels: list[Any], fit_options: dict[str, Any]
) -> SmoothFit:
    """Find the posterior. If the user's prior has Hypers, the curve is the mode at their most probable values.

    The model was built from `sample`, which is the `whole` less any atoms and censored rows.
    """
    if sample.weighting.kind == "sampling":
        model = model.for_sampling_weights(sample)
    if not model.hypers:
        is_joint = model.basis.axis.dimensions > 1
        posterior = _pending_fit(model, fit_options) if is_joint else fit(model, **fit_options)
        return smooth_fit(posterior, notes, None, labels, whole)
    posterior = fit(model, **fit_options)
    most_probable = model.at(EvidenceMode(WithHypers(model), 1).h)
    assert most_probable.prior is not None
    notes = [*notes, f"The curve is the mode under this prior: {most_probable.prior.in_words()}."]
    return smooth_fit(posterior, notes, laplace(most_probable), labels, whole)


def _pending_fit(model: LogDensity, fit_options: dict[str, Any]) -> Posterior:
    """The curve needs only the mode. The draws of a joint density can take seconds, so they wait until needed."""
    seeded: dict[str, Any] = fit_options | {"rng": _checked_seed(**fit_options)}
    later = functools.partial(fit, model, **seeded)
    return Posterior(PendingPosterior(model, laplace(model, threads=fit_options.get("threads")), later))


def _require_continuous(name: str, parts: Split) -> None:
    atoms, rest = parts.atoms, parts.rest
    if atoms is None:
        return
    if rest is None:
        is_bell = atoms.step and atoms.bounds[0] != 0 and atoms.shares[[0, -1]].max() < THIN_END
        if parts.options.resolution != "discrete" and (is_bell or atoms.weights.sum() < FEW_ROWS):
            return
        raise ValueError(
            f"{name} is discrete, with {len(atoms.values)} distinct values, and a joint density needs continuous "
            "columns. Fit it alone, and the other columns within each of its values; or if it is a rounded "
            "measurement, give its resolution."
        )
    shares = atoms.shares[:-1]  # the last is that of the continuous part
    half_range = (rest.high - rest.low) / 2
    lies_apart = (atoms.values < rest.low - half_range) | (atoms.values > rest.high + half_range)
    matters = (shares >= NEGLIGIBLE_ATOM) | lies_apart
    if matters.any():
        worst = shares[matters].argmax()
        share, value = shares[matters][worst], atoms.values[matters][worst]
        raise ValueError(
            f"{name} has a point mass: {100 * share:.3g}% of it is exactly {value:.10g}, which a "
            "joint density cannot describe. Fit that column alone, or the rows with and without that value apart."
        )


def _checked_seed(
    *, method: str = "auto", rng: Seed = None, threads: int | None = None, progress: bool | None = None
) -> int:
    """The seed among the options of `fit`, for draws that are made apart from it. The others are only checked."""
    checks.choice("method", method, FIT_METHODS)
    require_switch(progress)
    return checks.seed(rng)
