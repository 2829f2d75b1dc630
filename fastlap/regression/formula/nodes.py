"""The tree that computes a factor. These nodes are plain data, so they can be saved, and read from any file.

A node here looks up names only among the frame's columns and in the fixed tables of operators, functions and
transforms. Terms that need more of Python have the nodes of python_nodes.py, which no file can hold.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fastlap._util.record import Fields, Record
from fastlap.regression.data.labels import label_from_record, label_to_record
from fastlap.regression.formula import functions, operators, splines, transforms
from fastlap.regression.formula.calls import call
from fastlap.regression.formula.frame import Frame
from fastlap.regression.formula.transforms import Transform
from fastlap.regression.formula.values import Value, any_missing, nan_rows, require_complete

# Of a saved tree. Each level takes up to three of the 200 that a file may nest. A run of one operator is one level.
MAX_DEPTH = 50
# Nodes, and characters of constant text, in a saved tree. Each costs a few bytes a row, so a tree of this size needs
# about as much memory as the widest design does.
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
        return self.transform.apply(value.data)

    def to_record(self) -> Fields:
        assert isinstance(self.transform, Transform)
        header = {"node": "transform", "name": self.transform.kind, "argument": self.argument.to_record()}
        return header | self.transform.to_record()

    def children(self) -> Sequence[Node]:
        return [self.argument]


def evaluate_list(nodes: list[Node], frame: Frame) -> Value:
    entries = [node.evaluate(frame) for node in nodes]
    return Value([entry.data for entry in entries], any_missing(entries), entries)


def tree_from_record(record: Record, width: int) -> Node:
    """The checked tree of a factor that has this many columns."""
    return _TreeReader(width).node(record, depth=1)


class _TreeReader:
    """Builds nodes from records, and keeps count of the tree's size."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._size = 0

    def node(self, record: Record, depth: int) -> Node:
        record.require(depth <= MAX_DEPTH, "node", f"is nested more than {MAX_DEPTH} deep")
        self._count(record, 1)
        match record.choice("node", ("column", "constant", "operator", "function", "transform")):
            case "column":
                return Column(record.text("name"))
            case "constant":
                return self._constant(record)
            case "operator":
                return self._operator(record, depth)
            case "function":
                return self._function_call(record, depth)
            case _:
                return self._transformed(record, depth)

    def _count(self, record: Record, size: int) -> None:
        self._size += size
        record.require(self._size <= MAX_SIZE, "node", f"takes its term past {MAX_SIZE} nodes and characters")

    def _constant(self, record: Record) -> Constant:
        value = label_from_record(record)
        record.require(not isinstance(value, tuple), "type", "must be that of a single value")
        if isinstance(value, str | bytes):
            self._count(record, len(value))
        return Constant(value)

    def _operator(self, record: Record, depth: int) -> Operator:
        operands = [self.node(operand, depth + 1) for operand in record.records("operands")]
        record.require(len(operands) > 0, "operands", "must not be empty")
        return Operator(record.choice("symbol", operators.UNARY if len(operands) == 1 else operators.BINARY), operands)

    def _function_call(self, record: Record, depth: int) -> FunctionCall:
        name = record.text("name")
        record.require(name in functions.FUNCTIONS, "name", "must be one of the functions that a saved term may call")
        function = functions.FUNCTIONS[name]
        given = record.record("arguments")
        optional = [parameter for parameter in (*function.optional, *function.keyword_only) if parameter in given]
        parameters = [*function.required, *optional]
        return FunctionCall(name, {parameter: self._argument(given, parameter, depth + 1) for parameter in parameters})

    def _argument(self, given: Record, parameter: str, depth: int) -> Node | list[Node]:
        if parameter in functions.LIST_PARAMETERS or parameter in functions.TABLE_PARAMETERS:
            argument: Node | list[Node] = [self.node(entry, depth) for entry in given.records(parameter)]
        else:
            argument = self.node(given.record(parameter), depth)
        given.require(suits_parameter(argument, parameter), parameter, "must be constant")
        return argument

    def _transformed(self, record: Record, depth: int) -> Transformed:
        transform = TRANSFORMS[record.choice("name", TRANSFORMS)].from_record(record)
        # No node drops columns, so a wider basis could only waste memory on its way to an error.
        record.require(transform.width <= self._width, "name", "makes more columns than its factor has")
        return Transformed(self.node(record.record("argument"), depth + 1), transform)


def suits_parameter(argument: Node | list[Node], parameter: str) -> bool:
    """Whether this is the kind of argument that a parameter in the table of functions takes."""
    if parameter in functions.TABLE_PARAMETERS:
        return isinstance(argument, list) and all(isinstance(entry, Constant) for entry in argument)
    if parameter in functions.CONSTANT_PARAMETERS:
        return isinstance(argument, Constant)
    return isinstance(argument, list) == (parameter in functions.LIST_PARAMETERS)
