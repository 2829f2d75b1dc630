"""Turns a factor's Python syntax into the tree that computes it, with plain nodes wherever those can say the same."""

import ast
from typing import Any

import numpy as np
import pandas as pd

from fastlap.regression.formula import functions, python_nodes
from fastlap.regression.formula.expressions import Expression
from fastlap.regression.formula.frame import Frame
from fastlap.regression.formula.namespace import CONTRASTS, FITTERS, check_options, in_own_spelling, is_module_member
from fastlap.regression.formula.nodes import (
    Column,
    Constant,
    FunctionCall,
    Node,
    Operator,
    Transformed,
    suits_parameter,
)
from fastlap.regression.formula.row_wise import free_names

BINARY_SYMBOLS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.BitAnd: "&",
    ast.BitOr: "|",
}
COMPARISON_SYMBOLS: dict[type, str] = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}


def translate(expression: Expression, frame: Frame) -> Node:
    """The tree of a factor. Constants, and the options of transforms, are computed now from the `frame` of the fit."""
    return _Translator(expression.columns, frame).node(expression.tree)


class _Translator:
    def __init__(self, columns: dict[str, str], frame: Frame) -> None:
        self._columns = columns  # by their identifiers in the syntax
        self._frame = frame

    def node(self, syntax: ast.expr) -> Node:
        """A part that reads no column and gives one value, such as np.pi / 2, becomes that constant."""
        node = self._as_written(syntax)
        if isinstance(node, Column | Constant | python_nodes.Starred) or self._reads_columns(syntax):
            return node
        value = node.evaluate(self._frame)
        return Constant(value.data) if pd.api.types.is_scalar(value.data) and not value.missing.any() else node

    def _reads_columns(self, syntax: ast.expr) -> bool:
        return any(name.id in self._columns for name in free_names(syntax))

    def _as_written(self, syntax: ast.expr) -> Node:
        match syntax:
            case ast.Constant(value):
                return Constant(value)
            case ast.Name(name) if name in self._columns:
                return Column(self._columns[name])
            case ast.UnaryOp(ast.UAdd(), operand) | ast.Call(ast.Name("I"), [operand], []):
                return self.node(operand)
            case ast.UnaryOp(operation, operand):
                return Operator("-" if isinstance(operation, ast.USub) else "!", [self.node(operand)])
            case ast.BinOp():
                return self._binary(syntax)
            case ast.Compare():
                return self._comparison(syntax)
            case ast.Call(ast.Name(name)) if name in FITTERS:
                return self._transform(name, syntax)
            case ast.Call():
                return self._call(syntax)
            case ast.IfExp():
                raise ValueError("if and else do not work row by row. Write np.where(condition, a, b)")
        return self._python(syntax)

    def _python(self, syntax: ast.expr) -> Node:
        match syntax:
            case ast.Name(name):
                return python_nodes.Global(syntax, name)
            case ast.Attribute(ast.Name(module), name) if is_module_member(module, name):
                return python_nodes.Global(syntax, name, module)
            case ast.Attribute(owner, name):
                return python_nodes.Attribute(syntax, self.node(owner), name)
            case ast.Subscript(owner, key):
                return python_nodes.Subscript(syntax, self.node(owner), self.node(key))
            case ast.List(entries) | ast.Tuple(entries) if not any(isinstance(one, ast.Starred) for one in entries):
                return python_nodes.ListOrTuple(syntax, [self.node(entry) for entry in entries])
            case ast.Slice(lower, upper, step):
                parts = [Constant(None) if part is None else self.node(part) for part in (lower, upper, step)]
                return python_nodes.Slice(syntax, parts)
            case ast.Starred(sequence):
                return python_nodes.Starred(syntax, self.node(sequence))
        identifiers = {name.id for name in free_names(syntax)} & self._columns.keys()
        return python_nodes.Evaluated(syntax, {name: Column(self._columns[name]) for name in identifiers})

    def _binary(self, syntax: ast.BinOp) -> Node:
        left, right = self.node(syntax.left), self.node(syntax.right)
        if isinstance(syntax.op, ast.MatMult):
            matmul = python_nodes.Global(syntax, "matmul", "np")
            return python_nodes.PythonCall(syntax, "matmul", matmul, [left, right], {})
        if isinstance(syntax.op, ast.LShift | ast.RShift):
            power = Operator("**", [Constant(2), right])
            return Operator("*" if isinstance(syntax.op, ast.LShift) else "//", [left, power])
        symbol = BINARY_SYMBOLS[type(syntax.op)]
        if isinstance(left, Operator) and left.symbol == symbol and len(left.operands) > 1:
            return Operator(symbol, [*left.operands, right])
        return Operator(symbol, [left, right])

    def _comparison(self, syntax: ast.Compare) -> Node:
        """A chain such as a < b < c is (a < b) & (b < c)."""
        sides = [self.node(side) for side in (syntax.left, *syntax.comparators)]
        links: list[Node] = []
        for position, operation in enumerate(syntax.ops):
            if type(operation) not in COMPARISON_SYMBOLS:
                raise ValueError("`in` and `is` do not work row by row. Write g.isin(['a', 'b']) or x.isna()")
            links.append(Operator(COMPARISON_SYMBOLS[type(operation)], sides[position : position + 2]))
        return links[0] if len(links) == 1 else Operator("&", links)

    def _transform(self, name: str, syntax: ast.Call) -> Node:
        if not syntax.args:
            raise TypeError(f"{name}() needs a column as its first argument")
        args = [self._option(argument) for argument in syntax.args[1:]]
        options = in_own_spelling(name, {str(option.arg): self._option(option.value) for option in syntax.keywords})
        check_options(name, args, options)
        return Transformed(self.node(syntax.args[0]), lambda x: FITTERS[name](x, *args, **options))

    def _option(self, syntax: ast.expr) -> Any:
        if isinstance(syntax, ast.Name) and syntax.id in CONTRASTS:
            return CONTRASTS[syntax.id]
        return self.node(syntax).evaluate(self._frame).data

    def _call(self, syntax: ast.Call) -> Node:
        args = [self.node(argument) for argument in syntax.args]
        options = {str(option.arg): self.node(option.value) for option in syntax.keywords}
        match syntax.func:
            case ast.Name(name):
                function = python_nodes.Global(syntax.func, name)
            case ast.Attribute(ast.Name(module), name) if is_module_member(module, name):
                function = python_nodes.Global(syntax.func, name, module)
            case ast.Attribute(owner, name):
                return python_nodes.PythonCall(syntax, name, None, [self.node(owner), *args], options)
            case other:
                return python_nodes.PythonCall(syntax, ast.unparse(other), self.node(other), args, options)
        is_numpy_log_with_base = name == "log" and function.module and len(args) + len(options) > 1  # it has none
        plain_call = None if is_numpy_log_with_base else self._plain_call(name, args, options)
        return plain_call or python_nodes.PythonCall(syntax, name, function, args, options)

    def _plain_call(self, name: str, args: list[Node], options: dict[str, Node]) -> FunctionCall | None:
        """None unless the table of functions has this one, with parameters for these arguments."""
        name = functions.SYNONYMS.get(name, name)
        if name not in functions.FUNCTIONS or any(isinstance(arg, python_nodes.Starred) for arg in args):
            return None
        function = functions.FUNCTIONS[name]
        if name == "clip" and len(args) == 1 and options.keys() <= {"min", "max"}:  # as NumPy allows from 2.1
            options = {f"a_{side}": options.get(side, Constant(None)) for side in ("min", "max")}
        given = dict(zip((*function.required, *function.optional), args, strict=False)) | options
        each_has_its_own = len(given) == len(args) + len(options)
        parameters = {*function.required, *function.optional, *function.keyword_only}
        if not (each_has_its_own and set(function.required) <= given.keys() <= parameters):
            return None
        arguments = {parameter: self._argument(node, parameter) for parameter, node in given.items()}
        if not all(suits_parameter(argument, parameter) for parameter, argument in arguments.items()):
            return None
        return FunctionCall(name, arguments)

    def _argument(self, node: Node, parameter: str) -> Node | list[Node]:
        """A list is unpacked, and so is a constant table that is computed, as np.arange(0, 50, 10) is."""
        if isinstance(node, python_nodes.ListOrTuple):
            return node.entries
        if parameter in functions.TABLE_PARAMETERS and not self._depends_on_columns(node):
            table = node.evaluate(self._frame).data
            if isinstance(table, list | tuple | range | np.ndarray) and np.ndim(table) == 1:
                return [Constant(entry) for entry in table]
        return node

    def _depends_on_columns(self, node: Node) -> bool:
        return any(
            isinstance(part, Column) or (isinstance(part, python_nodes.PythonNode) and self._reads_columns(part.syntax))
            for part in node.walk()
        )
