"""Equally weighted draws of all a mixed model's effects, together with the coordinates that its fit names."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastlap._core.simd import simd
from fastlap._util.lazy import cached_property
from fastlap._util.record import Fields, Record, Singles
from fastlap._util.types import Array, Indices
from fastlap.engine.progress import phase
from fastlap.regression.mixed.expansion import Problem, Terms
from fastlap.regression.mixed.quadrature import Rule
from fastlap.regression.mixed.weighing import Weigher

# With the fewest, each effect's interval has both ends within 0.2 sd in 98 fits of 100, if it is normal.
MOST_DRAWS, FEWEST_DRAWS = 4000, 1300
USUAL_VALUES = 2**26  # 256 MB
BLOCK_VALUES = 2**21
# If factorising for each draw would take longer than this, the draws share fewer values of h, but at least so many.
FACTOR_NANOSECONDS, FEWEST_FACTORS = 4e8, 128


def draw_count(effects: int) -> int:
    return 4 * (min(max(USUAL_VALUES // effects, FEWEST_DRAWS), MOST_DRAWS) // 4)


@dataclass(eq=False)
class JointDraws:
    """Each draw is a row of `named` and of the covariances' `parameters`, and a column of `effects`.

    The effects are those of each grouping, level by level, and of each smooth, which begin at the `starts`. Seven
    digits are ample for them, and halve their memory.
    """

    named: Array
    parameters: Array
    effects: NDArray[np.float32]
    starts: list[int]

    @classmethod
    def of(cls, problem: Problem, named: Array, parameters: Array, effects: NDArray[np.float32]) -> Self:
        return cls(named, parameters, effects, problem.structure.starts)

    @cached_property
    def effect_means(self) -> Array:
        return self.effects.mean(axis=1, dtype=np.float64)

    def to_record(self) -> Fields:
        starts = np.array(self.starts)
        return {
            "named": self.named,
            "parameters": self.parameters,
            "effects": self.effects.view(Singles),
            "starts": starts,
        }

    @classmethod
    def from_record(cls, record: Record, dim: int, scales: int, sizes: list[int]) -> Self:
        """For a fit of `dim` coordinates, with so many `scales`, and effects in each grouping and smooth."""
        named = record.array("named", (None, dim))
        record.require(len(named) >= 4, "named", "must have at least 4 rows")
        starts = record.integers("starts", (len(sizes),), 0, sum(sizes))
        record.require(np.all(starts + sizes <= sum(sizes)), "starts", "must leave room for each term's effects")
        effects = record.singles("effects", (sum(sizes), len(named)))
        return cls(named, record.array("parameters", (len(named), scales)), effects, starts.tolist())


class Recipe(NamedTuple):
    """Draws of h and of the last scores, from which the effects are drawn when they are first needed.

    The other scores are standard normal, unless there is a `rule` for the leaves. Those are then drawn from among the
    nodes that gave the draw its weight, which leaves them no bias. Each latent point gets the `shift`.
    """

    problem: Problem
    terms: Terms
    hs: Array
    scores: Array
    rule: Rule | None
    node_seeds: NDArray[np.uint64] | None
    shift: Array | float
    seed: int
    threads: int

    def draws(self) -> JointDraws:
        phase("Drawing the effects")
        problem, structure, rng = self.problem, self.problem.structure, np.random.default_rng([self.seed, 2])
        weigher, count = Weigher(problem, self.terms, self.threads), len(self.hs)
        weigher.rule = self.rule
        hs, scores, repeats, seeds = self.hs, self.scores, 1, None
        if self.rule and self.node_seeds is not None:
            seeds = self.node_seeds ^ (rng.bit_generator.random_raw(count) << np.uint64(32))
        if count * structure.factor_nanoseconds > FACTOR_NANOSECONDS:
            cells = _cells(hs, max(FACTOR_NANOSECONDS / structure.factor_nanoseconds, FEWEST_FACTORS))
            hs = np.concatenate([np.tile(hs[rng.choice(cell)], (len(cell), 1)) for cell in cells])
            scores, repeats = scores[np.concatenate(cells)], len(cells[0])

        effects, coefficients = np.empty((structure.effects, count), np.float32), np.empty((count, structure.fixed))
        step = 2 * repeats * math.ceil(BLOCK_VALUES / (2 * repeats * structure.size))
        for start in range(0, count, step):
            rows = slice(start, start + step)
            size = len(hs[rows])
            latent, given = np.empty((size, structure.size)), scores[rows]
            if not self.rule and (missing := structure.size - given.shape[1]):
                given = np.hstack([simd.normals(rng, size * missing).reshape(size, missing), given])
            weigher.complete(hs[rows], given, latent, None if seeds is None else seeds[rows], repeats)
            latent += self.shift
            effects[:, rows], coefficients[rows] = latent[:, : structure.effects].T, latent[:, structure.effects :]
        return JointDraws.of(problem, problem.on_user_scale(coefficients, hs), hs[:, : problem.scales.dim], effects)


def _cells(points: Array, least: float) -> list[Indices]:
    """At least so many equal sets of neighbours, by halving each along the coordinates in turn, the widest first."""
    cells, axes = [np.arange(len(points))], np.argsort(-points.std(axis=0))
    turns = [axes[0], *(axis for other in axes[1:] for axis in (other, axes[0]))]  # it sets the width of most effects
    while len(cells) < min(least, len(points) / 2):
        values = points[:, turns[int(math.log2(len(cells))) % len(turns)]]
        cells = [half for cell in cells for half in np.array_split(cell[np.argsort(values[cell])], 2)]
    return cells
