"""The labels of a data frame's columns, as a saved file holds them."""

from typing import Any

import numpy as np

from fastlap._util.record import Fields, Record, Scalar


def label_to_record(label: Any) -> Fields:
    """A tuple, as from a pandas MultiIndex, is kept by its levels."""
    if isinstance(label, tuple):
        return {"levels": [_as_scalar(level) for level in label]}
    return {"value": _as_scalar(label)}


def label_from_record(record: Record) -> Any:
    return tuple(record.scalars("levels")) if "levels" in record else record.scalar("value")


def _as_scalar(label: Any) -> Scalar:
    """Text, numbers and None are kept. Anything else, such as a date, becomes the text that a printout shows for it."""
    if isinstance(label, np.generic) and label.dtype.kind in "biufU":
        label = label.item()
    return label if label is None or type(label) in (str, int, float, bool) else str(label)
