import os
import platform
import subprocess
import sys
from pathlib import Path

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlap as fl
from fastlap._core.density.binning import add_moments
from fastlap._core.simd import simd
from fastlap._core.util.order import quantiles
from fastlap._util.types import Curve, SimpleMap

TINY, HUGE = np.finfo(float).smallest_subnormal, np.finfo(float).max


def arguments(name, rng):
    near_zero = rng.choice([-1, 1], 1000) * 10 ** rng.uniform(-25, 0, 1000)
    if name == "exp":
        seams = np.log(2) * (np.arange(-40, 40) + 0.5)
        return np.concatenate(
            [rng.uniform(-745, 709.7, 2000), rng.uniform(-746, -707, 300), near_zero, seams, [709.78]]
        )
    everywhere = np.append(10 ** rng.uniform(-323, 308, 2000), [TINY, HUGE, np.sqrt(2), np.sqrt(0.5)])
    if name == "log":
        return np.concatenate([everywhere, 1 + near_zero, rng.uniform(0.5, 2, 2000)])
    return np.concatenate([everywhere, near_zero, rng.uniform(-1, 2, 2000), -1 + 10 ** rng.uniform(-15, 0, 300)])


@pytest.mark.parametrize("name", ["exp", "log", "log1p"])
def test_within_two_ulp_of_mpmath(simd_path, name, rng):
    x = arguments(name, rng)
    with mpmath.workprec(120):
        exact = [getattr(mpmath, name)(mpmath.mpf(value)) for value in x]
        errors = [
            abs(mpmath.mpf(got) - true) / np.spacing(abs(float(true)))
            for got, true in zip(getattr(simd, name)(x), exact, strict=True)
        ]
    assert max(errors) <= 2


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        (
            "exp",
            [-np.inf, np.inf, np.nan, 0, -0.0, 709.79, HUGE, -746, -HUGE],
            [0, np.inf, np.nan, 1, 1, np.inf, np.inf, 0, 0],
        ),
        (
            "log",
            [-np.inf, np.inf, np.nan, 0, -0.0, 1, -1, -TINY],
            [np.nan, np.inf, np.nan, -np.inf, -np.inf, 0, np.nan, np.nan],
        ),
        ("log1p", [-np.inf, np.inf, np.nan, 0, -1, -2, TINY], [np.nan, np.inf, np.nan, 0, -np.inf, np.nan, TINY]),
    ],
)
def test_special_values_in_every_lane(simd_path, name, x, expected):
    for shift in range(9):
        assert_array_equal(getattr(simd, name)(np.append(np.ones(shift), x))[shift:], expected)


def test_log1p_keeps_the_sign_of_zero(simd_path):
    assert_array_equal(np.signbit(simd.log1p(np.array([0.0, -0.0]))), [False, True])


@pytest.mark.parametrize("name", ["exp", "log", "log1p"])
def test_loop_tails_give_the_same_bits_as_whole_vectors(simd_path, name, rng):
    function, x = getattr(simd, name), rng.uniform(0.1, 5, 64)
    for start in range(8):
        for length in range(26):
            assert_array_equal(function(x[start : start + length]), function(x)[start : start + length])


@pytest.mark.skipif(not (sys.platform == "linux" and platform.machine() == "x86_64"), reason="reads x86 CPU flags")
def test_every_path_of_this_cpu_is_offered():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {"baseline": set(), "avx2": {"avx2", "fma"}, "avx512": {"avx2", "fma", "avx512f", "avx512dq"}}
    assert simd.available_paths() == [path for path, needed in needs.items() if needed <= flags]


def path_in_new_process(setting):
    code = "import fastlap as fl; assert 5e-324 * float('2') > 0; print(fl.kernels.simd_path())"
    environment = {**os.environ, "FASTLAP_SIMD": setting}
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)


def test_fastest_path_is_the_default_and_the_environment_overrides_it():
    assert path_in_new_process("").stdout.strip() == simd.available_paths()[-1]
    assert path_in_new_process("baseline").stdout.strip() == "baseline"
    assert "'sse9' is not available" in path_in_new_process("sse9").stderr


