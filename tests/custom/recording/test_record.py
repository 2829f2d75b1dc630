"""The paths through a function's branches, and the target that replays them."""

import math
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from fastlap._core.targets.foreign import Callback
from fastlap.custom.recording.record import NotRecordable, Record
from support.recording import assert_replays, recorded

WEIGHTS = np.linspace(0, 1, 3000)


def three_ways(v):
    if not -2 < v[0] < 2:
        return -np.inf
    if v[1] > 0:
        return -v[0] * v[1] ** 2
    return np.sum(np.cumsum(np.tanh(v[0] * WEIGHTS))) * v[1]


def test_each_path_is_recorded_when_it_is_first_met_even_if_it_needs_more_room():
    record = recorded(three_ways, [1, 1])
    target = record.target()
    assert len(record.programs) == 1
    value, gradient = target(np.array([1.0, -1.0]), 1)
    assert record.programs[1].work_size > target.work_size
    assert value == pytest.approx(three_ways([1, -1]), rel=1e-12)
    assert_allclose(gradient, [-np.cumsum(WEIGHTS / np.cosh(WEIGHTS) ** 2).sum(), -value], rtol=1e-11)
    assert target(np.array([3.0, 1.0]), 0)[0] == target(np.array([-3.0, 1.0]), 0)[0] == -np.inf
    assert_array_equal(target(np.array([0.5, 2.0]), 1)[1], [-4, -2])
    assert len(record.programs) == 4


def test_threads_that_meet_new_paths_together_record_each_once_and_give_the_same_bits(rng):
    points = rng.normal(scale=2, size=(20_000, 2))
    record = recorded(three_ways, [1, 1])
    values = record.target(threads=4).values(points)
    assert len(record.programs) == 4
    assert_array_equal(values, recorded(three_ways, [1, -1]).target().values(points))
    assert_allclose(values[:50], [three_ways(point) for point in points[:50]], rtol=1e-12)


def test_no_python_runs_on_a_known_path(rng):
    target, calls = recorded(three_ways, [1, 1]).target(), []
    points = rng.uniform(0.1, 1, (100, 2))
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name) if event == "call" else None)
    try:
        target.values(points)
    finally:
        sys.setprofile(None)
    assert len(calls) < 5


