"""The sds and correlations of a mixed model's terms: their names, their priors, and the maps to the user's scale."""

import copy
import difflib
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastlap._core.mixed.covariances import ScalePrior
from fastlap._core.targets.priors import GammaPrior, PlusOnSome
from fastlap._core.targets.target import Prior as CompiledPrior
from fastlap._util import checks
from fastlap._util.types import Array, Mask
from fastlap.priors import Gamma, Prior, StudentT
from fastlap.priors.base import Form
from fastlap.priors.gaussian_form import GaussianForm
from fastlap.regression.formula.groups import MAX_SCALES, Grouping, GroupValues
from fastlap.regression.formula.smooths import Smooth
from fastlap.regression.model.named_priors import GivenPrior

LKJ_SHAPE = 2
# The default prior on a grouping's sd is exponential, with a mean of this many of the linear predictor's units. A
# heavier tail would leave the posterior one too, where the groups are few or their outcomes are all alike.
DEFAULT_MEAN = 2
# A smooth's sd is far larger than its curve if that is rough, or its variable is skewed. So it gets a half Cauchy of
# that scale, unless it has too few columns to give its posterior a fourth moment.
FEWEST_CAUCHY_COLUMNS = 6
# Where the search for an sd begins, in its units. One from above finds a rough curve, which one from below can miss.
GROUP_START, SMOOTH_START = 0.7, 5


class Term(NamedTuple):
    """Effects with one covariance, for so many `levels`.

    `units` are typical sds for them, and `uncentring` takes them to the effects of the columns as they were given.
    """

    name: str
    effects: list[str]  # as they stand in the names of its sds
    suffix: str
    levels: int
    units: Array
    uncentring: Array
    is_smooth: bool

    @property
    def sd_names(self) -> list[str]:
        return [f"sd({effect}{self.suffix})" for effect in self.effects]

    @property
    def names(self) -> list[str]:
        effects = self.effects
        pairs = [f"{effects[j]},{effects[i]}" for i in range(len(effects)) for j in range(i)]
        return self.sd_names + [f"cor({pair}{self.suffix})" for pair in pairs]


def terms_of(
    groupings: list[Grouping], values: list[GroupValues], smooths: list[Smooth], weights: Array, unit: float
) -> list[Term]:
    terms = []
    for grouping, (_, columns) in zip(groupings, values, strict=True):
        sizes = np.sqrt(weights @ np.square(columns - grouping.centres) / weights.sum())
        effects = ["1" if name == "Intercept" else name for name in grouping.effects]
        if not sizes.all():
            raise ValueError(
                f"{effects[sizes.argmin()]} is the same in every row, so it can have no slope for each "
                f"{grouping.name}. Remove it from before the bar."
            )
        for run in grouping.runs():
            own = effects[run]
            name = f"({' + '.join(own if own[0] == '1' else ['0', *own])} | {grouping.name})"
            uncentring = grouping.uncentring()[run, run]
            terms.append(Term(name, own, f"|{grouping.name}", grouping.count, unit / sizes[run], uncentring, False))
    return terms + [Term(one.name, [one.name], "", one.width, np.array([unit]), np.eye(1), True) for one in smooths]


def centre_slopes(grouping: Grouping, columns: Array, weights: Array, scale_prior: GivenPrior) -> None:
    """The default prior is on the effects at the mean of the data, so that it does not depend on a slope's origin."""
    for run in grouping.runs():
        effects = grouping.effects[run]
        named = {f"sd({effect}|{grouping.name})" for effect in ("1", *effects[1:])}
        is_default = scale_prior is None or (isinstance(scale_prior, Mapping) and named.isdisjoint(scale_prior))
        if is_default and effects[0] == "Intercept":
            slopes = slice(run.start + 1, run.stop)
            first = columns[0, slopes]  # which makes the mean of a constant exact
            grouping.centres[slopes] = first + weights @ (columns[:, slopes] - first) / weights.sum()


