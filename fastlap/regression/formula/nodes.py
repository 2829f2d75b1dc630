"""The tree that computes a factor. These nodes are plain data, so they can be saved, and read from any file.

A node here looks up names only among the frame's columns and in the fixed tables of operators, functions and
transforms. Terms that need more of Python have the nodes of python_nodes.py, which no file can hold.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fastlap._util.labels import label_from_record, label_to_record
from fastlap._util.record import Fields, Record
from fastlap.regression.formula import functions, operators, splines, transforms
from fastlap.regression.formula.calls import call
from fastlap.regression.formula.frame import Frame
from fastlap.regression.formula.transforms import Transform
from fastlap.regression.formula.values import Value, any_missing, nan_rows, require_complete

# Of a saved tree. Each level takes up to three of the 200 that a file may nest. A run of one operator is one level.
MAX_DEPTH = 50
# Nodes, characters of constant text and columns of bases in a saved tree. Each costs a few bytes a row, so a tree of
# this size needs about as much memory as the widest design does.
MAX_SIZE = 8192

TRANSFORMS: dict[str, type[Transform]] = {
    transform.kind: transform
    for transform in (
        transforms.Categories,
        transforms.Hash,
        transforms.Scaling,
        transforms.Powers,
        transforms.OrthogonalPolynomials,
        splines.BSplines,
        splines.CubicSplines,
    )
}


class Node(ABC):
    """A part of a factor."""

    @abstractmethod
    def evaluate(self, frame: Frame) -> Value:
        """Its value at the rows of the frame."""

    @abstractmethod
    def to_record(self) -> Fields:
        """Raises `NotStorable` if it or a node below it is not plain data."""

    def children(self) -> Sequence["Node"]:
        return ()

    def walk(self) -> Iterator["Node"]:
        """This node and the plain nodes below it."""
        yield self
        for child in self.children():
            yield from child.walk()


@dataclass
class Column(Node):
    name: str

    def evaluate(self, frame: Frame) -> Value:
        series = frame[self.name]
        return Value(series, nan_rows(series, len(frame)))

    def to_record(self) -> Fields:
        return {"node": "column", "name": self.name}


@dataclass
class Constant(Node):
    value: Any

    def evaluate(self, frame: Frame) -> Value:
        return Value(self.value)

    def to_record(self) -> Fields:
        return {"node": "constant", **label_to_record(self.value)}


@dataclass
class Operator(Node):
    """A unary operator on its one operand, or a binary one on two or more, from left to right."""

    symbol: str
    operands: list[Node]

    def evaluate(self, frame: Frame) -> Value:
        result = self.operands[0].evaluate(frame)
        if len(self.operands) == 1:
            return operators.unary(self.symbol, result, len(frame))
        for operand in self.operands[1:]:
            result = operators.binary(self.symbol, result, operand.evaluate(frame), len(frame))
        return result

    def to_record(self) -> Fields:
        return {"node": "operator", "symbol": self.symbol, "operands": [one.to_record() for one in self.operands]}

    def children(self) -> Sequence[Node]:
        return self.operands


@dataclass
class FunctionCall(Node):
    """One of the table's functions, with its arguments by the names of its parameters. Some parameters take a list."""

    name: str
    arguments: dict[str, Node | list[Node]]

    def evaluate(self, frame: Frame) -> Value:
        function = functions.FUNCTIONS[self.name]
        values = {
            parameter: evaluate_list(argument, frame) if isinstance(argument, list) else argument.evaluate(frame)
            for parameter, argument in self.arguments.items()
        }
        operands = [entry.data for value in values.values() for entry in value.entries or [value]]
        operators.refuse_column_beside_matrix(operands, len(frame))
        if self.name not in functions.TAKE_TEXT:
            for operand in operands:
                operators.refuse_text_and_objects(operand)
        required = [values.pop(parameter) for parameter in function.required]
        return call(self.name, function.compute, required, values, len(frame))

    def to_record(self) -> Fields:
        arguments = {
            parameter: [entry.to_record() for entry in argument] if isinstance(argument, list) else argument.to_record()
            for parameter, argument in self.arguments.items()
        }
        return {"node": "function", "name": self.name, "arguments": arguments}

    def children(self) -> Sequence[Node]:
        groups = (argument if isinstance(argument, list) else [argument] for argument in self.arguments.values())
        return [node for group in groups for node in group]