def test_asinh_and_the_log_of_its_slope(simd_path, rng):
    x = np.append(rng.choice([-1, 1], 3000) * 10 ** rng.uniform(-20, 20, 3000), [0, 1e300, -HUGE])
    log_hypot = np.log(np.hypot(1, x))
    assert_allclose(simd.asinh(x), np.arcsinh(x), rtol=5e-16, atol=5e-16)
    assert_allclose(simd.log_hypot(x), log_hypot, rtol=5e-16, atol=5e-16)
    for part in (np.argsort(np.abs(x))[:2001], slice(None)):  # products that do not overflow, and some that do
        assert simd.sum_log_hypot(x[part], 0, 1) == pytest.approx(log_hypot[part].sum(), rel=1e-13)
    assert simd.sum_log_hypot(x[:999], 3, 0.1) == pytest.approx(np.log(np.hypot(1, (x[:999] - 3) / 10)).sum())
    assert_array_equal(simd.asinh(np.array([np.inf, -np.inf, np.nan])), [np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("curve", Curve)
@pytest.mark.parametrize(("length", "count", "weighted"), [(1, 4, False), (301, 4, False), (301, 8, True)])
def test_moments_of_bins(simd_path, curve, length, count, weighted, rng):
    u, weights = rng.random(length), rng.random(length) if weighted else None
    octaves = np.arange(-2, 7)
    inverses = {
        Curve.STRAIGHT: np.positive,
        Curve.ASINH: np.sinh,
        Curve.OCTAVES: lambda t: np.interp(t, octaves, np.sign(octaves) * (2.0 ** np.abs(octaves) - 1)),
    }
    x = 5 + 3 * inverses[curve](8 * u - 2)
    moments, expected = np.zeros((2, 7, count))
    add_moments(x, weights, SimpleMap(5, 1 / 3, 1 / 8, 1 / 4, curve), moments)
    powers = np.vander(2 * (7 * u % 1) - 1, count, increasing=True)
    np.add.at(expected, (7 * u).astype(int), powers * weights[:, None] if weighted else powers)
    assert_allclose(moments, expected, atol=1e-11)


@pytest.mark.parametrize("length", [1, 7, 16, 35])
def test_a_fault_is_found_at_any_position(simd_path, length, rng):
    x = rng.integers(1, 2**62, length).astype(float)
    assert simd.are_counts(x)
    assert simd.extremes(x) == (x.min(), x.max())
    for position in range(length):
        for fault in (-1, 2**51 + 0.5, np.inf, np.nan):
            faulty = np.where(np.arange(length) == position, fault, x)
            assert not simd.are_counts(faulty)
            assert_array_equal(simd.extremes(faulty), [faulty.min(), faulty.max()])


def test_weighted_quantiles(simd_path, rng):
    rows = np.array([rng.standard_cauchy(999), rng.integers(0, 5, 999), np.full(999, 3), rng.random(999) * 1e-320])
    weights, levels = rng.exponential(size=999) ** 3 * (rng.random(999) < 0.9), [0.003, 0.025, 0.5, 0.9]
    expected = [np.quantile(row, levels, weights=weights, method="inverted_cdf") for row in rows]
    assert_array_equal(quantiles(rows, levels, weights).T, expected)
    assert_allclose(quantiles(rows[:3], [0, *levels, 1]), np.quantile(rows[:3], [0, *levels, 1], axis=1), rtol=1e-12)


def test_mirrored_log_partitions(simd_path, rng):
    basis = fl.bases.BSpline(21, (0, 1))
    partition, centre = basis.partition(basis.rule()), 30 * rng.normal(size=21)
    offsets = rng.normal(size=(21, 37)) * np.geomspace(1e-3, 1e3, 37)
    found, near = partition.mirrored(centre, offsets, 1), np.abs(offsets).max(axis=0).repeat(2) < 300
    expected = [partition(np.ascontiguousarray(point), 0)[0] for point in simd.mirrored(centre, offsets).T]
    assert_array_equal(np.isnan(found), ~near)
    assert_allclose(found[near], np.array(expected)[near], rtol=1e-14, atol=1e-13)