def test_recordings_on_several_threads_keep_apart():
    together, results = threading.Barrier(2), {}

    def work(power):
        def function(v):
            total = v[0] ** power
            for _ in range(3000):
                total = total + v[1] * v[0]
            return total

        together.wait()
        results[power] = recorded(function, [2, 0]).target()(np.array([3.0, 1.0]), 0)[0]

    threads = [threading.Thread(target=work, args=(power,)) for power in (2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {2: 9009, 3: 9027}


def test_too_many_paths_end_the_run(rng):
    def function(v):
        return -sum(x for x in v if x > 0) - v[0]

    with pytest.raises(NotRecordable, match=r"np\.where"):
        recorded(function, np.ones(12)).target(threads=2).values(rng.normal(size=(2000, 12)))


def test_a_point_at_which_the_function_raises_goes_to_python():
    def function(v):
        if v[0] < 0:
            raise ArithmeticError("negative")
        return -v[0]

    met = []

    def python(v):
        met.append(v[0])
        return -np.inf if v[0] < 0 else -v[0]

    target = Record(function, (), np.ones(1), 1, Callback(1, python)).target()
    assert_array_equal(np.isfinite(target.values([[-1.0], [2.0], [-3.0]])), [False, True, False])
    assert set(met) == {1, -1, -3}


def test_an_error_that_the_function_swallows_only_while_it_is_recorded_is_not_taken_for_zero_density():
    def function(v):
        try:
            return -abs(complex(v[0], 1))
        except BaseException:
            return -np.inf

    with pytest.raises(NotRecordable):
        recorded(function, [1.0])


def test_the_last_coordinates_can_be_fixed():
    record = recorded(lambda v: v[0] * v[1] ** 2 + np.exp(v[2]), [1, 1, 1])
    value, gradient = record.target(fixed=[2.0, 0.0])(np.array([5.0]), 1)
    assert (value, gradient.tolist()) == (21, [4])


def test_a_function_that_ignores_its_parameters_is_flat():
    value, gradient = recorded(lambda v: 1.5, [1, 2]).target()(np.zeros(2), 1)
    assert (value, gradient.tolist()) == (1.5, [0, 0])


DATA = np.linspace(0.5, 2, 21)


@pytest.mark.parametrize("exponent", [-9, -3, -2, -1.5, -1, -0.5, 0, 0.3, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 7.5, 8, 11])
def test_each_form_of_a_constant_power(exponent):
    assert_replays(lambda v: (v[0] * DATA) ** exponent + v[1] ** exponent, [0.8, 1.1])


@pytest.mark.parametrize("exponent", [-9, -2, 2, 3, 11])
def test_a_whole_power_of_a_negative_base(exponent):
    assert_replays(lambda v: (v[0] * DATA) ** exponent + v[1] ** exponent, [-0.8, -1.1])


@pytest.mark.parametrize(
    "terms",
    [
        lambda v, x: -x,
        lambda v, x: (x / v[1]) ** 2,
        lambda v, x: (-x * v[1] * 3) ** 2 / 2 - np.log(v[1]),
        lambda v, x: v[1] - x,
        lambda v, x: x * np.exp(x) / v[1],
        lambda v, x: x / DATA + DATA,
        lambda v, x: DATA * v[1],
        lambda v, x: (DATA * v[1]) ** 2,
        lambda v, x: x[::-1] * 2,
        lambda v, x: x[3:] ** 2,
        lambda v, x: np.concatenate([x, DATA, x]),
        lambda v, x: x[:, None] * v + DATA[:, None],
        lambda v, x: 2**x + x**x,
    ],
)
def test_each_simpler_form_of_a_sum(terms):
    assert_replays(lambda v: np.sum(terms(v, np.tanh(v[0] * DATA))), [0.8, 1.1])


def test_a_normal_likelihood_is_a_difference_and_a_dot_product():
    record = recorded(lambda v: np.sum(-0.5 * ((DATA - v[2:]) / v[1]) ** 2 - np.log(v[1])), [0, 1, *DATA])
    on_arrays = [type(one).__name__ for one in record.programs[0].operations if len(DATA) in (one.input_sizes or ())]
    assert on_arrays == ["Elementwise", "Dot"]


def test_large_data_are_not_summed_apart_from_what_cancels_them():
    offset = np.full(1000, 1e12)
    value = recorded(lambda v: np.sum(offset - (offset + v[0] * DATA[0]) * np.ones(1000)), [1.0]).target()(
        np.ones(1), 0
    )
    assert value[0] == pytest.approx(-500, abs=1e-9)


def test_a_branch_that_where_drops_leaves_the_gradient_alone(simd_path):
    x = np.linspace(-1, 1, 21)
    assert_replays(lambda v: np.where(x > 0, np.log(v[0] * x), v[1] * x) + np.sqrt(np.abs(x) * v[1]), [0.8, 1.1])
    assert_replays(lambda v: np.where(v[0] > 0, v[0], np.log(-v[0]) * math.pi), [0.8])


def test_a_value_where_the_record_raises_ends_it_only_near_the_start():
    def logp(v):
        if v[0] > 5:
            raise ValueError
        return -(v[0] ** 2)

    python = Callback(1, lambda v: np.nan if 5 < v[0] < 6 else -(v[0] ** 2))
    record = Record(logp, (), np.zeros(1), 1, python)
    assert not np.isfinite(record.target().values(np.array([[5.5], [100]]))).any()
    assert [value for value, _ in record.disputes] == [-10_000]
    with pytest.raises(NotRecordable, match="raised ValueError"):
        record.target()(np.array([7.0]), 0)


def counted_run(function, points):
    """The values at these points, how often Python was called for them, and the points logged as raising."""
    calls, raised = [], []
    python = Callback(points.shape[1], lambda v: (calls.append(v), function(v))[1])
    start = np.ones(points.shape[1])
    record = Record(function, (), start, len(start), python, on_exception=lambda error, at, order: raised.append(at))
    return record.target().values(points), len(calls), len(set(map(tuple, raised)))


def test_a_path_that_is_sure_to_raise_is_logged_without_python(rng):
    points = rng.normal(size=(200, 3))
    values, calls, raised = counted_run(lambda v: sum(math.log(x) for x in v), points)
    assert_array_equal(np.isfinite(values), (points > 0).all(axis=1))
    assert (calls, raised) == (2, np.sum(~np.isfinite(values)))


def test_a_check_that_the_function_catches_is_not_taken_for_one_that_it_does_not():
    def function(v):
        try:
            first = math.log(v[0])
        except ValueError:
            first = -7
        return first + math.log(v[1])

    with pytest.raises(NotRecordable, match="catches"):
        counted_run(function, np.array([[1.0, -1.0], [-1.0, 1.0]]))


def test_paths_of_zero_density_never_end_a_record():
    def function(v):
        for x in v:
            if x < 0:
                return -np.inf
        return -np.sum(v)

    values, *_ = counted_run(function, np.vstack([1 - 2 * np.eye(300), np.full(300, 2.0)]))
    assert values.tolist() == [-np.inf] * 300 + [-600]


def test_what_cannot_be_recorded_does_no_harm_on_the_way_to_zero_density():
    def function(v):
        return -v[0] if v[0] > 0 else -np.inf * abs(complex(v[0], 1))

    assert counted_run(function, np.array([[-1.0], [2.0]]))[0].tolist() == [-np.inf, -2]


def test_a_quotient_of_whole_numbers_rounds_as_in_python():
    value = recorded(lambda v: np.sum(np.floor((np.floor(v) + 1) / 49)), np.ones(9)).target()(np.full(9, 48.5), 0)[0]
    assert value == 9


def test_paths_end_a_record_before_their_copies_of_the_data_fill_the_memory(monkeypatch, rng):
    monkeypatch.setattr("fastlap.custom.recording.record.MAX_NUMBERS", 0)
    record = recorded(lambda v: np.sum(np.exp(WEIGHTS * sum(x if x > 0 else 2 * x for x in v))), np.ones(5))
    with pytest.raises(NotRecordable, match="paths"):
        record.target().values(rng.normal(size=(200, 5)))
    assert len(record.programs) <= 5


def test_digits_that_python_loses_at_a_poor_start_are_only_disputed():
    record = recorded(lambda v: np.sum(stats.bernoulli.logpmf(np.zeros(20), special.expit(v[0] + WEIGHTS[:20]))), [36])
    assert [value for value, _ in record.disputes] == [pytest.approx(-720, rel=0.02)]
