"""Priors on some named coefficients, with the others left to a normal prior on them all.

The named coefficients b have exactly the priors that are given, be they narrower or wider than the normal. The rest are
independent of them, and keep the normal's marginal. Its conditional would not do: where the data fix the rest, that
would act as a second prior on b.

One of the rest may stand for itself plus a combination of b. A regression's intercept does, so that it is the linear
predictor in the middle of the named columns, and their origins do not matter.
"""

import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastlap._core.targets import target
from fastlap._core.targets.priors import PlusOnSome
from fastlap._util.linalg import LOG_2PI
from fastlap._util.types import Array, Indices
from fastlap.bases import Basis
from fastlap.priors.base import Form, Hyper, Prior, ScaledPart, StudentTerms, Values
from fastlap.priors.gaussian_form import GaussianForm
from fastlap.priors.parameters import require_size

MOST_DESCRIBED = 12  # names in a printout, which should stay a few lines long


class Named(NamedTuple):
    """A prior on the coefficients at these `positions`, which the user called by this `name`."""

    name: str
    positions: Indices
    prior: Prior


class Marginal(NamedTuple):
    """What a normal with this `mean` says of u = v[rest] + slopes @ v[named]: that root @ u has unit covariance."""

    mean: Array
    named: Indices
    rest: Indices
    slopes: Array
    root: Array

    @classmethod
    def of(cls, normal: GaussianForm, named: Indices, pivot: int | None, slopes: Array) -> "Marginal":
        """`normal` is proper. Coordinate `pivot`, unless it is named, stands for itself plus slopes @ v[named]."""
        rest = np.setdiff1d(np.arange(len(normal.mean)), named)
        slopes, whole = np.outer(rest == pivot, slopes), normal.root()
        # With the named columns first, the last block of a triangular root is that of the others' marginal.
        columns = np.hstack([whole[:, named] - whole[:, rest] @ slopes, whole[:, rest]])
        triangle = np.asarray(np.linalg.qr(columns, mode="r"))
        return cls(normal.mean, named, rest, slopes, triangle[len(named) :, len(named) :])

    def form(self, centres: Array) -> GaussianForm:
        """It is flat in the named coordinates, and its mean is the point on its ridge where those are the `centres`."""
        mean, rank = self.mean.copy(), len(self.rest)
        mean[self.named] = centres
        mean[self.rest] -= self.slopes @ (centres - self.mean[self.named])
        rows = np.empty((rank, len(mean)))
        rows[:, self.rest], rows[:, self.named] = self.root, self.root @ self.slopes
        log_constant = float(np.log(np.abs(self.root.diagonal())).sum()) - rank * LOG_2PI / 2
        return GaussianForm(mean, np.zeros(len(mean)), 0, rows, rank, log_constant)


class ByName(Prior):
    """The `named` priors, of which no two share a coefficient, and that of the `rest`, which has this `description`."""

    def __init__(self, named: list[Named], rest: Marginal, description: str) -> None:
        self._named = named
        self._rest = rest
        self._description = description

    @property
    def hypers(self) -> dict[Hyper, str]:
        return {hyper: f"{role}({name})" for name, _, prior in self._named for hyper, role in prior.hypers.items()}

    def at(self, values: Values) -> "ByName":
        fixed = copy.copy(self)
        fixed._named = [one._replace(prior=one.prior.at(values)) for one in self._named]
        return fixed

    def form(self, names: list[str], basis: Basis | None = None) -> Form:
        require_size(names, mean=self._rest.mean)
        forms = [(positions, prior.form([names[j] for j in positions])) for _, positions, prior in self._named]
        gaussian, others = self._rest.form(np.concatenate([form.mean for _, form in forms])), []
        for positions, form in forms:
            if isinstance(form, GaussianForm):
                gaussian = _times(gaussian, form, positions)
            else:
                others.append((positions, form))
        return PartlyGaussian(gaussian, others) if others else gaussian

    def in_words(self) -> str:
        return self._with_rest([f"for {name}, {prior.in_words()}" for name, _, prior in self._named[:MOST_DESCRIBED]])

    def __repr__(self) -> str:
        return self._with_rest([f"{name} ~ {prior}" for name, _, prior in self._named[:MOST_DESCRIBED]])

    def _with_rest(self, texts: list[str]) -> str:
        if len(self._named) > MOST_DESCRIBED:
            texts.append(f"and {len(self._named) - MOST_DESCRIBED} more by name")
        return "; ".join(texts) + (f". The rest: {self._description}" if len(self._rest.rest) else "")


def _times(whole: GaussianForm, part: GaussianForm, positions: Indices) -> GaussianForm:
    """The product of a form and one on some coefficients, which the first leaves free and gives the same mean."""

    def widened(values: Any) -> Any:
        result = np.zeros((*values.shape[:-1], len(whole.mean)), values.dtype)
        result[..., positions] = values
        return result

    return replace(
        whole,
        scales=whole.scales + widened(part.scales),
        rows=np.vstack([whole.rows, widened(part.rows)]) if len(part.rows) else whole.rows,
        rank=whole.rank + part.rank,
        log_constant=whole.log_constant + part.log_constant,
        scalings=(*whole.scalings, *(one._replace(scales=widened(one.scales)) for one in part.scalings)),
    )


@dataclass(eq=False)
class PartlyGaussian(Form):
    """A `gaussian` that leaves some coefficients free, times the `others`: forms on those, with their positions."""

    gaussian: GaussianForm
    others: list[tuple[Indices, Form]]

    def __post_init__(self) -> None:
        self.mean = self.gaussian.mean
        self.log_constant = self.gaussian.log_constant + sum(form.log_constant for _, form in self.others)

    @property
    def proper(self) -> bool:
        return self.gaussian.rank + sum(len(at) for at, form in self.others if form.proper) == len(self.mean)

    def compile(self) -> target.Prior:
        compiled: target.Prior = self.gaussian.compile()
        for positions, form in self.others:
            compiled = PlusOnSome(compiled, form.compile(), positions)
        return compiled

    def log_mass(self, lows: Array, highs: Array) -> None:
        return None

    def student_terms(self) -> StudentTerms | None:
        found = []
        for positions, form in self.others:
            if (terms := form.student_terms()) is None:
                return None
            found.append(terms._replace(coefficients=positions[terms.coefficients]))
        return StudentTerms(*map(np.concatenate, zip(*found, strict=True)))

    def split_by_hyper(self) -> tuple[list[ScaledPart], Form]:
        scaled, fixed = self.gaussian.split_by_hyper()
        return scaled, PartlyGaussian(fixed, self.others)
