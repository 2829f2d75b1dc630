"""The functions that a formula may call by name, with checks that formulaic's own lack."""

import inspect
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS

from fastlap._util.checks import MAX_DIM
from fastlap._util.types import Array


@dataclass
class Basis:
    """Several numeric columns, with a label for each."""

    matrix: Array
    labels: list[Any]


@dataclass
class Categorical:
    """Values that are to be coded as levels."""

    values: Any
    contrasts: Any
    levels: list[Any] | None
    spans_intercept: bool


def categorical(x: Any, _: Any, contrasts: Any = None, levels: Any = None, spans_intercept: bool = True) -> Categorical:
    return Categorical(x, contrasts, None if levels is None else list(levels), spans_intercept)


def hashed(x: Any, _: Any, levels: int, contrasts: Any = None) -> Categorical:
    codes = np.asarray(TRANSFORMS["hashed"](x, _size("levels", levels)))
    return Categorical(codes, contrasts, None, spans_intercept=True)


def center(x: Array, state: dict[str, Any]) -> Array:
    return scale(x, state, scale=False)


def scale(x: Array, state: dict[str, Any], center: Any = True, scale: Any = True, ddof: float = 1) -> Array:
    if np.size(center) > x[:1].size > 0 or np.size(scale) > x[:1].size > 0:
        raise ValueError("its centre and its scale must each be one number")
    if not state and scale is True and center is True and np.any(np.ptp(x, axis=0) == 0):
        raise ValueError("its argument is constant, so it has no spread to divide by")
    return TRANSFORMS["scale"](x, center, scale, ddof, _state=state)


def standardize(x: Array, state: dict[str, Any], center: Any = True, rescale: Any = True, ddof: float = 0) -> Array:
    return scale(x, state, center, rescale, ddof)


def poly(x: Array, state: dict[str, Any], degree: int = 1, raw: bool = False) -> Basis:
    degree = _size("degree", degree)
    if not (state or raw) and degree >= (distinct := len(np.unique(x))):
        raise ValueError(f"the degree must be less than the number of distinct values, which is {distinct}")
    matrix = np.asarray(TRANSFORMS["poly"](x, degree, raw, _state=state))
    return Basis(matrix, list(range(degree) if raw else range(1, degree + 1)))


def b_spline(
    x: Array,
    state: dict[str, Any],
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "raise",
) -> Basis:
    low = state.get("lower_bound", x.min(initial=np.inf) if lower_bound is None else lower_bound)
    high = state.get("upper_bound", x.max(initial=-np.inf) if upper_bound is None else upper_bound)
    if extrapolation == "raise" and (outside := x[(x < low) | (x > high)]).size:
        raise ValueError(
            f"{outside[0]:g} lies outside the spline's range, {low:g} to {high:g}. Give bs() wider lower_bound= and "
            "upper_bound=, or extrapolation='extend', or use cr(), which continues linearly"
        )
    df, knots = None if df is None else _size("df", df), None if knots is None else np.sort(np.ravel(knots)).tolist()
    columns = TRANSFORMS["bs"](x, df, knots, degree, include_intercept, low, high, extrapolation, _state=state)
    inner = state["knots"][degree + 1 : -degree - 1]
    if not all(low < knot < high for knot in inner):  # some columns would vanish, and the rows at that end with them
        raise ValueError(
            f"its knots, {', '.join(f'{knot:g}' for knot in inner)}, must lie strictly between {low:g} and {high:g}. "
            "Give such knots=, or use cr(), which spreads them over the distinct values"
        )
    return _basis(columns)


def _cubic_spline(name: str) -> Callable[..., Basis]:
    def spline(
        x: Array,
        state: dict[str, Any],
        df: int | None = None,
        knots: Any = None,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        constraints: Any = None,
        extrapolation: str = "extend",
    ) -> Basis:
        if name == "cr" and df == (2 if constraints is None else 1):
            raise ValueError("with no inner knot it is a straight line. Write the column itself, or raise df")
        options = None if df is None else _size("df", df), knots, lower_bound, upper_bound, constraints
        return _basis(TRANSFORMS[name](x, *options, extrapolation=extrapolation, _state=state))

    return spline


def _basis(columns: dict[int, Array]) -> Basis:
    return Basis(np.column_stack(list(columns.values())), list(columns))


def _size(name: str, value: Any) -> int:
    if np.ndim(value) or value not in range(1, MAX_DIM + 1):
        raise ValueError(f"{name} must be a whole number from 1 to {MAX_DIM}")
    return int(value)


def log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def treatment(base: Any = None) -> Any:
    if isinstance(base, int):
        raise ValueError(
            f"R reads the {base} in contr.treatment() as a count or a position. "
            "Name the reference level with Treatment(level)"
        )
    return TRANSFORMS["Treatment"]() if base is None else TRANSFORMS["Treatment"](base)


def check_options(name: str, args: list[Any], options: dict[str, Any]) -> None:
    signature = inspect.signature(REMEMBERING[name])
    try:
        signature.bind(None, None, *args, **options)
    except TypeError as error:
        accepted = ", ".join(["x", *list(signature.parameters)[2:]])
        raise TypeError(f"{error}. The arguments are {name}({accepted})") from None


# Called as f(x, state, *options). The fit fills the state and fixes the options, and new rows reuse both.
REMEMBERING: dict[str, Callable[..., Any]] = {
    "C": categorical,
    "hashed": hashed,
    "center": center,
    "scale": scale,
    "standardize": standardize,
    "poly": poly,
    "bs": b_spline,
    "cr": _cubic_spline("cr"),
    "cs": _cubic_spline("cr"),
    "cc": _cubic_spline("cc"),
}
CONTRASTS = {name: TRANSFORMS[name] for name in ("Treatment", "Sum", "Helmert", "Diff", "Poly")}
R_CONTRASTS = {name: getattr(TRANSFORMS["contr"], name) for name in ("sum", "helmert", "poly", "diff", "SAS", "custom")}
UFUNCS = ("exp", "exp2", "expm1", "log2", "log10", "log1p", "sqrt", "sin", "cos", "tan", "floor", "sign")
BUILTINS = (abs, round, pow, len, min, max, sum, sorted, list, set, dict, range, zip, int, float, str, bool, object)
NAMESPACE: dict[str, Any] = {
    "np": np,
    "I": lambda x: x,
    "c": lambda *values: list(values),
    "log": log,
    "exp10": lambda x: 10.0**x,
    "lag": TRANSFORMS["lag"],
    "contr": types.SimpleNamespace(treatment=treatment, **R_CONTRASTS),
    **{name: getattr(np, name) for name in UFUNCS},
    **{function.__name__: function for function in BUILTINS},
    **CONTRASTS,
    **REMEMBERING,
}
