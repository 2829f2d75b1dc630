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
# Draws share factorisations, and passes over the rows, that would take more nanoseconds than these.
FACTOR_BUDGET, ROWS_BUDGET = 1e7, 2e8
FEWEST_RUNS = 128
MANY_LEVELS, TRIED_PAIRS, TRIED_SCORES = 100, 16, 500
MOST_DRIFT = 0.15  # the sd of a level's mean score within a run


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
        """Where it would be costly, a run of draws with about the same h shares the work of one, which is its anchor.

        They may share its h, and so its factorisation; or the law of its leaves' scores, and so its pass over the rows.
        """
        phase("Drawing the effects")
        problem, structure, rng = self.problem, self.problem.structure, np.random.default_rng([self.seed, 2])
        weigher, count = Weigher(problem, self.terms, self.threads), len(self.hs)
        weigher.rule = self.rule
        factors, passes = FACTOR_BUDGET / structure.factor_nanoseconds, ROWS_BUDGET / (weigher.rows_nanoseconds or 1)
        shares_nodes = self.rule is not None and passes < count and self._can_share(weigher)
        repeats = math.ceil(count / max(min(factors, passes if shares_nodes else count), FEWEST_RUNS))
        order = _neighbours_together(self.hs, repeats)
        anchors = np.repeat([rng.choice(order[at : at + repeats]) for at in range(0, count, repeats)], repeats)[:count]
        hs = self.hs[anchors if factors < count else order]

        effects, coefficients = np.empty((structure.effects, count), np.float32), np.empty((count, structure.fixed))
        step = 2 * repeats * math.ceil(BLOCK_VALUES / (2 * repeats * structure.size))
        for start in range(0, count, step):
            rows = slice(start, start + step)
            size, missing = len(hs[rows]), structure.size - self.scores.shape[1]
            if not self.rule:
                first = simd.normals(rng, size * missing).reshape(size, missing)
            elif shares_nodes:
                first = self._leaf_scores(weigher, anchors[rows][::repeats], repeats, rng)[:size]
            else:
                first = self._leaf_scores(weigher, order[rows], 1, rng)
            latent = np.hstack([first, self.scores[order[rows]]])
            del first
            weigher.complete(hs[rows], latent, latent, None, repeats)  # each row's scores are replaced by its point
            latent += self.shift
            effects[:, rows], coefficients[rows] = latent[:, : structure.effects].T, latent[:, structure.effects :]
        hs[:, : problem.scales.dim] = self.hs[order, : problem.scales.dim]  # so that the sds keep all their values
        return JointDraws.of(problem, problem.on_user_scale(coefficients, hs), hs[:, : problem.scales.dim], effects)

    def _leaf_scores(self, weigher: Weigher, at: Indices, repeats: int, rng: np.random.Generator) -> Array:
        assert self.node_seeds is not None
        seeds = self.node_seeds[at] ^ (rng.bit_generator.random_raw(len(at)) << np.uint64(32))
        return weigher.leaf_scores(self.hs[at], self.scores[at], seeds, repeats)

    def _can_share(self, weigher: Weigher) -> bool:
        """Whether the leaves' scores have about the same law in neighbouring draws.

        They do if the levels are so many that all else is well known. Otherwise some pairs of neighbours are compared.
        """
        assert self.problem.structure.leaves is not None
        if self.problem.structure.leaves.count >= MANY_LEVELS:
            return True
        rng, run = np.random.default_rng([self.seed, 3]), len(self.hs) // FEWEST_RUNS
        firsts = rng.choice(len(self.hs) - run, TRIED_PAIRS)
        pairs = _neighbours_together(self.hs, run)[np.append(firsts, firsts + run // 2)]
        means = (
            self._leaf_scores(weigher, pairs, TRIED_SCORES, rng).reshape(2, TRIED_PAIRS, TRIED_SCORES, -1).mean(axis=2)
        )
        return bool(np.mean(np.square(means[0] - means[1]) / 2, axis=0).max() < MOST_DRIFT**2)


def _neighbours_together(points: Array, run: int) -> Indices:
    """An order for the points, by halving them along the coordinates in turn until each part is a `run` or less."""
    cells, axes = [np.arange(len(points))], np.argsort(-points.std(axis=0))
    turns = [axes[0], *(axis for other in axes[1:] for axis in (other, axes[0]))]  # it sets the width of most effects
    while len(cells[0]) > run > 1 and len(cells) < 2 * FEWEST_RUNS:
        values = points[:, turns[int(math.log2(len(cells))) % len(turns)]]
        cells = [half for cell in cells for half in np.array_split(cell[np.argsort(values[cell])], 2)]
    return np.concatenate(cells)
