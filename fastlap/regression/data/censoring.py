"""Checks and describes a regression's censored rows."""

from fastlap._util import checks
from fastlap._util.types import Array
from fastlap.families import Family, Response
from fastlap.families.location_scale import censored_counts

NOT_AN_EVENT_INDICATOR = "censored=1 means that the event was not seen: from an event indicator, pass 1 - event"


def require_censoring_codes(censored: Array) -> None:
    remedy = f"Use 0 for an exact y, 1 if the truth is above y, and -1 if it is below. {NOT_AN_EVENT_INDICATOR}."
    checks.refuse_entries("censored", censored, (censored != 0) & (abs(censored) != 1), "not 0, 1 or -1", remedy)


def require_both_sides(response: Response, family: Family, has_prior: bool) -> None:
    """Rows that are all censored on one side only bound the linear predictor. The user's prior must do the rest."""
    left, exact, right = censored_counts(response)
    if exact or (left and right) or (has_prior and not family.infers_dispersion):
        return
    side, bound, hint = ("right", "below", f" {NOT_AN_EVENT_INDICATOR}.") if right else ("left", "above", "")
    raise ValueError(
        f"Every row is {side}-censored, so the data only bound y from {bound}, and cannot scale a default prior.{hint} "
        f"If the data are right, give a prior and {type(family).__name__}({family.dispersion_name}=...)."
    )


def describe_censoring(response: Response) -> str:
    """The line that a printout has for them. It says what each code means, since an event indicator is the opposite."""
    left, exact, right = (round(count, 1) for count in censored_counts(response))
    kinds = [f"{exact:.10g} exact (events seen)"]
    if right or not left:
        kinds.append(f"{right:.10g} right-censored (no event seen: the truth is above y)")
    if left:
        kinds.append(f"{left:.10g} left-censored (the truth is below y)")
    return f"Censoring: {', '.join(kinds)}"
