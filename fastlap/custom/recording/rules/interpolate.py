"""The curves of scipy.interpolate, at variable points or through variable values.

A curve is linear in its values. So where those vary, SciPy fits it to each unit vector, and the record only combines
the results. At variable points it is a polynomial on each piece between two knots.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import interpolate

from fastlap._util.types import Array
from fastlap.custom.recording.rules.positions import read
from fastlap.custom.recording.tape import Unsupported
from fastlap.custom.recording.traced import (
    array_or_number,
    as_array,
    call,
    constant,
    method_rule,
    raise_if,
    rule,
    varies,
)


def _pieces(curve: Any) -> tuple[Array, Array]:
    """The knots, and the coefficients of the powers of x - knot, by power from the highest and then by piece."""
    if isinstance(curve, interpolate.PPoly):
        if curve.x[0] > curve.x[-1]:
            raise Unsupported("it evaluates a curve whose knots decrease. Reverse them.")
        return curve.x, curve.c
    knots = np.unique(curve.t[curve.k : len(curve.t) - curve.k])
    terms = [np.moveaxis(curve(knots[:-1], n), curve.axis, 0) / math.factorial(n) for n in range(curve.k + 1)]
    return knots, np.array(terms[::-1])


def _polynomials_at(x: Any, knots: Array, coefficients: Any, nu: int = 0, extrapolate: Any = True) -> Any:
    """The derivative of order `nu`. The axes of x come first, and then any further ones of the coefficients."""
    x = array_or_number(x)
    if extrapolate == "periodic":
        x = knots[0] + (x - knots[0]) % (knots[-1] - knots[0])
    piece = call(np.searchsorted, knots[1:-1], x, "right")
    offset = _spread(x - _rows(knots, piece), coefficients.ndim - 2)
    degree = len(coefficients) - 1
    value = 0 * offset * np.zeros(coefficients.shape[2:]) if nu > degree else None
    for power in range(degree, nu - 1, -1):
        term = _rows(math.perm(power, nu) * coefficients[degree - power], piece)
        value = term if value is None else value * offset + term
    if extrapolate:
        return value
    return call(np.where, _spread((x >= knots[0]) & (x <= knots[-1]), coefficients.ndim - 2), value, np.nan)


def _rows(table: Any, positions: Any) -> Any:
    """table[positions], for positions that are known to lie inside it."""
    if table.ndim == 1:
        return read(table, positions)
    places = np.arange(math.prod(table.shape[1:])).reshape(table.shape[1:])
    return read(table, _spread(positions, places.ndim) * places.size + places)


def _spread(array: Any, count: int) -> Any:
    """With this many further axes of length one."""
    return as_array(array).reshape(*array.shape, *[1] * count) if count else array


def _placed(values: Any, x: Any, axis: int) -> Any:
    """Move the axes of x from the front to where the curve's own axis was."""
    count = as_array(x).ndim
    return call(np.moveaxis, values, list(range(count)), list(range(axis, axis + count))) if axis and count else values


