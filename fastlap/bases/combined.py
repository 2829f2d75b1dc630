"""Linear combinations of another basis's functions, which keep its fast quadrature."""

import copy
from typing import Self

import numpy as np

from fastlap._core.density.composite import CombinedDesign
from fastlap._core.density.log_density import Partition
from fastlap._util.types import Array, Chunks
from fastlap.bases.base import Basis, Penalty
from fastlap.bases.rules import Nodes, Rule


class Combined(Basis):
    """The functions inner(x) @ combinations."""

    label = "component"

    def __init__(self, inner: Basis, combinations: Array) -> None:
        super().__init__(combinations.shape[1], inner.axis)
        self.inner, self.combinations = inner, combinations
        self.tabulated = inner.tabulated

    def in_words(self) -> str:
        return f"{self.size} combinations of {self.inner.in_words()}"

    def __repr__(self) -> str:
        return f"{self.size} combinations of {self.inner}"

    def at(self, u: Array) -> Array:
        return self.inner.at(u) @ self.combinations

    def series(self, u: Array, coefficients: Array) -> Array:
        # Either product may come first. With many curves it is cheaper to combine the functions than the coefficients.
        curves = coefficients[0].size
        if curves >= self.size:
            return super().series(u, coefficients)
        return self.inner.series(u, self.combinations @ coefficients)

    def statistics(self, chunks: Chunks) -> Array:
        return self.inner.statistics(chunks) @ self.combinations

    def rule(self, nodes: int | None = None) -> Rule:
        return self.inner.rule(nodes)

    def factor_rule(self, nodes: int) -> Nodes:
        return self.inner.factor_rule(nodes)

    def partition(self, rule: Rule) -> Partition:
        inner = self.inner.partition(rule)
        return Partition(CombinedDesign(inner.design, np.ascontiguousarray(self.combinations.T)), inner.weights)

    def roughness(self, order: int) -> Penalty:
        raise ValueError(f"Roughness is not defined for {self}. Use Normal.")

    def truncated(self, size: int) -> Self:
        shorter = copy.copy(self)
        shorter.size = size
        shorter.combinations = self.combinations[:, :size]
        return shorter
