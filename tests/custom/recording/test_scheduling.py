"""Merging a loop's steps, and cutting long arrays into blocks, must happen where they can and change no result."""

import numpy as np
import pytest

from fastlap._core.tape.block_sum import BlockSum
from fastlap._core.tape.elementwise import ScalarRun
from support.recording import assert_replays, recorded

START = np.array([0.3, -0.2, 0.4, 0.7])


def data(n):
    rng = np.random.default_rng(n)
    return rng.normal(size=(n, 3)), rng.normal(size=n), rng.integers(0, 3, n)


def operations(function, args):
    return recorded(function, START, args).programs[0].operations


def independent_rounds(v, X, y, groups):
    total = 0
    for i in range(len(y)):
        mean = v[0] + v[1] * X[i, 0] + v[groups[i]]
        total += -0.5 * ((y[i] - mean) / v[3]) ** 2 - np.log(v[3])
    return total


def a_dot_product_a_round(v, X, y, groups):
    wide = np.concatenate([v, v**2])
    return sum(-np.logaddexp(0, y[i] * np.dot(np.resize(X[i], 8), wide)) for i in range(len(y)))


def short_arrays(v, X, y, groups):
    return np.sum([np.sum(np.exp(v[0] * y[i : i + 6] - v[1]) * y[i]) for i in range(len(y) - 6)])


def guarded_rounds(v, X, y, groups):
    total = 0
    for value in y:
        rate = np.exp(v[0] * value) + v[3]
        if rate <= 0:
            return -np.inf
        total = total - rate + np.log(rate)
    return total


def recurrence(v, X, y, groups):
    variance, total = v[3], 0
    for t in range(1, len(y)):
        variance = v[3] + v[0] * (y[t - 1] - v[1]) ** 2 + v[2] * variance
        total -= np.log(variance) + (y[t] - v[1]) ** 2 / variance
    return total


def partial_sums_that_are_read(v, X, y, groups):
    total, path = 0, []
    for i, value in enumerate(y):
        total = total + np.exp(v[0] * value) - v[1]
        if i % 40 == 0:
            path.append(total + total)
    return total + np.sum(np.tanh(np.array(path) / 100))


@pytest.mark.parametrize("n", [7, 41, 203])
@pytest.mark.parametrize(
    ("function", "scalars_per_round"),
    [
        (independent_rounds, 0),
        (a_dot_product_a_round, 0),
        (short_arrays, 0),
        (guarded_rounds, 0),
        (recurrence, 2),
        (partial_sums_that_are_read, 0),
    ],
)
def test_a_loop_leaves_only_its_recurrence_as_scalar_steps(function, scalars_per_round, n):
    assert_replays(function, START, data(n))
    if n > 200:
        scalars = sum(one.size for one in operations(function, data(n)) if isinstance(one, ScalarRun))
        assert scalars <= scalars_per_round * n + 30


def logistic(v, X, y, groups):
    eta = X @ v[:3]
    return np.sum((y > 0) * eta) - np.sum(np.logaddexp(0, eta)) - v @ v


def normal_with_groups(v, X, y, groups):
    return -np.sum((y - v[groups] - X[:, 0] * v[0]) ** 2) / (2 * v[3] ** 2) - len(y) * np.log(v[3])


def softmax(v, X, y, groups):
    scores = X @ (v[:3, None] * np.arange(6))
    return np.sum(scores * (groups[:, None] == np.arange(6))) - np.sum(np.log(np.exp(scores).sum(axis=1)))


def one_sum_inside_another(v, X, y, groups):
    weights = np.exp(X @ v[:3])
    return np.sum(np.log1p(weights / np.sum(weights))) + np.sum(np.exp(v[3] * y))


def two_lengths(v, X, y, groups):
    return np.sum(np.exp(v[0] * y)) * v[1] + np.sum(np.tanh(v[2] * y[7:]))


def log_of_a_sum(v, X, y, groups):
    return np.log(np.sum(np.exp(X @ v[:3])))


def neighbours(v, X, y, groups):
    curve = np.tanh(X @ v[:3])
    return np.sum((curve[1:] - curve[:-1]) ** 2)


def guarded_sum(v, X, y, groups):
    total = np.sum(np.exp(X @ v[:3]))
    return total if np.isfinite(total) else -np.inf


@pytest.mark.parametrize("n", [2561, 4099])
@pytest.mark.parametrize(
    ("function", "block_sums"),
    [
        (logistic, 1),
        (normal_with_groups, 1),
        (softmax, 1),
        (one_sum_inside_another, 0),
        (two_lengths, 2),
        (log_of_a_sum, 0),
        (neighbours, 0),
        (guarded_sum, 0),
    ],
)
def test_long_sums_go_by_blocks_where_the_result_is_linear_in_them(function, block_sums, n, simd_path):
    assert_replays(function, START, data(n))
    assert sum(isinstance(one, BlockSum) for one in operations(function, data(n))) == block_sums


def test_the_workspace_of_a_sum_by_blocks_does_not_grow_with_the_data():
    small, large = (recorded(logistic, START, data(n)).target().work_size for n in (5000, 50_000))
    assert large == small
