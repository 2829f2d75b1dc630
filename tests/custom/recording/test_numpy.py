"""The rules for NumPy and `math`, each against the library itself."""

import copy
import math
import operator

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

from fastlap.custom.recording.rules import load_rules
from fastlap.custom.recording.traced import RULES
from support.recording import assert_replays

START = np.array([0.31, 0.83, 0.57, 0.12, 0.94, 0.68, 0.43, 0.22, 0.76, 0.36, 0.63, 0.17])
SPREAD = 0.004  # no two entries of START change places, and none crosses a multiple of 0.05
Y = np.linspace(0.03, 1.04, 12)
GROUPS = np.array([2, 0, 0, 4, 2, 2, 2, 0, 2, 2, 1, 2])
GAPS = np.where(GROUPS == 0, np.nan, Y)

words = str.split
UNARY = words("""
    negative positive conjugate absolute fabs sign square sqrt cbrt reciprocal exp exp2 expm1 log log2 log10 log1p sin
    cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh floor ceil trunc fix rint radians degrees deg2rad
    rad2deg sinc isfinite isinf isnan isposinf isneginf signbit logical_not modf real imag round around
""")
BINARY = words("""
    add subtract multiply divide power float_power maximum minimum fmax fmin logaddexp logaddexp2 arctan2 hypot fmod
    remainder floor_divide divmod copysign heaviside less less_equal greater greater_equal equal not_equal logical_and
    logical_or logical_xor isclose
""")
REDUCTIONS = words("""
    sum prod mean var std max min amax amin any all ptp count_nonzero average nansum nanprod nanmean nanvar nanstd
    nanmax nanmin
    nanmedian median argmax argmin cumsum cumprod nancumsum nancumprod sort argsort
""")
MATH = words("""
    sqrt log log2 log10 log1p sin cos tan asin acos atan atanh asinh tanh cbrt fabs degrees radians modf isnan isinf
    isfinite exp exp2 expm1 sinh cosh floor ceil trunc gamma lgamma erf erfc
""")
MATH_OF_TWO = ["fmod", "atan2", "copysign", "log", "pow", "remainder", "hypot", "isclose"]

