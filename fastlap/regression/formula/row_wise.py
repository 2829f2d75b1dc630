"""Decides from an expression's syntax whether each row's value depends on that row alone.

Only such a term means the same on new rows. Whatever is not listed here counts as depending on other rows.
"""

import ast
from collections.abc import Collection, Iterator

import numpy as np

from fastlap.regression.formula.namespace import FITTERS, NAMESPACE

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)

# The functions, besides NumPy's ufuncs, and the methods that are row-wise in every argument.
FUNCTIONS = {
    "I", "abs", "round", "pow", "log", "exp10", "int", "float", "np.where", "np.clip", "np.round", "np.around",
    "np.fix", "np.nan_to_num", "np.isclose", "np.sinc", "np.i0", "np.real", "np.isposinf", "np.isneginf", "np.array",
    "np.asarray", "np.copy", "np.float64", "np.float32", "np.int64", "np.int32", "np.bool_", "np.ones_like",
    "np.zeros_like", "np.full_like", "np.datetime64", "np.timedelta64", "ifelse", "if_else", "is.na",
}  # fmt: skip
METHODS = {
    "abs", "round", "clip", "between", "where", "mask", "astype", "isna", "isnull", "notna", "notnull", "fillna",
    "combine_first", "copy", "rename", "to_numpy", "to_list", "tolist", "add", "sub", "subtract", "mul", "multiply",
    "div", "divide", "truediv", "floordiv", "mod", "pow", "radd", "rsub", "rmul", "rdiv", "rtruediv", "rfloordiv",
    "rmod", "rpow", "eq", "ne", "lt", "le", "gt", "ge",
}  # fmt: skip
# The position of the one argument that may vary by row. The others are tables, which must be constant.
LOOKUP_FUNCTIONS = {"np.isin": 0, "np.digitize": 0, "np.interp": 0, "np.searchsorted": 1, "np.polyval": 1, "np.take": 1}
LOOKUP_METHODS = {"isin", "replace", "map", "apply"}
# These take lists of columns. The reductions are row-wise along axis 0 of such a list.
LIST_FUNCTIONS = {"np.select", "np.column_stack", "np.choose", "np.piecewise"}
REDUCTIONS = {"sum", "mean", "median", "min", "max", "amin", "amax", "prod", "std", "var", "any", "all"}
REDUCTIONS |= {f"nan{name}" for name in REDUCTIONS} | {"linalg.norm"}
# The members of the accessors .str and .dt that are not row-wise. All their others are.
ACCESSOR_EXCEPTIONS = {"get_dummies", "extractall", "freq"}
# These make a method look at neighbouring rows, as in fillna(0, limit=1).
NEIGHBOUR_OPTIONS = {"method", "limit", "by_row"}


def across_rows(tree: ast.expr, columns: Collection[str]) -> str | None:
    """The text of the first part that is not known to be row-wise, if there is one."""
    part = _Checker(columns).offender(tree)
    return None if part is None else ast.unparse(part)


