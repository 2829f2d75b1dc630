"""The line that ends a printout. It speaks of the computation alone, and must not read as a check of the model."""

ERROR = "Numerical error: within 0.1 sd for means, 0.2 sd for interval ends."
EXACT = "Computed exactly, with no error of approximation."
UNCHECKED = "Computed by the Laplace approximation at the mode. Its numerical error is unchecked, and may be large."
NO_DIAGNOSTICS = 'There are none, as method="laplace" makes no check.'

METHODS = {
    "skew_laplace": "the skew-corrected Laplace approximation",
    "expectation_propagation": "expectation propagation",
    "nested_laplace": "nested Laplace approximations",
    "checked_laplace": "the Laplace approximation",
    "laplace": "the Laplace approximation",
    "importance": "importance sampling",
    "mcmc": "MCMC",
}


def computed_by(method: str) -> str:
    """The line for an answer that keeps the promise of `fit`. `method` is a key of METHODS, or else a phrase."""
    return f"Computed by {METHODS.get(method, method)}. {ERROR}"


def passed_over(reasons: list[str]) -> list[str]:
    """A line of diagnostics for each clause on why an earlier rung declined."""
    return [f"A quicker method was passed over, as {reason}." for reason in reasons]