# `v` is flat, and `m` is the same as a matrix of 3 by 4.
CASES = [
    *[f"np.{name}(v - 0.5 * (v > 2)), np.{name}(v[:3]), np.{name}(v[0])" for name in UNARY],
    *[f"np.{name}(v, v[::-1]), np.{name}(m, Y[:4]), np.{name}(0.77, v), np.{name}(v[0], v[1])" for name in BINARY],
    *[f"np.{name}(v), np.{name}(m, axis=0), np.{name}(m, -1), np.{name}(v[:3])" for name in REDUCTIONS],
    *[f"np.{name}(v * GAPS)" for name in REDUCTIONS if name.startswith("nan")],
    *[f"math.{name}(v[0])" for name in MATH],
    *[f"math.{name}(v[0], v[1]), math.{name}(0.9, v[1]), math.{name}(v[0], 0.23)" for name in MATH_OF_TWO],
    *[
        f"np.{name}.reduce(m), np.{name}.accumulate(v), np.{name}.accumulate(m, 1), np.{name}.reduceat(v, [0, 7, 3]), "
        f"np.{name}.outer(v[:2], m)"
        for name in ["add", "multiply", "maximum", "minimum", "logaddexp", "hypot"]
    ],
    "np.logical_and.reduce(m > 0.2), np.logical_or.accumulate(v > 0.9), np.subtract.outer(Y, v)",
    "np.arccosh(1 + v), math.acosh(1 + v[0]), np.ldexp(v, 3), math.ldexp(v[0], 2), math.dist(v[:3], Y[:3])",
    "math.fsum(x * x for x in v), math.prod(x for x in v), float(v[0]), int(10 * v[0]), round(10 * v[1])",
    "round(v[2], 1)",
    "np.bitwise_and(v > 0.2, Y < 0.5), np.bitwise_or(v > 0.5, v < 0.2), np.bitwise_xor(v > 0.5, True)",
    "np.invert(v > 0.5)",
    "(v > 0.5) + (v > 0.2), (v > 0.5) * (v > 0.2), (v > 0.5) + 1, (v > 0.5).sum(), (v > 0.5).astype(float) * 2",
    "(-v) % 0.35, (-v) // 0.35, v % -0.35, divmod(v[0], 0.2), 2**v, v**-2, abs(-v), +v",
    "np.where(v > 0.5, v, Y), np.where(Y > 0.5, v, 0), np.where(v > 0.5, 0, v), np.where(v[0] > 0.5, 1, m)",
    "np.where(v > 0.5, np.log(v - 0.5), 0), np.select([v < 0.2, v < 0.5], [v, 2 * v], -v)",
    "np.piecewise(v, [v < 0.5, v > 0.8], [lambda x: x**2, 3, np.log])",
    "np.piecewise(Y, [Y < v[0]], [lambda y: y * v[1], v[2]])",
    "np.clip(v, 0.2, 0.7), np.clip(Y, v[0], None), v.clip(max=0.5), np.nan_to_num(v * GAPS, nan=2), np.round(v, 1)",
    "np.allclose(v, v), np.array_equal(v, Y), v[0] == None, 0.5 in v",
    "np.sum(m, axis=(0, 1), keepdims=True), m.sum(1, where=m > 0.5), np.max(v, initial=2), m.std(0, ddof=1)",
    "v[:0].sum()",
    "np.average(m, 1, Y[:4]), np.average(Y, weights=v), np.mean(v, where=Y > 0.3), np.all(m > 0.2, axis=0)",
    "np.corrcoef(np.exp(v), Y), np.average(m.T, 0, Y[:4]), np.average([v, Y], axis=1)",
    "np.bincount(GROUPS, v), np.bincount(GROUPS, weights=v, minlength=7)",
    "np.reshape(v, (2, 6), order='F'), np.ravel(m, 'F'), np.transpose(m), np.copy(v), np.squeeze(m[None]), m.flatten()",
    "np.repeat(v, 2), np.resize(v, 17), np.swapaxes(m, 0, 1), np.moveaxis(m, 0, 1), np.rollaxis(m, 1), np.roll(v, 3)",
    "np.expand_dims(v, 0), np.flip(m), np.fliplr(m), np.flipud(m), np.rot90(m), np.tril(m), np.triu(m, k=1)",
    "np.tile(v, 2)",
    "*np.split(v, 3), *np.array_split(v, 5), *np.hsplit(m, 2), *np.vsplit(m, 3), *np.dsplit(m[None], 2)",
    "np.matrix_transpose(m), np.lib.stride_tricks.sliding_window_view(v, 3), np.diag(v), np.diagflat(m)",
    "np.diagonal(m)",
    "np.broadcast_to(v[0], 5), np.delete(v, [1, 2]), np.append(Y, v[0]), np.insert(GROUPS * 1.0, 1, values=v[3])",
    "np.ascontiguousarray(m.T), np.asfortranarray(m), np.concatenate([v, Y, [v[0], 1]]), np.stack([v, Y], axis=1)",
    "np.hstack([v[0], v]), np.vstack((v, Y)), np.dstack([m, m]), np.column_stack([v, GROUPS])",
    "np.block([[m, m], [m, m]])",
    "np.atleast_1d(v[0]), np.atleast_2d(v), np.atleast_3d(m), *np.broadcast_arrays(v[0], Y), *np.meshgrid(v[:2], Y)",
    "np.shape(m), np.ndim(v[0]), np.size(m), np.isscalar(v[0]), np.iterable(v[0]), np.iscomplexobj(v), np.isrealobj(v)",
    "np.isreal(v), np.iscomplex(v), np.zeros_like(v, np.result_type(v)), np.ones_like(m, np.common_type(m))",
    "m[np.tril_indices_from(m)], m[np.triu_indices_from(m)], m[np.diag_indices_from(m[:, :3])]",
    "np.array([[v[0], 1], [2, v[1]]]), np.asarray(v, dtype=float), np.asanyarray([v, Y]), np.array(v[0], ndmin=2)",
    "np.float64(v[0]), np.longdouble(v[0]), np.int64(10 * v[0]), np.int32(10 * v), np.bool_(v[0])",
    "(10 * v).astype(int)",
    "np.float32(v[0]) > 0.5, np.fromiter((x * 2 for x in v), float), np.full((2, 3), v[0]), np.full_like(Y, v[1])",
    "np.zeros(int(10 * v[0])), np.ones(int(10 * v[0])), np.eye(int(10 * v[0])), np.arange(v[0], 2, 0.4)",
    "np.pad(v, 2), np.pad(m, 1, constant_values=v[0]), np.pad(v, (1, 3), 'reflect'), np.r_[0, v, v[0]], np.c_[v, Y]",
    "np.apply_along_axis(lambda row: row * v[0], 0, Y.reshape(3, 4)), np.apply_along_axis(np.sum, 1, m)",
    "np.vectorize(lambda x, y: x * y if y > 0.5 else x)(v[0], Y), np.vectorize(math.exp)(v)",
    "np.take(v, [1, -1]), np.take(m, [5], axis=1, mode='wrap'), np.take_along_axis(m, np.argsort(m), 1)",
    "np.choose(GROUPS % 2, [v, Y]), np.choose((v > 0.5).astype(int), [v, Y]), np.sort(m, axis=None), sorted(v)",
    "v[np.argmax(v)], Y[np.argsort(v)], m[:, np.argmin(v[:4])], m[..., np.argsort(v[:4])], Y[int(-10 * v[0])]",
    "m[np.argmax(m, 0), np.arange(4)], m[None, np.argmax(v[:3]), np.argsort(v[:4])], v[: int(10 * v[0])]",
    "np.quantile(v, [0, 0.3, 1]), np.percentile(m, 40, axis=1, keepdims=True), np.quantile(Y, v[0])",
    "np.searchsorted(Y, v), np.searchsorted(np.sort(v), 0.5, side='right'), np.digitize(v, Y), np.digitize(v, Y[::-1])",
    "np.interp(v, Y[2:8], Y[2:8] ** 2), np.interp(Y, Y[2:8], v[:6], left=v[0], right=2), np.interp(Y, np.sort(v), v)",
    "np.interp(v[0], Y, v), np.interp(3 * v, Y, v, period=1.3)",
    "np.diff(v), np.diff(m, 2), np.diff(m, axis=0, prepend=0, append=m), np.ediff1d(m, to_begin=1), np.diff(v > 0.5)",
    "np.linspace(v[0], v[1], 11), np.linspace(0, v[:2], 5, endpoint=False), np.logspace(v[0], 1, 5)",
    "np.geomspace(v[0], 2, 6)",
    "np.polyval(v[:3], Y), np.polyval([1, 2, 3], v[0]), np.vander(v, 3), np.poly1d(v[:3])(Y), np.poly1d([1, 2, 3])(v)",
    "np.polynomial.polynomial.polyval(Y, v[:3]), np.polynomial.chebyshev.chebval(Y, v[:5])",
    "np.polynomial.legendre.legval(v, Y)",
    "np.polynomial.Polynomial(v[:3])(Y), np.polynomial.Chebyshev(Y, domain=[0, 2])(v)",
    "np.trapezoid(v), np.trapezoid(v, Y), np.trapezoid(m, dx=v[0], axis=0), np.trapezoid(Y, v)",
    "np.gradient(v, Y), *np.gradient(m)",
    *[f"np.convolve(v, v[:{k}], '{mode}'), np.correlate(Y[:{k}], v, '{mode}'), np.correlate(v, Y[:{k}], '{mode}'), "
      f"scipy.signal.convolve(Y[:{k}], v, '{mode}')" for k in (3, 6) for mode in ("full", "same", "valid")],
    "scipy.ndimage.gaussian_filter1d(v, 1.5), scipy.ndimage.gaussian_filter1d(Y, v[1], mode='mirror')",
    "scipy.ndimage.gaussian_filter(m, 0.6, mode='nearest'), scipy.ndimage.uniform_filter1d(v, 4, mode='wrap')",
    "scipy.ndimage.convolve1d(m, v[:2], axis=0), scipy.ndimage.correlate1d(Y, v[:6], mode='constant', cval=2)",
    "[v[0]] * int(10 * v[0]), int(10 * v[0]) * (1, v[1]), np.sum(v > 0.5, dtype=int)",
    "scipy.signal.fftconvolve(v, Y), scipy.signal.lfilter([1], [1, -v[0]], Y)",
    "scipy.signal.lfilter(v[:3], 2, m, axis=0)",
    "*scipy.signal.lfilter(v[:2], [2, v[2], 0.1], v, zi=v[4:6])",
    "*scipy.signal.lfilter(v[:4], [1, v[2]], m, zi=m[:, :3])",
    "np.sum(Y[Y < v[0]] * v[1]), np.mean(np.log(v[v > 0.5] - 0.5)), v[v > 0.5].std(ddof=1), np.max(v[v < 0.5])",
    "len(Y[Y < v[0]]), v[v > 0.5].size, np.sum(v[v > 0.5] * Y[v > 0.5]), v[v > 0.5] @ Y[v > 0.5], m[m > 0.5].sum()",
    "(m[v[:3] > 0.5] @ v[:4]).sum(), m[v[:3] > 0.5, 1:].sum(axis=0), v[np.where(v > 0.5)].sum()",
    "np.where(v > 0.5)[0][0]",
    "v[v > 0.5], np.flatnonzero(v > 0.5)[-1], *np.nonzero(m > 0.5), np.extract(v > 0.5, Y).sum()",
    "np.compress(v > 0.5, v)",
    "max(v), min(v[0], 0.2), max(0.5, v[1]), max(v[0], v[1], 0.4), min(x for x in v), sum(v), any(v > 0.9)",
    "all(v > 0.9)",
    "np.cov(m), np.cross(v[:3], Y[:3]), np.broadcast(v, 1).shape, np.trim_zeros(v * (v > 0.35))",
]  # fmt: skip