def free_names(node: ast.AST, bound: frozenset[str] = frozenset()) -> Iterator[ast.Name]:
    """The names that may be columns: not those that are called, nor a lambda's or a comprehension's own."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Name) and node.id not in bound:
        yield node
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        children.remove(node.func)
    elif isinstance(node, ast.Lambda):
        yield from free_names(node.args, bound)
        children = [node.body]
        bound |= {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
    elif isinstance(node, COMPREHENSIONS):
        children = [child for child in children if not isinstance(child, ast.comprehension)]
        for loop in node.generators:
            yield from free_names(loop.iter, bound)
            children += loop.ifs
            bound |= {name.id for name in free_names(loop.target)}
    for child in children:
        yield from free_names(child, bound)


class _Checker:
    def __init__(self, columns: Collection[str]) -> None:
        self.columns = columns

    def offender(self, node: ast.expr) -> ast.expr | None:
        """The first part that is not known to be row-wise."""
        operands = self._operands(node)
        if operands is None:
            return node
        for operand in operands:
            if part := self.offender(operand):
                return part
        return None

    def _are_constant(self, *nodes: ast.AST, bound: frozenset[str] = frozenset()) -> bool:
        return not any(name.id in self.columns for node in nodes for name in free_names(node, bound))

    def _operands(self, node: ast.expr) -> list[ast.expr] | None:
        """The parts that must be row-wise for the node to be, or None if it is not in any case."""
        match node:
            case ast.Constant() | ast.Name():
                return []
            case ast.BinOp(left, operator, right) if not isinstance(operator, ast.MatMult):
                return [left, right]
            case ast.UnaryOp(_, operand):
                return [operand]
            case ast.Compare(left, _, others):
                return [left, *others]
            case ast.Attribute(ast.Name("np")) if "np" not in self.columns:  # np.pi
                return []
            case ast.Attribute(ast.Attribute(column, "dt"), name) if name not in ACCESSOR_EXCEPTIONS:  # d.dt.year
                return [column]
            case ast.Attribute(column, "values"):
                return [column]
            case ast.Attribute(ast.Call(ast.Attribute(_, "isocalendar")) as table, "year" | "week" | "day"):
                return [table]
            case ast.Subscript(ast.Call(ast.Attribute(_, "extract" | "partition")) as table, ast.Constant()):
                return [table]
            case ast.Subscript(ast.Attribute(column, "str"), index) if self._are_constant(index):  # g.str[0]
                return [column]
            case ast.Subscript(matrix, ast.Tuple([ast.Slice(None, None, None), index])) if self._are_constant(index):
                return [matrix]  # matrix[:, 2]
            case ast.Subscript(ast.Attribute(ast.Name("np"), "c_"), ast.Tuple(entries)):  # np.c_[x, z]
                return entries
            case ast.Subscript(table, index) if self._are_constant(table) and not self._are_constant(index):
                return [index]  # np.array([0, 1, 4])[k]
            case ast.ListComp(element, [ast.comprehension(target, source, [])]):  # [u * v for u, v in zip(x, z)]
                if self._are_constant(element, bound=frozenset(name.id for name in free_names(target))):
                    if isinstance(source, ast.Call) and ast.unparse(source.func) == "zip":
                        return source.args
                    return [source]
            case ast.Call(_, _, options) if NEIGHBOUR_OPTIONS.isdisjoint(option.arg for option in options):
                name = ast.unparse(node.func)
                is_function = isinstance(node.func, ast.Name) or (name.startswith("np.") and "(" not in name)
                return self._of_function(node, name) if is_function else self._of_method(node)
        return None

    def _of_function(self, call: ast.Call, name: str) -> list[ast.expr] | None:
        arguments = [*call.args, *(option.value for option in call.keywords)]
        if name in FITTERS:  # their options are computed once, at the fit
            return arguments[:1]
        if name in FUNCTIONS or _is_elementwise_ufunc(name) or name.startswith(("np.char.", "np.strings.")):
            return arguments
        if (position := LOOKUP_FUNCTIONS.get(name)) is not None and position < len(call.args):
            varying = arguments.pop(position)
            return [varying] if self._are_constant(*arguments) else None
        if name in LIST_FUNCTIONS:
            entries = [entry for one in arguments for entry in _entries(one) or [one]]
            return [entry.body if isinstance(entry, ast.Lambda) else entry for entry in entries]
        is_reduction = name.removeprefix("np.") in REDUCTIONS or name.endswith(".reduce")
        if is_reduction and len(call.args) == 1 and _reduces_first_axis(call, name):
            return _entries(call.args[0])
        return None

    def _of_method(self, call: ast.Call) -> list[ast.expr] | None:
        arguments = [*call.args, *(option.value for option in call.keywords)]
        match call.func:
            case ast.Attribute(ast.Attribute(column, "str"), "cat"):  # without another column it joins the rows
                return [column, *arguments] if call.args else None
            case ast.Attribute(ast.Attribute(column, "str" | "dt"), name) if name not in ACCESSOR_EXCEPTIONS:
                return [column] if self._are_constant(*arguments) else None
            case ast.Attribute(column, name) if name in METHODS:
                return [column, *arguments]
            case ast.Attribute(column, "transform" | "pipe") if len(arguments) == 1:
                return [column] if _is_elementwise_ufunc(ast.unparse(arguments[0])) else None
            case ast.Attribute(column, name) if name in LOOKUP_METHODS and self._are_constant(*arguments):
                # Given a name, such as "cumsum", apply() calls that method of the whole column.
                is_function = call.args and isinstance(call.args[0], ast.Lambda | ast.Name | ast.Attribute)
                return [column] if is_function or name != "apply" else None
        return None


def _reduces_first_axis(call: ast.Call, name: str) -> bool:
    """Python's sum and a ufunc's reduce do so by default, and NumPy's other reductions only when they are told to."""
    options = [ast.unparse(option) for option in call.keywords]
    if options:
        return options == ["axis=0"]
    return name == "sum" or name.endswith(".reduce")


def _is_elementwise_ufunc(name: str) -> bool:
    function = getattr(np, name.removeprefix("np."), None) if name.startswith("np.") else NAMESPACE.get(name)
    return isinstance(function, np.ufunc) and function.signature is None


def _entries(node: ast.expr) -> list[ast.expr] | None:
    """The entries of a list or a tuple that is written out, or None for anything else."""
    return node.elts if isinstance(node, ast.List | ast.Tuple) else None
