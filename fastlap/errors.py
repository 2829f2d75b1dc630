"""The error for valid input that has no trustworthy answer."""

from typing import Any


class InferenceError(RuntimeError):
    """No answer could be trusted. The message says why, and `partial` holds what was computed, if anything."""

    def __init__(self, message: str, partial: Any = None) -> None:
        super().__init__(message)
        self.partial = partial