class Scales:
    """The parameters of these terms' covariances, in the order of covariances.pyx, under the given or default prior."""

    def __init__(self, terms: list[Term], given: GivenPrior) -> None:
        self.terms = terms
        self.names = [name for term in terms for name in term.names]
        if len(self.names) > MAX_SCALES:
            raise ValueError(
                f"The model has {len(self.names)} sds and correlations, past the limit of {MAX_SCALES}. "
                "Drop some slopes, or write || for effects that are not correlated."
            )
        if twice := [name for name in self.names if self.names.count(name) > 1]:
            raise ValueError(f"Two terms would have the {twice[0]}. Keep one of them.")
        # By LKJ's law the partial correlations are independent, each with the density (1 - r^2)^(power - 1).
        powers: list[float] = []
        for q in (len(term.effects) for term in terms):
            powers += [0] * q + [LKJ_SHAPE + (q - 2 - j) / 2 for i in range(q) for j in range(i)]
        self._powers = np.array(powers, np.float64)
        self.is_sd: Mask = self._powers == 0
        self.sd_names = [name for term in terms for name in term.sd_names]
        self.given = _by_name(given, self.sd_names)
        self._bare: list[str] = []
        self.forms = [
            _form_of(name, self.given.get(name) or _default(term, unit))
            for term in terms
            for name, unit in zip(term.sd_names, term.units.tolist(), strict=True)
        ]

    @property
    def dim(self) -> int:
        return len(self.names)

    @property
    def log_constant(self) -> float:
        """What the compiled prior leaves out."""
        above_zero = np.zeros(1), np.full(1, np.inf)
        of_sds = sum(form.log_constant - (form.log_mass(*above_zero) or 0) for form in self.forms)
        powers = self._powers[~self.is_sd].tolist()
        return of_sds + sum(math.lgamma(a + 0.5) - math.lgamma(a) - math.log(math.pi) / 2 for a in powers)

    def compile(self) -> ScalePrior:
        prior: CompiledPrior = GaussianForm.diagonal(np.zeros(len(self.forms))).compile()
        for k, (name, form) in enumerate(zip(self.sd_names, self.forms, strict=True)):
            # The density 1 / sd cancels the Jacobian of its log.
            prior = PlusOnSome(prior, GammaPrior(0, 0, 1) if name in self._bare else form.compile(), np.array([k]))
        return ScalePrior(prior, self._powers)

    def without_priors(self, names: list[str]) -> "Scales":
        """The same, with no term in the compiled prior for these sds."""
        scales = copy.copy(self)
        scales._bare = names
        return scales

    def start(self) -> tuple[Array, Array]:
        """Where a search begins, and a first guess at the posterior's sds."""
        point = np.zeros(self.dim)
        guesses = [term.units * (SMOOTH_START if term.is_smooth else GROUP_START) for term in self.terms]
        point[self.is_sd] = np.log(np.concatenate(guesses))
        sds = np.concatenate([np.full(len(term.names), 1 / math.sqrt(term.levels)) for term in self.terms])
        for name, prior in self.given.items():
            if isinstance(prior, Gamma) and prior.shape * sds[k := self.names.index(name)] ** 2 > 1:  # it says the most
                point[k], sds[k] = math.log(prior.shape / prior.rate), 1 / math.sqrt(prior.shape)
        return point, sds

    def on_user_scale(self, roots: list[Array]) -> Array:
        """The sds and correlations, from each term's covariance roots of shape (draws, q, q)."""
        columns = []
        for term, root in zip(self.terms, roots, strict=True):
            if len(term.effects) == 1:
                columns.append(root[:, 0, 0])
                continue
            rows = np.tensordot(term.uncentring, root.transpose(1, 2, 0), 1)
            sds = np.sqrt(np.square(rows).sum(axis=1))
            rows /= sds[:, None]
            columns += [*sds, *((rows[i] * rows[j]).sum(axis=0) for i in range(len(rows)) for j in range(i))]
        return np.column_stack(columns)

    def notes(self) -> list[str]:
        """Lines for a printout."""
        by_prior: dict[str, list[str]] = {}
        for term in self.terms:
            for name in term.sd_names:
                default = f"{'half Cauchy' if _is_cauchy(term) else 'exponential'}, scaled to the data"
                text = self.given[name].in_words() if name in self.given else default
                by_prior.setdefault(text, []).append(name)
        lines = [
            f"Prior on {'each sd' if len(by_prior) == 1 else ', '.join(names)}: {text}"
            for text, names in by_prior.items()
        ]
        if not self.is_sd.all():
            is_centred = any(np.triu(term.uncentring, 1).any() for term in self.terms)
            at_mean = ". Both priors are on the effects at the mean of each slope's variable" if is_centred else ""
            lines.append(f"Prior on correlations: LKJ({LKJ_SHAPE}), which leans towards zero{at_mean}")
        return lines


def _default(term: Term, unit: float) -> Prior:
    return StudentT(1, DEFAULT_MEAN * unit) if _is_cauchy(term) else Gamma(1, 1 / (DEFAULT_MEAN * unit))


def _is_cauchy(term: Term) -> bool:
    return term.is_smooth and term.levels >= FEWEST_CAUCHY_COLUMNS


def _by_name(given: GivenPrior, names: list[str]) -> dict[str, Prior]:
    if given is None:
        return {}
    priors = dict(given) if isinstance(given, Mapping) else dict.fromkeys(names, given)
    for name, prior in priors.items():
        checks.instance("scale_prior", prior, Prior, "fl.priors.Gamma(1, 0.5), or a dict of priors by name", "prior")
        if name not in names:
            close = difflib.get_close_matches(str(name), names, 1)
            remedy = f"Did you mean {close[0]!r}?" if close else f"The model has {', '.join(names)}."
            raise ValueError(f"scale_prior names {name!r}, which is no sd. {remedy}")
    return priors


def _form_of(name: str, prior: Prior) -> Form:
    """A prior that reaches below zero is cut off there."""
    if prior.hypers:
        raise ValueError(f"scale_prior={prior!r} has a Hyper. Give numbers, as {name} is a hyperparameter itself.")
    form = prior.form_above([name], np.zeros(1))
    if not form.proper:
        raise ValueError(
            f"scale_prior={prior!r} is improper, and the posterior of {name} may then be too. "
            "Give a proper one, such as fl.priors.Gamma(1, 0.5), or leave it out."
        )
    return form
