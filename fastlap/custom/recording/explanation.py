"""Tells a user where and why a function could not be recorded."""

import traceback
from pathlib import Path

from fastlap.custom.recording.stand_ins import in_library
from fastlap.custom.recording.tape import Unsupported


def explained(error: BaseException) -> str:
    """The last line of the user's own that led to this error, the cause, and what to write instead."""
    cause = str(error) if isinstance(error, Unsupported) else f"recording it raised {type(error).__name__}: {error}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not in_library(frame.filename)]
    if not frames:
        return cause
    frame = frames[-1]
    return f"at line {frame.lineno} of {Path(frame.filename).name}, `{frame.line}`, {cause}"