# These change `b`, which starts as a copy of `m`, or `z`, which starts as zeros.
UPDATES = [
    "b[b < 0.5] = 0",
    "b[b < 0.5] *= v[0]",
    "z[v < 0.5] = np.log(0.5 - v[v < 0.5]); z[~(v < 0.5)] = Y[~(v < 0.5)] * v[0]",
    "b[v[:3] > 0.5, 1:] = Y[:3]; z[np.where(v > 0.5)] = v[0]; z[np.argmax(v)] = 3",
    "row = b[1]; row += v[:4]; b.T[0] **= 2; z.reshape(3, 4)[:, 1] = v[:3]",
    "z[1:] += v[:-1]; z[1:] += z[:-1]; z[GROUPS] -= v",
    "np.exp(v, out=z); np.multiply(b, 2, b); np.add(z, 1, out=z, where=v > 0.5); np.sum(b, axis=0, out=z[:4])",
    "np.divide(v, GROUPS, out=z, where=GROUPS > 0); np.log(Y[:4], out=b[0])",
    "np.add.at(z, GROUPS, v); np.multiply.at(b, ([0, 0, 1], [1, 1, 2]), v[:3]); np.add.at(z, GROUPS, 1)",
    "np.fill_diagonal(b, v[0]); b.flat[1::5] += v[1]; np.copyto(z, v, where=Y > 0.5)",
    "np.putmask(b, b > 0.5, Y); np.put(z, [1, 3], v[:2]); b.sort(); z[5:].fill(v[0])",
    "z = np.empty(12); z[:] = v; b = np.empty_like(m); b[:] = m; c = np.ndarray(2); c[:] = v[:2]; z[:2] += c",
    *[
        f"b = {result}; b.ravel()[::2] += v[0]"  # which writes to b only if that lies in memory by rows
        for result in [
            *["np.exp(m)", "2 * m.T", "m.T + Y[:3]", "np.sort(m, 0)", "m.T.cumsum(0)", "np.diff(m, axis=0)"],
            *["m.T @ m", "m.T @ m[:, :2] + 1", "np.outer(v, v[:5]) @ m.ravel()[:10].reshape(5, 2)", "np.outer(v, Y)"],
            *["np.linalg.inv(m @ m.T)", "np.linalg.cholesky(m @ m.T) * 2", "np.linalg.solve(m @ m.T, m)"],
            "np.where(m > 0.5, m, 0)",
        ]
    ],
    "keep = np.ones(12, bool); keep &= v > 0.5; keep[0] = True; z = v * keep",
    "c = np.asarray(b); c[0] = 0; d = np.array(b); d[1] = 0; e = copy.copy(b); e[2] = 0",
]


