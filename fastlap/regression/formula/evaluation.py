"""Computes a factor from its syntax tree, and keeps track of the rows where it is missing.

NumPy says that NaN > 0 is False, which would recode a missing value in silence. Here, as in R, whatever is computed
from a missing value is missing, until a function that is meant for that replaces it.
"""

import ast
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastlap.regression.formula import arithmetic
from fastlap.regression.formula.dtypes import is_numeric, kind_of, plain
from fastlap.regression.formula.errors import FormulaError
from fastlap.regression.formula.expressions import Expression
from fastlap.regression.formula.frame import Frame
from fastlap.regression.formula.misread import misread
from fastlap.regression.formula.row_wise import free_names
from fastlap.regression.formula.transforms import CONTRASTS, NAMESPACE, REMEMBERING, Basis, Categorical, check_options

MISSING_TESTS = {"isna", "isnull", "notna", "notnull", "isnan", "isnat", "isfinite"}
FILLING = {"fillna", "nan_to_num", "combine_first", "replace", "fmax", "fmin", "ffill", "bfill", "interpolate"}
FILLING |= {"nansum", "nanmean", "nanmedian", "nanmin", "nanmax"}
FILLING_OPTIONS = {"na", "na_value", "na_rep", "fill_value"}


class Remembered(NamedTuple):
    """What a transform such as scale(x) or bs(x, df=4) keeps from the fit."""

    args: list[Any]
    options: dict[str, Any]
    state: dict[str, Any]


class Value(NamedTuple):
    data: Any
    missing: Any = np.False_  # for each row, or for all
    entries: Sequence["Value"] = ()  # of a list
    marked: Basis | Categorical | None = None  # how a transform wants its result coded


def evaluate(factor: Expression, frame: Frame, remembered: dict[str, Remembered]) -> Value:
    """The factor's value for each row, with none missing. Transforms that are not yet `remembered` are added."""
    evaluator = _Evaluator(factor, frame, remembered)
    try:
        value = evaluator.visit(factor.tree)
        shape = np.shape(value.data)
    except (FormulaError, MemoryError):
        raise
    except Exception as error:  # the term is the user's code, so it may raise anything
        raise evaluator.explain(error) from error
    if shape[:1] != (len(frame),) or len(shape) > 2:
        raise FormulaError(f"The term {factor.name} does not give one value for each of the {len(frame)} rows.")
    is_labelled = isinstance(value.data, pd.Series | pd.DataFrame)
    if is_labelled and not all(value.data.index.equals(frame[name].index) for name in evaluator.columns_read()):
        raise FormulaError(f"The term {factor.name} gives its rows in another order than the frame has.")
    if isinstance(value.data, list | tuple | pd.Index | pd.api.extensions.ExtensionArray):
        value = evaluator.result(pd.Series(value.data), [value])
    evaluator.refuse_missing(value, factor.name)
    return value


def _any_missing(values: Iterable[Value]) -> Any:
    return functools.reduce(operator.or_, (value.missing for value in values), np.False_)


def _is_in_module(node: ast.Attribute) -> bool:
    """As np.log is, even beside a column that is called np."""
    owner = node.value
    return isinstance(owner, ast.Name) and owner.id in ("np", "contr") and hasattr(NAMESPACE[owner.id], node.attr)


