"""Checks and describes a regression's censored rows."""

from fastlap._util import checks
from fastlap._util.censoring import NOT_A_CODE, NOT_AN_EVENT_INDICATOR, are_not_codes, censoring_line, meaning_of_codes
from fastlap._util.types import Array
from fastlap.families import Family, Response
from fastlap.families.location_scale import censored_counts


def require_censoring_codes(censored: Array) -> None:
    checks.refuse_entries("censored", censored, are_not_codes(censored), NOT_A_CODE, meaning_of_codes("y"))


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
    """The line that a printout has for them."""
    return censoring_line("y", *censored_counts(response))
