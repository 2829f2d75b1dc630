"""The posterior of the probabilities of discrete data, which is known exactly."""

from typing import Self

import numpy as np

from fastlap._util import checks
from fastlap._util.lazy import cached_property
from fastlap._util.record import Fields, Record
from fastlap._util.types import Array
from fastlap.densities.results.atomic.atoms import Atoms, read_values
from fastlap.densities.results.contract import QUESTION_DRAWS
from fastlap.engine.results.answers import Answer

# Draws of a few values are cheap, so there are up to four times as many as usual, which halves their Monte Carlo error,
# for as long as they fit in 4 MiB.
MOST_DRAWS = 4 * QUESTION_DRAWS
MOST_ENTRIES = 2**19
# The atoms' draws take this stream of the seed, so that they are independent of those that `fit` makes from it.
SEED_STREAM = 2


class Probabilities(Answer):
    """Independent draws of the probabilities of some `values`, which have these `prior_counts`.

    The values are those that were `seen`, and some beyond them. `atoms` has them all.
    """

    method = "exact"

    def __init__(self, seen: Atoms, values: Array, prior_counts: Array, seed: int) -> None:
        self.seen = seen
        self.atoms = seen.among(values)
        self._prior_counts = prior_counts
        self._seed = seed

    @cached_property
    def points(self) -> Array:
        size = int(np.clip(MOST_ENTRIES // len(self._prior_counts), QUESTION_DRAWS, MOST_DRAWS))
        return self.sample(size, np.random.default_rng([self._seed, SEED_STREAM]))

    @property
    def mean(self) -> Array:
        return self.points.mean(axis=0)

    @property
    def sd(self) -> Array:
        return self.points.std(axis=0, ddof=1)

    @property
    def cov(self) -> Array:
        return np.atleast_2d(np.cov(self.points.T))

    @property
    def log_evidence(self) -> None:
        return None

    def interval(self, tail: float) -> Array:
        return np.quantile(self.points, [tail, 1 - tail], axis=0).T

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        return self.atoms.draws(self._prior_counts, size, rng)

    def to_record(self) -> Fields:
        prior = {"values": self.atoms.values, "counts": self._prior_counts}
        return {"atoms": self.seen.to_record(), "prior": prior, "seed": str(self._seed)}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        seen, prior = Atoms.from_record(record.record("atoms"), continuous_parts=0), record.record("prior")
        values = read_values(prior, seen.bounds)
        prior.require(np.isin(seen.values, values).all(), "values", "must include those of the atoms")
        counts = prior.array("counts", values.shape)
        prior.require(np.all((counts >= 0) & (counts <= checks.LARGEST)), "counts", "must not be negative or huge")
        return cls(seen, values, counts, record.seed("seed"))
