"""The error for asking a loaded result for something that was not saved with it."""


class NotSavedError(ValueError, AttributeError):
    """It is an `AttributeError` too, so that `hasattr` and a notebook's completion pass over a missing model."""


def needs_model(purpose: str) -> NotSavedError:
    """The error for a `purpose`, such as "log_likelihood=True", that needs the model of a loaded result."""
    return NotSavedError(
        f"{purpose} needs the model and its data, which a result loaded from a file does not have. "
        "Build the model from the data and fit it again."
    )
