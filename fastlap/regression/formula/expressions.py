"""Parses one factor of a formula, such as x or log(x^2 + 1), to a Python syntax tree."""

import ast
import keyword
import reprlib
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from fastlap.regression.formula.errors import FormulaError, invalid_expression, unknown_column, unknown_function
from fastlap.regression.formula.infixes import without_infixes
from fastlap.regression.formula.namespace import CONTRASTS, FITTERS, MODULES, NAMESPACE, is_module_member
from fastlap.regression.formula.row_wise import COMPREHENSIONS, across_rows, free_names
from fastlap.regression.formula.tokens import Token, source

# Python's words have the precedence of R's operators: x > 1 & z < 2 joins two comparisons.
LOGICAL = {"&": "and", "&&": "and", "|": "or", "||": "or", "!": "not"}
CONSTANTS = {"pi": "pi", "Inf": "inf"}  # R's, and their names in NumPy
TYPES = ("int", "float", "str", "bool", "object")
# Modules that users expect, and that a formula does not have. A call into one is an unknown function, not a column.
ABSENT_MODULES = ("pd", "numpy", "math", "scipy", "stats", "special")


@dataclass(frozen=True)
class Expression:
    """A factor as it is written. Two expressions are the same factor if they have the same name.

    Attributes
    ----------
    name
        Its text in Python's standard spelling, which starts the names of its coefficients.
    tree
        Its syntax.
    columns
        The name of each column that it mentions, by the identifier that stands for it in the tree.
    across_rows
        The text of a part that may depend on other rows, if there is one.
    """

    name: str
    tree: ast.expr = field(compare=False)
    columns: dict[str, str] = field(compare=False)
    across_rows: str | None = field(default=None, compare=False)

    @property
    def is_column(self) -> bool:
        """Whether it is one column as it stands."""
        return isinstance(self.tree, ast.Name) and self.tree.id in self.columns


def column_expression(column: str) -> Expression:
    return Expression(column, ast.Name(column, ast.Load()), {column: column})


def parse_expression(tokens: list[Token], columns: Collection[str]) -> Expression:
    """The factor that these tokens spell, in a frame with these columns."""
    if not tokens:
        raise FormulaError("The formula has empty braces. Put an expression in them, as in {x**2}.")
    if len(tokens) == 1 and tokens[0].kind in ("name", "quoted"):
        name = tokens[0].text.strip("`")
        if name in columns:
            return column_expression(name)
        is_attribute_of_column = "." in name and name.partition(".")[0] in columns  # as day.dt.year is
        if not is_attribute_of_column:
            raise unknown_column(name, columns)
    code, placeholders = _python_code(tokens, columns)
    try:
        resolver = _Resolver(columns, placeholders)
        tree = ast.fix_missing_locations(resolver.visit(ast.parse(code, mode="eval").body))
        return Expression(ast.unparse(tree), tree, resolver.found, across_rows(tree, resolver.found))
    except SyntaxError:
        raise invalid_expression(source(tokens)) from None
    except RecursionError:
        raise FormulaError(
            f"The term that starts {reprlib.repr(source(tokens))} is too long to parse. Compute it as a column."
        ) from None


def _python_code(tokens: list[Token], columns: Collection[str]) -> tuple[str, dict[str, str]]:
    """The tokens as Python, and the name that each placeholder in that stands for, as it was written."""
    tokens = without_infixes(tokens)
    texts = [token.text for token in tokens]
    # A lambda or a comprehension is Python throughout, so & and | keep Python's meaning in a term that has one.
    has_python_scope = any(word in texts and word not in columns for word in ("lambda", "for"))
    code = ""
    placeholders: dict[str, str] = {}
    for token, following in zip(tokens, [*texts[1:], ""], strict=True):
        text = token.text
        if name := _dotted_name_of_r(token, following) or _column_needing_placeholder(token, following, columns):
            placeholder = f"_name_{len(placeholders)}"
            placeholders[placeholder] = name
            text = placeholder + text.removeprefix(name)
        elif text.endswith("L") and text[:-1].isdecimal():  # R's integer
            text = text[:-1]
        elif text == "^":
            text = "**"
        elif not has_python_scope:
            text = LOGICAL.get(text, text)
        is_string_prefix = text in ("r", "f", "b") and following.startswith(("'", '"'))
        code += text if is_string_prefix else f"{text} "
    return code, placeholders


def _dotted_name_of_r(token: Token, following: str) -> str | None:
    """A function such as as.factor, or an option such as Boundary.knots, neither of which Python can spell."""
    is_function = following == "(" and token.text.startswith(("as.", "is."))
    is_option = following == "=" and "." in token.text
    return token.text if token.kind == "name" and (is_function or is_option) else None


