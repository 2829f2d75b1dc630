"""Each kernel, as the number of functions p and the number of nodes or rows n grow."""

import numpy as np

import fastlap as fl
from fastlap._core.simd import simd

from .problems import BASES, Job, two_humps


class Elementary(Job):
    params = [["exp", "log", "log1p"], [17, 100_000]]
    param_names = ["function", "n"]

    def setup(self, function, n):
        x = np.random.default_rng(0).uniform(0.1, 10, n)
        self.job = lambda: getattr(simd, function)(x)


class StructuredPartition(Job):
    params = [list(BASES), [32, 256], [1024, 16384]]
    param_names = ["basis", "p", "n"]

    def setup(self, kind, p, n):
        kernel, v = fl.kernels.LogPartition(BASES[kind](p, (0, 1)), n), 1 / np.arange(1, p + 1)
        self.job = lambda: kernel(v)


class DensePartition(Job):
    params = [[8, 64, 256], [1024, 65536]]
    param_names = ["p", "n"]

    def setup(self, p, n):
        psi, v = np.random.default_rng(0).normal(size=(n, p)), np.full(p, 1 / p)
        self.job = lambda: fl.kernels.log_partition(psi, v)


class StackedPartition(Job):
    params = DensePartition.params
    param_names = DensePartition.param_names

    def setup(self, p, n):
        psi, stack = np.random.default_rng(0).normal(size=(n, p)), np.full((32, p), 1 / p)
        self.job = lambda: fl.kernels.log_partition(psi, stack, order=1)


class WeightedGram(Job):
    params = DensePartition.params
    param_names = DensePartition.param_names

    def setup(self, p, n):
        X, w = np.random.default_rng(0).normal(size=(n, p)), np.linspace(0.1, 1, n)
        self.job = lambda: fl.kernels.weighted_gram(X, w)


class Statistics(Job):
    params = [["cosine", "spline", "legendre"], [32, 256], [10**4, 10**6]]
    param_names = ["basis", "p", "n"]

    def setup(self, kind, p, n):
        x, basis = two_humps(n), BASES[kind](p, (0, 1))
        self.job = lambda: fl.LogDensity(x, basis=basis, prior=fl.priors.Normal(1))
