"""The error for valid input that has no trustworthy answer."""

from typing import Any


class InferenceError(RuntimeError):
    """The input was valid, but no answer could be trusted. The message says why, and what to change.

    Parameters
    ----------
    message : str
        The cause and a remedy.
    partial : object, optional
        What was computed, such as the `Draws` of chains that did not mix. It is kept as the attribute `partial`.
    """

    def __init__(self, message: str, partial: Any = None) -> None:
        super().__init__(message)
        self.partial = partial