def function_of(statements):
    namespace = globals() | {"copy": copy, "math": math, "scipy": scipy}
    exec(f"def function(v):\n m = v.reshape(3, 4); b = m.copy(); z = np.zeros(12)\n {statements}", namespace)
    return namespace["function"]


def flat(parts):
    return np.concatenate([np.ravel(np.asarray(part, dtype=float)) for part in parts])


@pytest.mark.filterwarnings("ignore:numpy.fix is deprecated")
@pytest.mark.parametrize("case", CASES)
def test_a_function_replays(case):
    assert_replays(function_of(f"return flat(({case},))"), START, spread=SPREAD)


@pytest.mark.parametrize("update", UPDATES)
def test_an_update_in_place_replays(update):
    assert_replays(function_of(f"{update}; return flat([b, z])"), START, spread=SPREAD)


def test_every_rule_has_a_case():
    load_rules()
    modules = (
        "ufuncs",
        "shapes",
        "sums",
        "positions",
        "selections",
        "series",
        "python_numbers",
        "filters",
        "smoothing",
    )
    text = " ".join(CASES + UPDATES)
    own = [
        function
        for function, recorded in RULES.items()
        if getattr(recorded, "func", recorded).__module__.removeprefix("fastlap.custom.recording.rules.") in modules
        and type(function) is not tuple
        and function not in (operator.getitem, operator.setitem, getattr(np, "trapz", None))
    ]
    assert len(own) > 200
    assert [function.__name__ for function in own if f"{function.__name__}(" not in text] == ["bool"]  # np.bool_
