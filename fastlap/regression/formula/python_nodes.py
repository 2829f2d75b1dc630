"""The parts of a term that run the user's Python: attributes, methods, indexing, lambdas and calls of any function.

They come only from the text of a formula that the user gives to a fit. They cannot be saved, and no file makes one.
"""

import ast
from dataclasses import dataclass
from typing import Any

from fastlap._util.labels import NotStorable
from fastlap._util.record import Fields
from fastlap.regression.formula.calls import call
from fastlap.regression.formula.frame import Frame
from fastlap.regression.formula.namespace import MODULES, NAMESPACE
from fastlap.regression.formula.nodes import Column, Node, evaluate_list
from fastlap.regression.formula.values import Value, any_missing, computed


@dataclass
class PythonNode(Node):
    """`syntax` is the part of the term that the node stands for."""

    syntax: ast.expr

    def to_record(self) -> Fields:
        raise NotStorable(f"{ast.unparse(self.syntax)} is Python code, which a file never holds")


@dataclass
class Global(PythonNode):
    """A name from the namespace of formulas, or from one of its modules."""

    name: str
    module: str | None = None

    def evaluate(self, frame: Frame) -> Value:
        return Value(NAMESPACE[self.name] if self.module is None else getattr(MODULES[self.module], self.name))


@dataclass
class ListOrTuple(PythonNode):
    entries: list[Node]

    def evaluate(self, frame: Frame) -> Value:
        value = evaluate_list(self.entries, frame)
        return value._replace(data=tuple(value.data)) if isinstance(self.syntax, ast.Tuple) else value


@dataclass
class Slice(PythonNode):
    """Its start, stop and step."""

    parts: list[Node]

    def evaluate(self, frame: Frame) -> Value:
        return Value(slice(*evaluate_list(self.parts, frame).data))


@dataclass
class Attribute(PythonNode):
    owner: Node
    name: str

    def evaluate(self, frame: Frame) -> Value:
        owner = self.owner.evaluate(frame)
        return computed(getattr(owner.data, self.name), owner.missing, len(frame))


@dataclass
class Subscript(PythonNode):
    owner: Node
    key: Node

    def evaluate(self, frame: Frame) -> Value:
        owner, key = self.owner.evaluate(frame), self.key.evaluate(frame)
        return computed(owner.data[key.data], any_missing([owner, key]), len(frame))


@dataclass
class Starred(PythonNode):
    """The argument *sequence, whose value has an entry for each argument that it stands for."""

    sequence: Node

    def evaluate(self, frame: Frame) -> Value:
        value = self.sequence.evaluate(frame)
        if value.entries:
            return value
        return value._replace(entries=[computed(entry, value.missing, len(frame)) for entry in value.data])


@dataclass
class PythonCall(PythonNode):
    """A call of `function`, or if that is None, of the first argument's method. `name` is either's own name."""

    name: str
    function: Node | None
    args: list[Node]
    options: dict[str, Node]

    def evaluate(self, frame: Frame) -> Value:
        args: list[Value] = []
        for node in self.args:
            value = node.evaluate(frame)
            args += value.entries if isinstance(node, Starred) else [value]
        options = {key: node.evaluate(frame) for key, node in self.options.items()}
        function = self._call_method if self.function is None else self.function.evaluate(frame).data
        return call(self.name, function, args, options, len(frame))

    def _call_method(self, owner: Any, /, *args: Any, **options: Any) -> Any:
        return getattr(owner, self.name)(*args, **options)


@dataclass
class Evaluated(PythonNode):
    """A lambda, a comprehension, a dict or the like, which Python runs as it stands, with its own arithmetic."""

    columns: dict[str, Column]  # by their identifiers in the syntax

    def evaluate(self, frame: Frame) -> Value:
        values = {identifier: column.evaluate(frame) for identifier, column in self.columns.items()}
        namespace = NAMESPACE | {identifier: value.data for identifier, value in values.items()}
        data = eval(compile(ast.Expression(self.syntax), "<formula>", "eval"), namespace)
        return Value(data) if callable(data) else computed(data, any_missing(values.values()), len(frame))
