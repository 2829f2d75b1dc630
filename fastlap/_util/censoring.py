"""The codes of `censored=`, and the words for them, which densities and regressions share.

Each function takes the `name` of the variable that is censored.
"""

from fastlap._util.types import Array, Mask

LEFT, EXACT, RIGHT = -1, 0, 1

NOT_A_CODE = "not 0, 1 or -1"
NOT_AN_EVENT_INDICATOR = "censored=1 means that the event was not seen: from an event indicator, pass 1 - event"


def are_not_codes(censored: Array) -> Mask:
    return (censored != EXACT) & (censored != RIGHT) & (censored != LEFT)


def meaning_of_codes(name: str) -> str:
    """The remedy for a value that is no code."""
    codes = f"Use 0 for an exact {name}, 1 if the truth is above {name}, and -1 if it is below."
    return f"{codes} {NOT_AN_EVENT_INDICATOR}."


def censoring_line(name: str, left: float, exact: float, right: float) -> str:
    """The line that a printout has for these counts. It explains the codes, as an event indicator is the opposite."""
    left, exact, right = (round(count, 1) for count in (left, exact, right))
    kinds = [f"{exact:.10g} exact (events seen)"]
    if right or not left:
        kinds.append(f"{right:.10g} right-censored (no event seen: the truth is above {name})")
    if left:
        kinds.append(f"{left:.10g} left-censored (the truth is below {name})")
    return f"Censoring: {', '.join(kinds)}"