class _Evaluator:
    def __init__(self, factor: Expression, frame: Frame, remembered: dict[str, Remembered]) -> None:
        self.factor, self.frame, self.remembered = factor, frame, remembered

    def visit(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(constant):
                return Value(constant)
            case ast.Name(name) if name in self.factor.columns:
                series = self.frame[self.factor.columns[name]]
                return Value(series, self._is_nan(series))
            case ast.Name(name):
                return Value(NAMESPACE[name])
            case ast.List(parts) | ast.Tuple(parts):
                entries = [self.visit(part) for part in parts]
                data = [entry.data for entry in entries]
                return Value(data if isinstance(node, ast.List) else tuple(data), _any_missing(entries), entries)
            case ast.Slice(lower, upper, step):
                return Value(slice(*(part and self.visit(part).data for part in (lower, upper, step))))
            case ast.Attribute(ast.Name(module), name) if _is_in_module(node):
                return Value(getattr(NAMESPACE[module], name))
            case ast.Attribute(owner, name):
                value = self.visit(owner)
                return self.result(getattr(value.data, name), [value])
            case ast.Subscript(owner, index):
                value, key = self.visit(owner), self.visit(index)
                return self.result(value.data[key.data], [value, key])
            case ast.UnaryOp(operation, operand):
                return self._unary(operation, self.visit(operand))
            case ast.BinOp(left, operation, right):
                return self._binary(operation, self.visit(left), self.visit(right))
            case ast.Compare(left, operations, others):
                return self._compare(operations, [self.visit(side) for side in (left, *others)])
            case ast.Call(ast.Name(name)) if name in REMEMBERING:
                return self._transform(name, node)
            case ast.Call():
                return self._call(node)
            case ast.IfExp():
                raise ValueError("if and else do not work row by row. Write np.where(condition, a, b)")
        return self._by_python(node)

    def columns_read(self) -> list[str]:
        """On new rows, those in the options of a transform are not."""
        return [name for name in self.factor.columns.values() if name in self.frame.used]

    def _is_nan(self, data: Any) -> Any:
        if not isinstance(data, pd.Series | pd.DataFrame | np.ndarray) or data.shape[:1] != (len(self.frame),):
            return np.False_
        nan = np.asarray(pd.isna(data.array if isinstance(data, pd.Series) else data))
        return nan.any(axis=tuple(range(1, nan.ndim)))

    def result(self, data: Any, operands: Iterable[Value]) -> Value:
        """Missing wherever an operand is. A summary such as x.mean() has no rows, so pandas may skip them."""
        data = plain(data)
        if pd.api.types.is_scalar(data):
            return Value(data, np.bool_(pd.isna(data)))
        return Value(data, _any_missing(operands) | self._is_nan(data))

    def _unary(self, operation: ast.unaryop, value: Value) -> Value:
        if isinstance(operation, ast.Invert):
            return self.result(np.logical_not(arithmetic.truth(value.data)), [value])
        return self.result(arithmetic.negative(value.data), [value]) if isinstance(operation, ast.USub) else value

    def _binary(self, operation: ast.operator, left: Value, right: Value) -> Value:
        if not isinstance(operation, ast.BitAnd | ast.BitOr):
            return self.result(arithmetic.binary(type(operation), left.data, right.data), [left, right])
        a, b = arithmetic.truth(left.data), arithmetic.truth(right.data)
        decisive = isinstance(operation, ast.BitOr)  # True | missing is True, and False & missing is False
        known = (np.asarray(a == decisive) & ~left.missing) | (np.asarray(b == decisive) & ~right.missing)
        return Value(a | b if decisive else a & b, (left.missing | right.missing) & ~known)

    def _compare(self, operations: list[ast.cmpop], sides: list[Value]) -> Value:
        links = [
            self.result(arithmetic.compare(type(operation), left.data, right.data), [left, right])
            for operation, left, right in zip(operations, sides, sides[1:], strict=False)
        ]
        return functools.reduce(functools.partial(self._binary, ast.BitAnd()), links)

    def _transform(self, name: str, call: ast.Call) -> Value:
        if not call.args:
            raise TypeError(f"{name}() needs a column as its first argument")
        value = self.visit(call.args[0])
        self.refuse_missing(value, call.args[0])
        if (key := ast.dump(call)) not in self.remembered:
            args = [self._option(argument) for argument in call.args[1:]]
            options = {str(option.arg): self._option(option.value) for option in call.keywords}
            check_options(name, args, options)
            self.remembered[key] = Remembered(args, options, {})
        (args, options, state), x = self.remembered[key], value.data
        if name not in ("C", "hashed"):
            if not is_numeric(x) or (np.ndim(x) != 1 and name not in ("center", "scale", "standardize")):
                raise TypeError(f"{name}() needs one column of numbers")
            if not np.isfinite(x := np.asarray(x, np.float64)).all():
                raise ValueError(f"{ast.unparse(call.args[0])} has infinite values")
        found = REMEMBERING[name](x, state, *args, **options)
        if isinstance(found, Categorical):
            return Value(found.values, marked=found)
        if isinstance(found, Basis):
            return Value(found.matrix, self._is_nan(found.matrix), marked=found)
        return self.result(found, [])

    def _option(self, node: ast.expr) -> Any:
        return NAMESPACE[node.id] if isinstance(node, ast.Name) and node.id in CONTRASTS else self.visit(node).data

    def _unpacked(self, node: ast.expr) -> list[Value]:
        if not isinstance(node, ast.Starred):
            return [self.visit(node)]
        value = self.visit(node.value)
        return list(value.entries) or [self.result(entry, [value]) for entry in value.data]

    def _call(self, call: ast.Call) -> Value:
        args = [value for argument in call.args for value in self._unpacked(argument)]
        options = {str(option.arg): self.visit(option.value) for option in call.keywords}
        name = call.func.attr if isinstance(call.func, ast.Attribute) else ast.unparse(call.func)
        if name == "I" and len(args) == 1 and not options:
            return args[0]
        widens = name not in arithmetic.TAKE_INTEGERS or any(isinstance(arg.data, np.ufunc) for arg in args)
        prepare: Callable[[Any], Any] = arithmetic.widened if widens else lambda data: data
        operands = [*args, *options.values()]
        if isinstance(call.func, ast.Attribute) and not _is_in_module(call.func):
            operands.insert(0, owner := self.visit(call.func.value))
            function = getattr(prepare(owner.data), name)
        else:
            function = NAMESPACE[name] if isinstance(call.func, ast.Name) else self.visit(call.func).data
        if isinstance(function, np.ufunc):
            if len(args) > function.nin or "out" in options:  # NumPy would overwrite the extra one
                raise TypeError(f"np.{function.__name__}() takes {function.nin} argument(s), not {len(operands)}")
            prepare = arithmetic.doubles if widens else prepare
        if name == "isin" and len(operands) > 1:
            for entry in operands[1].entries[:1]:
                arithmetic.require_comparable(operands[0].data, entry.data)
        data = function(*(prepare(arg.data) for arg in args), **{key: prepare(v.data) for key, v in options.items()})
        if name in ("map", "apply") and kind_of(data) == "categories" and kind_of(data.cat.categories) != "text":
            data = data.astype(object)  # pandas keeps the dtype, but scores given to levels are numbers
        return self.result(data, [Value(None, self._still_missing(name, function, operands, options))])

    def _still_missing(self, name: str, function: Any, operands: list[Value], options: dict[str, Value]) -> Any:
        """The rows of a function's result that are missing because its operands are."""
        if name in MISSING_TESTS:
            return np.False_
        if name in FILLING or not FILLING_OPTIONS.isdisjoint(options):
            # They fill what is NaN, and not what came from a NaN by a comparison. An accessor such as .str is no array.
            arrays = [entry for value in operands for entry in value.entries or [value] if np.ndim(entry.data)]
            return _any_missing(Value(None, entry.missing & ~self._is_nan(entry.data)) for entry in arrays)
        if name in ("where", "mask") and len(operands) == 3:
            condition, chosen, other = operands if function is np.where else (operands[1], operands[0], operands[2])
            if np.ndim(condition.data) == 1:
                picks_first = np.asarray(condition.data, bool) != (name == "mask")
                return condition.missing | np.where(picks_first, chosen.missing, other.missing)
        if function is np.select and operands[0].entries and operands[1].entries:
            missing = _any_missing(operands[2:])
            for condition, chosen in reversed(list(zip(operands[0].entries, operands[1].entries, strict=True))):
                missing = condition.missing | np.where(condition.data, chosen.missing, missing)
            return missing
        return _any_missing(operands)

    def _by_python(self, node: ast.expr) -> Value:
        """Lambdas, comprehensions and dicts, which work on Python's own numbers."""
        names = {part.id for part in free_names(node) if part.id in self.factor.columns}
        columns = {name: self.visit(ast.Name(name)) for name in names}
        namespace = {name: value for name, value in NAMESPACE.items() if name not in REMEMBERING}
        namespace |= {name: value.data for name, value in columns.items()}
        data = eval(compile(ast.Expression(node), "<formula>", "eval"), namespace)
        return Value(data) if callable(data) else self.result(data, columns.values())

    def refuse_missing(self, value: Value, source: str | ast.expr) -> None:
        if not value.missing.any():
            return
        rows = np.flatnonzero(np.broadcast_to(value.missing, len(self.frame)))
        where = f"in {len(rows)} of {len(self.frame)} rows, the first at position {self.frame.position(rows[0])}"
        columns = {name: self.frame[name] for name in self.columns_read()}
        for name, series in columns.items():
            if pd.isna(series.iloc[rows[0]]):
                raise FormulaError(
                    f"`{name}` contains null (missing) values {where}. No row is dropped for you: "
                    f"drop them, as with frame.dropna(subset=[{name!r}]), or fill them in."
                )
        inputs = " and ".join(f"{name} is {series.iloc[rows[0]]}" for name, series in columns.items())
        name = source if isinstance(source, str) else ast.unparse(source)
        raise FormulaError(f"{name} is undefined (NaN) {where}, where {inputs}. Change the term, or drop those rows.")

    def explain(self, error: Exception) -> FormulaError:
        """The cause of an error inside a term, which is often a column that does not hold numbers."""
        columns = {name: self.frame[name] for name in self.columns_read()}
        notes = []
        for name, series in columns.items():
            if (kind := kind_of(series)) in ("text", "objects") and (
                cause := misread(name, series, may_be_levels=False)
            ):
                return cause
            if kind not in ("numbers", "booleans"):
                notes.append(f" `{name}` holds {kind}.")
            elif series.isna().any():
                notes.append(f" `{name}` contains null (missing) values.")
        reason = str(error).partition("\n")[0].rstrip(".")
        if "truth value of" in reason or "not 'Series'" in reason:
            reason = (
                "it treats a column as one number. Row by row, write np.maximum(a, b), np.where(condition, a, b) "
                "or x.astype(int)"
            )
        return FormulaError(f"The term {self.factor.name} cannot be computed: {reason}.{''.join(notes)}")
