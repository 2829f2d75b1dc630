"""NumPy's and `math`'s functions keep their meaning at zeros, infinities, NaN, and huge and tiny numbers."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastlap._core.targets.foreign import Callback
from fastlap.custom.recording.record import Record
from fastlap.custom.recording.rules import load_rules
from fastlap.custom.recording.traced import RULES
from support.entries import grid, quietly, replayed
from support.recording import recorded

load_rules()
SIZES = [0, 1e-310, 1e-300, 1e-17, 0.3, 0.5, 1, 2, 2.5, 3, 40, 709.5, 710.3, 1e17, 1e300, math.inf]
EDGES = np.array([*SIZES, *np.negative(SIZES), math.nan])
UFUNCS = [
    ufunc
    for ufunc in RULES
    if isinstance(ufunc, np.ufunc)
    and getattr(np, ufunc.__name__, None) is ufunc
    and any(types.startswith("d" * ufunc.nin + "-") for types in ufunc.types)
    and ufunc.signature is None
]


def assert_same(found, expected, points):
    wrong = ~np.isclose(found, expected, rtol=1e-12, atol=1e-305, equal_nan=True)
    table = np.column_stack([points, np.transpose(found), np.transpose(expected)])
    assert not table[np.atleast_2d(wrong).any(axis=0)].tolist()


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_a_ufunc_on_arrays(ufunc, simd_path):
    arguments = grid(*[EDGES] * ufunc.nin)
    assert_same(
        replayed(ufunc, arguments, range(ufunc.nin))[0],
        np.array(quietly(ufunc, *arguments), float),
        np.transpose(arguments),
    )


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_a_ufunc_on_single_numbers(ufunc):
    arguments = grid(*[EDGES] * ufunc.nin)
    program, points = replayed(ufunc, [0.5] * ufunc.nin, range(ufunc.nin))[1], np.column_stack(arguments)
    found = np.squeeze(np.transpose([program(point) for point in points]))
    assert_same(found, np.array(quietly(ufunc, *arguments), float), points)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "power", "logaddexp", "maximum"])
def test_the_short_cuts_for_a_constant_argument(name):
    ufunc = getattr(np, name)
    for constant in [0, 1, -1, 2, -2, 3, 0.5, -0.5, 1.5, 0.3, math.inf, -math.inf, math.nan]:
        # Half a power is made of a root, as NumPy's own x**0.5 is, which differs from `pow` at -0 and -inf.
        is_root = name == "power" and constant % 1 == 0.5
        values = EDGES[~(np.signbit(EDGES) & np.isin(EDGES, [0, -math.inf]))] if is_root else EDGES
        points = np.column_stack([values, np.full_like(values, constant)])
        assert_same(replayed(ufunc, [values, constant], [0])[0], quietly(ufunc, values, constant), points)
        assert_same(replayed(ufunc, [constant, values], [1])[0], quietly(ufunc, constant, values), points)


@pytest.mark.parametrize(
    "function",
    [np.sort, np.argmax, np.argmin, np.max, np.median, np.nanmax, np.nan_to_num],
)
def test_nan_has_numpys_place_in_an_order(function):
    for values in (EDGES, EDGES[:-1], np.roll(EDGES, 5)):
        assert_allclose(replayed(function, [values], [0])[0], quietly(function, values))
        assert_allclose(replayed(np.searchsorted, [SIZES, values], [1])[0], np.searchsorted(SIZES, values))


def outcome(function, point):
    try:
        return float(function(point))
    except (ValueError, OverflowError):
        return math.nan


NOT_OF_FLOATS = (math.dist, math.fsum, math.prod, math.modf, math.ldexp)
MATH = [one for one in RULES if getattr(one, "__module__", None) == "math" and one not in NOT_OF_FLOATS]


@pytest.mark.parametrize("function", MATH, ids=lambda function: function.__name__)
def test_math_raises_where_python_does(function):
    """The arctangent is finite even of an infinity, so only an exception makes the result NaN."""
    size = 1 if _takes_one(function) else 2

    def logp(v):
        return np.nan_to_num(np.arctan(1.0 * function(*v)), nan=7)

    python = Callback(size, np.errstate(all="ignore")(logp), on_exception=lambda *_: None)
    target = Record(logp, (), np.full(size, 1.0 if function is math.acosh else 0.5), size, python).target()
    points = np.column_stack(grid(*[EDGES] * size))
    assert_same(target.values(points), [quietly(outcome, logp, point) for point in points], points)


def _takes_one(function):
    try:
        function(math.nan)
    except TypeError:
        return False
    except ValueError:
        pass
    return True


@pytest.mark.parametrize("fallback", [-math.inf, -1e10])
def test_a_function_may_catch_the_exception(fallback):
    def logp(v):
        try:
            return math.log(v[0]) + math.exp(v[1])
        except (ValueError, OverflowError):
            return fallback

    points = np.array([[-1, 0], [2, 1], [1, 800], [-1, 800], [3, 0]], dtype=float)
    assert_allclose(recorded(logp, [1, 1]).target().values(points), [logp(point) for point in points])


def test_the_first_of_many_calls_to_raise_makes_no_path_of_its_own():
    data = np.linspace(0, 1, 400)

    def logp(v):
        return sum(math.log(y - v[0]) for y in data[::-1])

    record = Record(logp, (), np.array([-1.0]), 1, Callback(1, logp, on_exception=lambda *_: None))
    assert np.isnan(record.target().values(data[::20, None])).all()
    assert len(record.programs) == 2


@pytest.mark.parametrize("extreme", [max, min])
def test_pythons_extremes_keep_a_nan_only_if_it_comes_first(extreme):
    def logp(v):
        found = [extreme(v), extreme(v[0], v[1]), extreme(0.5, v[0]), extreme(v[0], 0.5)]
        return np.nan_to_num(found, nan=7) @ [1, 10, 100, 1000]

    record = recorded(logp, [0, 0, 0])
    points = np.column_stack(grid(*[[0, 1, math.nan]] * 3))
    assert_allclose(record.target().values(points), [logp(point) for point in points])
    assert len(record.programs) == 1


@pytest.mark.parametrize(
    "logp",
    [
        lambda v: np.sort(v) @ np.arange(9) + np.median(v) + sorted(v)[2] + v[np.argmin(v)],
        lambda v: np.interp(v, SIZES[:9], np.arange(9)).sum() + np.array(SIZES)[int(abs(v[0]))],
        lambda v: np.log(v[v > 0]).sum() + len(v[v > 1]) + (v[v < v[0]] * v[::-1][v < v[0]]).sum(),
        lambda v: max(v) - min(v[0], 0) + round(v[1]) + float(v[2] > 0) + any(v > 1),
    ],
)
def test_orders_and_masks_need_no_branch(logp, rng):
    points = rng.normal(size=(50, 9))
    record = recorded(logp, points[0])
    assert_allclose(record.target().values(points), [logp(point) for point in points])
    assert len(record.programs) == 1