def _spline_at(curve: Any, pieces: tuple[Array, Any], x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    if nu < 0:
        raise Unsupported("it asks a curve for a negative order of derivative. Use its antiderivative().")
    return _polynomials_at(x, *pieces, nu, curve.extrapolate if extrapolate is None else extrapolate)


@method_rule(interpolate.PPoly, "__call__")
@method_rule(interpolate.BSpline, "__call__")
def spline_at(curve: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    return _placed(_spline_at(curve, _pieces(curve), x, nu, extrapolate), x, curve.axis)


@method_rule(interpolate.UnivariateSpline, "__call__")
def smoothing_spline_at(curve: Any, x: Any, nu: int = 0, ext: Any = None) -> Any:
    knots, coefficients = curve.get_knots(), curve.get_coeffs()
    degree = len(coefficients) - len(knots) + 1
    return splev(x, (np.pad(knots, degree, "edge"), coefficients, degree), nu, curve.ext if ext is None else ext)


@rule(interpolate.splev)
def splev(x: Any, tck: Any, der: int = 0, ext: Any = 0) -> Any:
    if isinstance(tck, interpolate.BSpline):
        return spline_at(tck, x, der, True)
    knots, coefficients, degree = tck
    spline = b_spline(knots, coefficients, degree)
    x, (low, high) = array_or_number(x), spline.unit_curves.t[[degree, -1 - degree]]
    if ext in (2, "raise"):
        raise_if(np.any((x < low) | (x > high)), ValueError("Found x value not in the domain"))
    values = spline(np.clip(x, low, high) if ext in (3, "const") else x, der)
    return np.where((x < low) | (x > high), 0, values) if ext in (1, "zeros") else values


def _interp1d_at(curve: Any, values: Any, filling: Any, x: Any) -> Any:
    """`values` have the curve's axis first. SciPy has no public name for a curve's kind or degree."""
    knots, kind, x = np.asarray(curve.x, float), curve._kind, array_or_number(x)
    if kind == "spline" and curve._spline.k > 0:
        result = _polynomials_at(x, *_Spline(_interpolating(knots, k=curve._spline.k), values, 0).pieces)
    elif kind == "linear":
        slopes = (values[1:] - values[:-1]) / _spread(np.diff(knots), values.ndim - 1)
        result = _polynomials_at(x, knots, call(np.stack, [slopes, values[:-1]]))
    else:
        edges = {"previous": knots[1:], "spline": knots[1:], "next": knots[:-1]}.get(kind, (knots[1:] + knots[:-1]) / 2)
        result = _rows(values, call(np.searchsorted, edges, x, "left" if kind in ("next", "nearest") else "right"))
    below, above = x < knots[0], x > knots[-1]
    if isinstance(filling, str):  # "extrapolate", though nothing comes before the first knot or after the last
        fills = [np.nan if kind == "previous" else None, np.nan if kind == "next" else None]
    elif curve.bounds_error:
        raise_if(np.any(below | above), ValueError("A value in x_new is outside the interpolation range."))
        return result
    else:
        fills = list(filling) if isinstance(filling, tuple) and len(filling) == 2 else [filling, filling]
    for outside, value in zip((below, above), fills, strict=True):
        result = result if value is None else call(np.where, _spread(outside, values.ndim - 1), value, result)
    return result


@method_rule(interpolate.interp1d, "__call__")
def interp1d_at(curve: Any, x: Any) -> Any:
    values = as_array(np.moveaxis(curve.y, curve.axis, 0))
    return _placed(_interp1d_at(curve, values, curve.fill_value, x), x, curve.axis)


@rule(interpolate.interp1d)
def interp1d(
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: int = -1,
    copy: bool = True,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: bool = False,
) -> Any:
    """SciPy's curve through zeros checks the arguments. The values beyond the ends may be variables too."""
    knots = np.asarray(_require_constant(x))
    order = np.arange(len(knots)) if assume_sorted else np.argsort(knots, kind="stable")
    values = call(np.moveaxis, as_array(y), axis, 0)[order]
    filling = fill_value if isinstance(fill_value, str) else np.nan
    curve = interpolate.interp1d(knots[order], np.zeros(values.shape), kind, 0, copy, bounds_error, filling, True)
    return lambda x: _placed(_interp1d_at(curve, values, fill_value, x), x, axis % values.ndim)


def _require_constant(value: Any) -> Any:
    if varies(value):
        raise Unsupported("a curve's knots or end conditions depend on parameters. Fix them, or use np.interp.")
    return constant(value)


class _Spline:
    """A spline through variable `values`. `fit(y)` is SciPy's, for values y that run along their first axis."""

    def __init__(self, fit: Callable[[Array], Any], values: Any, axis: int) -> None:
        self._values = call(np.moveaxis, as_array(values), axis, 0).copy()
        self._fit, self._axis, count = fit, axis % self._values.ndim, len(self._values)
        self.unit_curves = fit(np.eye(count))

    def _combined(self, for_units: Array) -> Any:
        is_outside = np.isnan(for_units)  # and a product with that would spoil the gradient
        combined = call(np.tensordot, np.where(is_outside, 0, for_units), self._values, 1)
        return combined + _spread(0 * for_units[..., 0], self._values.ndim - 1) if is_outside.any() else combined

    @functools.cached_property
    def pieces(self) -> tuple[Array, Any]:
        knots, coefficients = _pieces(self.unit_curves)
        return knots, self._combined(coefficients)

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
        if varies(x):
            return _placed(_spline_at(self.unit_curves, self.pieces, x, nu, extrapolate), x, self._axis)
        return _placed(self._combined(self.unit_curves(constant(x), nu, extrapolate)), x, self._axis)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        return self._combined(self.unit_curves.integrate(*_require_constant([a, b]), extrapolate))

    def derivative(self, nu: int = 1) -> "_Spline":
        return self._changed(lambda y: self._fit(y).derivative(nu))

    def antiderivative(self, nu: int = 1) -> "_Spline":
        return self._changed(lambda y: self._fit(y).antiderivative(nu))

    def _changed(self, fit: Callable[[Array], Any]) -> "_Spline":
        return _Spline(fit, call(np.moveaxis, self._values, 0, self._axis), self._axis)


def _interpolating(x: Any, **options: Any) -> Callable[[Array], Any]:
    return functools.partial(interpolate.make_interp_spline, x, **options)


def _named_conditions(bc_type: Any) -> Any:
    """End conditions by name hold for every unit vector alike."""
    is_named = bc_type is None or all(isinstance(end, str) for end in bc_type)
    if not is_named or bc_type == "periodic":
        raise Unsupported("a spline through parameters needs 'natural', 'clamped' or 'not-a-knot' end conditions.")
    return bc_type


@rule(interpolate.CubicSpline)
def cubic_spline(x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None) -> _Spline:
    options = {"bc_type": _named_conditions(bc_type), "extrapolate": extrapolate}
    return _Spline(functools.partial(interpolate.CubicSpline, _require_constant(x), **options), y, axis)


@rule(interpolate.make_interp_spline)
def make_interp_spline(
    x: Any, y: Any, k: int = 3, t: Any = None, bc_type: Any = None, axis: int = 0, check_finite: bool = True
) -> _Spline:
    knots, t = _require_constant([x, t])
    return _Spline(_interpolating(knots, k=k, t=t, bc_type=_named_conditions(bc_type)), y, axis)


@rule(interpolate.BSpline)
def b_spline(t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> _Spline:
    return _Spline(functools.partial(interpolate.BSpline, _require_constant(t), k=k, extrapolate=extrapolate), c, axis)
