"""Takes a censored column apart, into its exact observations and the limits of the others."""

import functools
import math

from fastlap._util.censoring import EXACT, LEFT, NOT_AN_EVENT_INDICATOR, RIGHT
from fastlap._util.types import Array, Mask
from fastlap.densities.data.censored import UNCENSORED, Censored, Limits
from fastlap.densities.data.horizons import with_horizon
from fastlap.densities.data.observations import Observations
from fastlap.densities.data.options import Options
from fastlap.densities.data.point_masses import step_without_atoms
from fastlap.densities.data.sides import CodedRows
from fastlap.densities.data.sketch import Sketch

PARAMETRIC_REMEDY = "If the data are right, fit a law of known shape, as with fl.glm(..., family='weibull')."


def require_censorable(options: list[Options]) -> None:
    """Refuse the arguments that cannot go with `censored`."""
    if len(options) > 1:
        raise ValueError(
            f"censored is for one column, and x has {len(options)}. Fit each column alone, or regress the censored one "
            "on the others with fl.glm."
        )
    if options[0].period:
        raise ValueError("censored cannot go with period, as no value on a circle is above another. Leave one out.")
    if options[0].resolution == "discrete":
        raise ValueError(
            "censored cannot go with resolution='discrete'. Give the step that x was rounded to, as resolution=1."
        )


def separated(whole: Observations, options: Options) -> tuple[Observations, Censored, list[float]]:
    """The exact observations, the others, and the total weight of the rows with the codes -1, 0 and 1.

    `whole` was read with `censored`, and is within the bounds.
    """
    rows = whole.source
    assert isinstance(rows, CodedRows)
    codes = rows.present_codes()
    if codes == [EXACT]:
        return whole, UNCENSORED, [0.0, whole.total, 0.0]
    sides = {code: whole.part(rows.only(code)) for code in codes}
    exact = _checked_exact(sides)
    _refuse_limits_on_bounds(rows, sides, options.support)

    sketch = Sketch.of(exact)
    step = _step_of(sketch, options)
    limits, horizons = {LEFT: Limits(), RIGHT: Limits()}, {LEFT: -math.inf, RIGHT: math.inf}
    for code in sides.keys() - {EXACT}:
        own_sketch = Sketch.of(sides[code])
        grouped = Limits.of(sides[code], own_sketch, sketch)
        limits[code], horizons[code] = with_horizon(grouped, own_sketch, sketch, code, step, options.support)
    censored = Censored(limits[LEFT], limits[RIGHT], (horizons[LEFT], horizons[RIGHT]))
    return exact, censored, [sides[code].total if code in sides else 0.0 for code in (LEFT, EXACT, RIGHT)]


def _checked_exact(sides: dict[int, Observations]) -> Observations:
    hint = f" {NOT_AN_EVENT_INDICATOR}." if RIGHT in sides else ""
    if list(sides) in ([LEFT], [RIGHT]):
        side, bound = ("right", "below") if RIGHT in sides else ("left", "above")
        raise ValueError(
            f"Every row is {side}-censored, so the data only bound x from {bound}.{hint} A density needs at least two "
            "distinct exact values."
        )
    exact = sides.get(EXACT)
    if exact is None or exact.low == exact.high:
        found = "no value of x exact" if exact is None else f"only the value {exact.low:.10g} of x exact"
        raise ValueError(
            f"censored leaves {found}, and a density needs at least two distinct ones.{hint} {PARAMETRIC_REMEDY}"
        )
    return exact


def _refuse_limits_on_bounds(rows: CodedRows, sides: dict[int, Observations], bounds: tuple[float, float]) -> None:
    if (LEFT in sides and sides[LEFT].low <= bounds[0]) or (RIGHT in sides and sides[RIGHT].high >= bounds[1]):
        fault = f"censored on one of the bounds {bounds}, which leaves no room for the truth"
        remedy = "Widen the bounds, or mark those rows as exact."
        rows.refuse("x", functools.partial(_are_past_bounds, bounds), fault, remedy)


def _are_past_bounds(bounds: tuple[float, float], x: Array, codes: Array) -> Mask:
    return ((codes == LEFT) & (x <= bounds[0])) | ((codes == RIGHT) & (x >= bounds[1]))


def _step_of(sketch: Sketch, options: Options) -> float:
    if options.resolution != "auto":
        return options.given_step
    return step_without_atoms(sketch) if sketch.ties.max() > 1 else 0.0
