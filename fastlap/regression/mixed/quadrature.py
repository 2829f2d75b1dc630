"""The rules that integrate out the leaves, and the choice among them. _core/mixed/leaves.pyx applies them."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlap._core.mixed.leaves import Leaves
from fastlap._core.mixed.surrogate import Surrogate
from fastlap._util.types import Array, Indices
from fastlap.regression.mixed.structure import Structure

FINE_NODES = 2**14  # from which each level's are taken
NODES = (8, 16, 32, 64, 128, 256)
# The nodes follow a normal that is this much wider than the surrogate's. Wider reaches a skewed level's tail, and
# narrower resolves its middle.
WIDTHS = (1.0, 1.35, 1.8, 2.4)
STRETCH = 2.2  # normal scores, past which the nodes spread exponentially. A level's tail can be as wide as its prior
TRIALS = 6  # of a rule at one point, whose spread is its noise


class Rule(NamedTuple):
    nodes: int
    width: float

    def compile(self, structure: Structure, surrogate: Surrogate) -> Leaves:
        assert structure.leaves is not None
        count, effects = structure.leaves.count, structure.leaves.width
        scores, log_weights = _fine_rule(self.width)
        log_weights = log_weights - math.log(self.nodes) / effects
        return Leaves(
            structure.design, surrogate, count, self.nodes, _generators(self.nodes, effects), scores, log_weights
        )


def choose_rule(trials: Callable[[Rule], Array], effects: int, wanted: float) -> tuple[Rule, float]:
    """The first whose log integrals have at most the `wanted` noise, or else the least wasteful; and its noise."""
    found: list[tuple[Rule, float]] = []
    at = 2 if effects == 1 else 1
    for nodes in NODES[min(effects - 1, 2) :]:
        noises: dict[int, float] = {}
        for step in (0, 1, -1):  # downhill among the widths, from the best so far
            while 0 <= (k := at + step) < len(WIDTHS) and k not in noises:
                noises[k] = float(np.nan_to_num(np.std(trials(Rule(nodes, WIDTHS[k])), ddof=1), nan=np.inf))
                at = k if noises[k] <= noises[at] else at
                if noises[at] <= wanted:
                    return Rule(nodes, WIDTHS[at]), noises[at]
        found.append((Rule(nodes, WIDTHS[at]), noises[at]))
    return min(found, key=lambda one: math.log(one[0].nodes) + one[1] ** 2)


@functools.cache
def _fine_rule(width: float) -> tuple[Array, Array]:
    """Scores z, and log weights w for which the mean of exp(w - z^2 / 2) f(z) is that of f under a standard normal."""
    from scipy.special import ndtri

    normal = ndtri((np.arange(FINE_NODES) + 0.5) / FINE_NODES)
    scores = width * STRETCH * np.sinh(normal / STRETCH)
    log_weights = np.square(normal) / 2 + np.log(np.cosh(normal / STRETCH))
    return scores, log_weights - math.log(np.exp(log_weights - np.square(scores) / 2).mean())


@functools.cache
def _generators(nodes: int, effects: int) -> Indices:
    """Korobov's lattice that has the least error for smooth periodic functions, by the usual criterion P2."""
    candidates = np.array([[pow(a, k, nodes) for k in range(effects)] for a in range(1, nodes // 2, 2)])
    places = candidates[:, :, None] * np.arange(nodes) % nodes / nodes
    return candidates[np.prod(1 + 2 * np.pi**2 * (places**2 - places + 1 / 6), axis=1).sum(axis=1).argmin()]
