"""Computes the offset() terms of a formula."""

import numpy as np

from fastlap._util.types import Array
from fastlap.regression.formula.dtypes import as_array, is_numeric
from fastlap.regression.formula.errors import FormulaError
from fastlap.regression.formula.factors import Factor
from fastlap.regression.formula.frame import Frame
from fastlap.regression.formula.misread import misread


def summed_offsets(factors: list[Factor], frame: Frame) -> Array:
    """Their sum in each row that the frame keeps."""
    total = np.zeros(len(frame))
    for factor in factors if len(frame) else ():
        value = factor.evaluate(frame)
        if not is_numeric(value.data) or value.level_options is not None or value.data.size != len(frame):
            raise misread(factor.name, value.data, may_be_levels=False) or FormulaError(
                f"offset({factor.name}) is not one column of numbers. Give it what is added to the linear predictor."
            )
        numbers = np.asarray(as_array(value.data), np.float64).ravel()
        if len(infinite := np.flatnonzero(np.isinf(numbers))):
            raise FormulaError(
                f"offset({factor.name}) is infinite in {len(infinite)} of {len(frame)} rows, the first at position "
                f"{frame.position(infinite[0])}, as the log of no exposure would be. Drop those rows."
            )
        total += numbers
    return total