def _column_needing_placeholder(token: Token, following: str, columns: Collection[str]) -> str | None:
    """The column that starts a token, if Python cannot spell it: `body mass`, or Sepal.Length in Sepal.Length.abs()."""
    if token.kind == "quoted":
        return token.text
    if token.kind != "name":
        return None
    column = token.text.rpartition(".")[0] if following == "(" else token.text
    while column and column not in columns:
        column = column.rpartition(".")[0]
    is_python_name = column.isascii() and column.isidentifier() and not keyword.iskeyword(column)
    return None if is_python_name or not column else column


class _Resolver(ast.NodeTransformer):
    """Tells columns from functions, so that a column may be called C or scale, and writes logic as pandas does."""

    def __init__(self, columns: Collection[str], placeholders: dict[str, str]) -> None:
        self.columns = columns
        self.placeholders = placeholders
        self.found: dict[str, str] = {}  # the columns that the tree mentions, by their identifiers

    def _column(self, identifier: str, column: str) -> ast.Name:
        if column not in self.columns:
            raise unknown_column(column, self.columns)
        self.found[identifier] = column
        return ast.Name(identifier, ast.Load())

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if written := self.placeholders.get(node.id):
            column = written.strip("`")
            return self._column(column if column.isidentifier() else written, column)
        if node.id in ("TRUE", "FALSE") and node.id not in self.columns:
            return ast.Constant(node.id == "TRUE")
        if node.id in CONSTANTS and node.id not in self.columns:
            return ast.Attribute(ast.Name("np", ast.Load()), CONSTANTS[node.id], ast.Load())
        return self._column(node.id, node.id)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if isinstance(node.value, ast.Name):
            owner = node.value.id
            if is_module_member(owner, node.attr) or (owner in MODULES and owner not in self.columns):
                return node
            if owner not in self.columns and owner not in self.placeholders:
                raise unknown_column(ast.unparse(node), self.columns)
        node.value = self.visit(node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = ast.unparse(node.func)
        if name == "Q" and len(node.args) == 1 and isinstance(node.args[0], ast.Constant):
            return self._column(ast.unparse(node), str(node.args[0].value))
        owner = name.partition(".")[0]
        if isinstance(node.func, ast.Name):
            name = node.func.id = self.placeholders.get(name, name)
            if name not in NAMESPACE and name not in FITTERS:
                raise unknown_function(name, [*NAMESPACE, *FITTERS, "offset", "Surv", "cbind"])
        elif owner in ABSENT_MODULES and owner not in self.columns:
            raise unknown_function(name)
        elif name.count(".") == 1 and owner == "np" and owner not in self.columns and not hasattr(np, name[3:]):
            raise unknown_function(name, [f"np.{known}" for known in np.__all__])
        else:
            node.func = self.visit(node.func)
        if name == "I" and node.keywords:
            raise invalid_expression(ast.unparse(node))
        node.args = [self._argument(name, position, argument) for position, argument in enumerate(node.args)]
        for option in node.keywords:
            option.arg = self.placeholders.get(str(option.arg), option.arg)
            if isinstance(option.value, ast.Name) and option.value.id in {"T", "F"}.difference(self.columns):
                option.value = ast.Constant(option.value.id == "T")
            option.value = self._argument(name, 1, option.value)  # a keyword is treated as the second argument is
        return node

    def _argument(self, function: str, position: int, node: ast.expr) -> ast.expr:
        """A name is a column, except for contrasts, types, and functions given to a method, as in x.apply(abs)."""
        if not (isinstance(node, ast.Name) and node.id in NAMESPACE):
            return self.visit(node)
        if function == "C" and position == 1 and node.id in CONTRASTS:
            return node
        is_applied = position == 0 and function.endswith((".apply", ".map", ".transform"))
        is_contrast = position > 0 and function in ("C", "hashed")
        if node.id not in self.columns and (is_applied or is_contrast or node.id in TYPES):
            return node
        return self.visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        operator = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        result: ast.expr = self.visit(node.values[0])
        for operand in node.values[1:]:
            result = ast.BinOp(result, operator, self.visit(operand))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return ast.UnaryOp(ast.Invert() if isinstance(node.op, ast.Not) else node.op, self.visit(node.operand))

    def visit(self, node: ast.AST) -> ast.expr:
        if not isinstance(node, (ast.Lambda, *COMPREHENSIONS)):
            return super().visit(node)
        # Python runs a lambda or a comprehension as it stands. Only the columns that it takes from outside are noted.
        for name in free_names(node):
            if name.id in self.columns or name.id in self.placeholders:
                name.id = ast.unparse(self.visit_Name(name))
        return node
