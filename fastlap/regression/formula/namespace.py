"""The names that a formula knows, besides its columns."""

import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS

from fastlap.regression.formula import functions, splines, transforms

# Each is called once, at the fit, with a column and its options. New rows go through the transform that it returns.
FITTERS: dict[str, Callable[..., transforms.Transform]] = {
    "C": transforms.fit_categories,
    **dict.fromkeys(("factor", "as.factor", "ordered", "as.ordered"), transforms.fit_factor),
    "relevel": transforms.fit_reference,
    "hashed": transforms.fit_hash,
    "center": transforms.fit_center,
    "scale": transforms.fit_scale,
    "standardize": transforms.fit_standardize,
    "poly": transforms.fit_polynomials,
    "bs": splines.fit_b_splines,
    "ns": splines.fit_natural_b_splines,
    "cr": splines.fit_natural_splines,
    "cs": splines.fit_natural_splines,
    "cc": splines.fit_periodic_splines,
}


def in_own_spelling(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options of one of the `FITTERS`, with those of R's splines as patsy spells them."""
    options = dict(options)
    if name in ("bs", "ns") and "intercept" in options:
        options["include_intercept"] = options.pop("intercept")
    if name in ("bs", "ns") and "Boundary.knots" in options:
        if np.shape(options["Boundary.knots"]) != (2,):
            raise ValueError("Boundary.knots must be two numbers, as in c(0, 10)")
        options["lower_bound"], options["upper_bound"] = sorted(options.pop("Boundary.knots"))
    return options


def check_options(name: str, args: list[Any], options: dict[str, Any]) -> None:
    """Refuse options that one of the `FITTERS` does not take, and list those that it does."""
    signature = inspect.signature(FITTERS[name])
    try:
        signature.bind(None, *args, **options)
    except TypeError as error:
        raise TypeError(f"{error}. The arguments are {name}({', '.join(signature.parameters)})") from None


def _treatment(base: Any = None) -> Any:
    """R's contr.treatment(), but only with a level by name."""
    if isinstance(base, int):
        raise ValueError(
            f"R reads the {base} in contr.treatment() as a count or a position. "
            "Name the reference level with Treatment(level)"
        )
    return TRANSFORMS["Treatment"]() if base is None else TRANSFORMS["Treatment"](base)


CONTRASTS = {name: TRANSFORMS[name] for name in ("Treatment", "Sum", "Helmert", "Diff", "Poly")}
R_CONTRASTS = {name: getattr(TRANSFORMS["contr"], name) for name in ("sum", "helmert", "poly", "diff", "SAS", "custom")}
MODULES = {"np": np, "contr": types.SimpleNamespace(treatment=_treatment, **R_CONTRASTS)}
# The functions of the table that need no np., by NumPy's names or R's.
BARE_FUNCTIONS = (
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "ceiling", "cos", "cosh", "exp", "exp10", "exp2",
    "expm1", "floor", "if_else", "ifelse", "is.na", "lag", "log", "log10", "log1p", "log2", "pmax", "pmin", "sign",
    "sin", "sinh", "sqrt", "tan", "tanh", "trunc",
)  # fmt: skip
BUILTINS = (abs, round, pow, len, min, max, sum, sorted, list, set, dict, range, zip, int, float, str, bool, object)

# Everything but the fitters, which cannot be called as plain functions.
NAMESPACE: dict[str, Any] = {
    "I": lambda x: x,
    "c": lambda *values: list(values),
    **{name: functions.FUNCTIONS[functions.SYNONYMS.get(name, name)].compute for name in BARE_FUNCTIONS},
    **{function.__name__: function for function in BUILTINS},
    **CONTRASTS,
    **MODULES,
}


def is_module_member(module: str, name: str) -> bool:
    """As np.log is, even beside a column that is called np."""
    return module in MODULES and hasattr(MODULES[module], name)
