"""Random NumPy programs give the same values and gradients from their records as in Python."""

import math
import re
from random import Random

import numpy as np
from hypothesis import assume, given, note
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from support.examples import examples
from support.recording import recorded

# In a template, A, B and C are arrays, S and T are numbers, and I and J are small integers.
EXPRESSIONS = [
    *["A + B", "A - S", "S * A", "A * B", "A / (2 + B * B)", "-A", "A ** 2", "(1 + A * A) ** S", "2.0 ** np.sin(A)"],
    *["np.tanh(A)", "np.exp(np.cos(A))", "np.log1p(A * A)", "np.sqrt(1 + A * A)", "np.logaddexp(A, B)", "abs(A - 0.1)"],
    *["np.maximum(A, S)", "np.clip(A, -0.7, 0.9)", "np.where(A > 0.13, B, C)", "np.where(data(A) > 0, A, S)"],
    *["A * data(A)", "data(A) - A", "A / (3 + data(A))", "A[..., None] * B", "np.subtract.outer(A, B[:3])"],
    *["A[I:]", "A[::-1]", "A[:-I]", "A[I::J]", "A[..., I]", "A[I]", "A.T", "A[None]", "A.reshape(-1, J)", "A.ravel()"],
    *["A[picks(A, I)]", "A[..., picks(A.T, J)]", "A[data(A) > 0]", "A.copy()", "np.zeros_like(A)", "data(A)"],
    *["np.concatenate([A, B])", "np.stack([A, B], -1)", "np.array([S, T, 0.5])", "np.tile(A, J)", "np.roll(A, I)"],
    *["np.append(A, S)", "np.repeat(A, J, 0)", "np.full(7, S)", "np.pad(A, I)", "np.triu(A)"],
    *["A.sum(0)", "A.sum(-1, keepdims=True)", "A.mean(-1)", "A.max(0)", "np.tanh(A).prod(0)", "A.var(-1)"],
    *["A.cumsum(-1) / 3", "np.cumprod(np.cos(A), 0)", "np.diff(A)", "np.sort(A)", "A @ B / 3", "A.T @ data(A) / 3"],
    *["np.interp(A, np.arange(-4, 5), np.cos(np.arange(9)))", "np.convolve(A, B) / 3"],
]
NUMBERS = [
    *["A.sum() / 3", "(A * B).sum() / 9", "np.sum(S * A - T) / 9", "np.sum(-(A ** 2)) / 9", "A.min()", "A.flat[I]"],
    *["S * T", "S - 0.3", "math.sin(S) / (2 + T * T)", "max(S, T)", "A[A > 0.17].sum() / 3", "np.median(A)"],
    *["math.exp(-S * S)", "sum(x * S for x in A.ravel()) / 9", "S if T > 0.21 else A.mean()"],
]
STATEMENTS = [
    *[
        "A[I] = S",
        "A[I:] = B[I:]",
        "A += B",
        "A[::J] *= S",
        "A[picks(A, I)] = T",
        "A[1:] -= A[:-1]",
        "A[...] = A[::-1]",
    ],
    *["A[A < -0.19] = S", "A[data(A) > 0] += T", "np.add.at(A, picks(A, J), S)", "np.sin(B, out=A)"],
    "for i in range(1, len(A)): A[i] = 0.5 * np.sin(A[i - 1] * S) + A[i]",
    "for x in A.ravel(): S = 0.5 * S + math.tanh(x * T)",
    "for x, y in zip(A.ravel(), data(A).ravel()): S = S + 0.1 * math.log(1 + (y - T * x) ** 2)",
    "for i in range(len(A)): A[i] = np.cos(B[i] + S)",
    "for _ in range(5 * J): A = np.tanh(A * S + B)",
    "if S > 0.23: A = A * T",
    "if A.ravel()[I] < T: A[0] = S",
]
MAX_SIZE, MAX_VALUE = 20_000, 30


def data(like):
    return np.sin(1.0 + 7.3 * np.arange(np.size(like))).reshape(np.shape(like))


def picks(like, seed):
    return (np.arange(6 + 5 * seed) ** 2 + seed) % len(like)


def function_of(lines, result):
    namespace = {"np": np, "math": math, "data": data, "picks": picks}
    exec("def function(v):\n " + "\n ".join([*lines, f"return {result}"]), namespace)
    return namespace["function"]


def is_tame(lines, names, start):
    """Whether NumPy accepts the program, and its values are of the kinds and sizes that the templates expect."""
    try:
        with np.errstate(all="raise"):
            values = function_of(lines, f"[{', '.join(names)}]")(start.copy())
    except (ValueError, IndexError, TypeError, FloatingPointError, RuntimeWarning):
        return False
    return all(
        (np.ndim(value) > 0) == name.startswith("a")
        and 0 < np.size(value) < MAX_SIZE
        and np.abs(value).max() < MAX_VALUE
        for name, value in zip(names, values, strict=True)
    )


def random_program(random, start, length):
    lines = ["a0 = v", f"a1 = v[0] + v[1] * data(np.empty({length}))", "s0, s1 = v[-1], v[2]"]
    arrays, numbers = ["a0", "a1"], ["s0", "s1"]
    for _ in range(random.randint(3, 40)):
        kind = random.choice([EXPRESSIONS, EXPRESSIONS, NUMBERS, STATEMENTS])
        names = {letter: random.choice(arrays[-4:]) for letter in "ABC"} | {one: random.choice(numbers) for one in "ST"}
        names |= {"I": str(random.randint(0, 3)), "J": str(random.randint(1, 3))}
        line = re.sub(r"(?<![.\w])[ABCSTIJ]\b", lambda match, names=names: names[match[0]], random.choice(kind))
        group = arrays if kind is EXPRESSIONS else numbers
        new = [] if kind is STATEMENTS else [f"{group[0][0]}{len(group)}"]
        line = f"{new[0]} = {line}" if new else line
        if is_tame([*lines, line], arrays + numbers + new, start):
            lines.append(line)
            group += new
    kept = [name for name in arrays + numbers if random.random() < 0.3] + arrays[-1:] + numbers[-1:]
    return lines, " + ".join(f"np.sum({name} * (1 + data({name})))" for name in kept)


@examples(60)
@given(st.integers(0, 2**32), st.sampled_from([3, 6, 12, 21]), st.sampled_from([2, 12, 12, 18, 18, 30, 60, 4500]))
def test_a_random_program_replays(seed, size, length):
    rng = np.random.default_rng(seed)
    start = rng.normal(size=size)
    lines, result = random_program(Random(seed), start, length)
    note("\n".join([*lines, result]))
    function = function_of(lines, result)
    python = np.errstate(all="ignore")(lambda v: function(v.copy()))
    points = [start, *(start + 0.2 * rng.normal(size=(2, size)))]
    # A chaotic recurrence magnifies rounding errors until nothing can be compared.
    assume(all(np.isclose(python(point * (1 + 1e-13)), python(point), rtol=1e-9, atol=1e-9) for point in points))
    target = recorded(function, start).target()
    for point in points:
        value, gradient = target(point, 1)
        assert_allclose([value, target(point, 0)[0]], python(point), rtol=1e-8, atol=1e-8)
        direction = rng.normal(size=size)
        near, far = ((python(point + h * direction) - python(point - h * direction)) / (2 * h) for h in (1e-6, 1e-5))
        tolerance = 1e-5 * (1 + abs(near)) + 1e-8 * abs(value)
        if abs(near - far) < tolerance:  # or else a kink or a jump lies within the step
            assert abs(gradient @ direction - near) < 10 * tolerance