@dataclass
class Transformed(Node):
    """A transform of its argument. Until the fit's rows are evaluated, `transform` is the function that fits it."""

    argument: Node
    transform: Transform | Callable[[Any], Transform]

    def evaluate(self, frame: Frame) -> Value:
        value = self.argument.evaluate(frame)
        require_complete(value)
        if not isinstance(self.transform, Transform):
            self.transform = self.transform(value.data)
            if isinstance(self.transform, transforms.Categories) and value.level_options is not None:
                self.transform.options = self.transform.options.around(value.level_options)
        return self.fitted.apply(value.data)

    @property
    def fitted(self) -> Transform:
        assert isinstance(self.transform, Transform)
        return self.transform

    def to_record(self) -> Fields:
        header = {"node": "transform", "name": self.fitted.kind, "argument": self.argument.to_record()}
        return header | self.fitted.to_record()

    def children(self) -> Sequence[Node]:
        return [self.argument]


def evaluate_list(nodes: list[Node], frame: Frame) -> Value:
    entries = [node.evaluate(frame) for node in nodes]
    return Value([entry.data for entry in entries], any_missing(entries), entries)


def excess(tree: Node) -> str | None:
    """How a tree passes the limits of a saved one, as the rest of a sentence about it. None if it does not."""
    level = [tree]
    size = 0
    for _ in range(MAX_DEPTH):
        size += sum(map(_size, level))
        if size > MAX_SIZE:
            return f"has more than {MAX_SIZE} nodes, characters and basis columns"
        level = [child for node in level for child in node.children()]
        if not level:
            return None
    return f"is nested more than {MAX_DEPTH} deep"


def _size(node: Node) -> int:
    """What one node counts towards `MAX_SIZE`."""
    if isinstance(node, Constant) and isinstance(node.value, str | bytes):
        return 1 + len(node.value)
    return node.fitted.width if isinstance(node, Transformed) else 1


def node_from_record(record: Record, depth: int = 1) -> Node:
    """A checked node, with those below it."""
    record.require(depth <= MAX_DEPTH, "node", f"is nested more than {MAX_DEPTH} deep")
    match record.choice("node", ("column", "constant", "operator", "function", "transform")):
        case "column":
            return Column(record.text("name"))
        case "constant":
            record.require(record.text("type") != "tuple", "type", "must be that of a single value")
            return Constant(label_from_record(record))
        case "operator":
            operands = [node_from_record(operand, depth + 1) for operand in record.records("operands")]
            record.require(len(operands) > 0, "operands", "must not be empty")
            symbols = operators.UNARY if len(operands) == 1 else operators.BINARY
            return Operator(record.choice("symbol", symbols), operands)
        case "function":
            return _function_call_from_record(record, depth)
        case _:
            transform = TRANSFORMS[record.choice("name", TRANSFORMS)].from_record(record)
            return Transformed(node_from_record(record.record("argument"), depth + 1), transform)


def _function_call_from_record(record: Record, depth: int) -> FunctionCall:
    name = record.text("name")
    record.require(name in functions.FUNCTIONS, "name", "must be one of the functions that a saved term may call")
    function = functions.FUNCTIONS[name]
    given = record.record("arguments")
    optional = [parameter for parameter in (*function.optional, *function.keyword_only) if parameter in given]
    arguments: dict[str, Node | list[Node]] = {}
    for parameter in (*function.required, *optional):
        if parameter in functions.LIST_PARAMETERS or parameter in functions.TABLE_PARAMETERS:
            arguments[parameter] = [node_from_record(entry, depth + 1) for entry in given.records(parameter)]
        else:
            arguments[parameter] = node_from_record(given.record(parameter), depth + 1)
        given.require(suits_parameter(arguments[parameter], parameter), parameter, "must be constant")
    return FunctionCall(name, arguments)


def suits_parameter(argument: Node | list[Node], parameter: str) -> bool:
    """Whether this is the kind of argument that a parameter in the table of functions takes."""
    if parameter in functions.TABLE_PARAMETERS:
        return isinstance(argument, list) and all(isinstance(entry, Constant) for entry in argument)
    if parameter in functions.CONSTANT_PARAMETERS:
        return isinstance(argument, Constant)
    return isinstance(argument, list) == (parameter in functions.LIST_PARAMETERS)
