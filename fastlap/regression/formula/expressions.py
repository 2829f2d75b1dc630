"""Parses one factor of a formula, such as x or log(x^2 + 1), to a Python syntax tree."""

import ast
import keyword
from collections.abc import Collection
from dataclasses import dataclass, field

from fastlap.regression.formula.errors import FormulaError, unknown_column, unknown_function
from fastlap.regression.formula.namespace import CONTRASTS, FITTERS, MODULES, NAMESPACE, is_module_member
from fastlap.regression.formula.row_wise import COMPREHENSIONS, across_rows, free_names
from fastlap.regression.formula.tokens import Token, source

# Python's words have the precedence of R's operators: x > 1 & z < 2 joins two comparisons.
LOGICAL = {"&": "and", "&&": "and", "|": "or", "||": "or", "!": "not"}
TYPES = ("int", "float", "str", "bool", "object")


@dataclass(frozen=True)
class Expression:
    """Two expressions are the same factor if they have the same name."""

    name: str
    tree: ast.expr = field(compare=False)
    columns: dict[str, str] = field(compare=False)  # by their identifiers in the tree
    across_rows: str | None = field(default=None, compare=False)  # the part that may depend on other rows


def column_expression(column: str) -> Expression:
    return Expression(column, ast.Name(column, ast.Load()), {column: column})


def parse_expression(tokens: list[Token], columns: Collection[str]) -> Expression:
    if not tokens:
        raise FormulaError("The formula has empty braces. Put an expression in them, as in {x**2}.")
    if len(tokens) == 1 and tokens[0].kind in ("name", "quoted"):
        if (name := tokens[0].text.strip("`")) in columns:
            return column_expression(name)
        if name.rpartition(".")[0].partition(".")[0] not in columns:  # else an attribute, such as day.dt.year
            raise unknown_column(name, columns)
    code, quoted = _python_code(tokens, columns)
    try:
        tree = ast.parse(code, mode="eval").body
    except SyntaxError:
        raise FormulaError(
            f"{source(tokens)} is not a valid expression. Inside a term, write Python, as in I(2 * x**2 + 1)."
        ) from None
    resolver = _Resolver(columns, quoted)
    tree = ast.fix_missing_locations(resolver.visit(tree))
    return Expression(ast.unparse(tree), tree, resolver.found, across_rows(tree, resolver.found))


def _python_code(tokens: list[Token], columns: Collection[str]) -> tuple[str, dict[str, str]]:
    """Python's spelling of R's operators, and placeholders for the names that Python would not accept."""
    texts = [token.text for token in tokens]
    has_python_scope = any(word in texts and word not in columns for word in ("lambda", "for"))
    words: list[str] = []
    quoted: dict[str, str] = {}
    for token, following in zip(tokens, [*texts[1:], ""], strict=True):
        text = token.text
        if text == "%in%":
            raise FormulaError(f"%in% does not test membership here, in {source(tokens)}. Write g.isin(['a', 'b']).")
        if token.kind == "quoted" or (token.kind == "name" and _odd_column(text, following, columns)):
            column = text if token.kind == "quoted" else _odd_column(text, following, columns)
            placeholder = f"_column_{len(quoted)}"
            quoted[placeholder], text = column, placeholder + text.removeprefix(column)
        elif token.kind == "name" and following == "(" and text.startswith(("as.", "is.")):
            raise unknown_function(text)
        elif text == "^":
            text = "**"
        elif not has_python_scope:
            text = LOGICAL.get(text, text)
        words.append(text if following[:1] in ("'", '"') and text in ("r", "f", "b") else f"{text} ")
    return "".join(words), quoted


def _odd_column(name: str, following: str, columns: Collection[str]) -> str:
    """The column that starts a dotted name, if Python cannot spell it: Sepal.Length in Sepal.Length.abs()."""
    column = name.rpartition(".")[0] if following == "(" else name
    while column and column not in columns:
        column = column.rpartition(".")[0]
    return "" if column.isascii() and column.isidentifier() and not keyword.iskeyword(column) else column


class _Resolver(ast.NodeTransformer):
    """Tells columns from functions, so that a column may be called C or scale, and writes logic as pandas does."""

    def __init__(self, columns: Collection[str], quoted: dict[str, str]) -> None:
        self.columns, self.quoted = columns, quoted
        self.found: dict[str, str] = {}

    def _column(self, identifier: str, column: str) -> ast.Name:
        if column not in self.columns:
            raise unknown_column(column, self.columns)
        self.found[identifier] = column
        return ast.Name(identifier, ast.Load())

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if written := self.quoted.get(node.id):
            column = written.strip("`")
            return self._column(column if column.isidentifier() else written, column)
        if node.id in ("TRUE", "FALSE") and node.id not in self.columns:
            return ast.Constant(node.id == "TRUE")
        return self._column(node.id, node.id)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if isinstance(node.value, ast.Name):
            owner = node.value.id
            if is_module_member(owner, node.attr) or (owner in MODULES and owner not in self.columns):
                return node
            if owner not in self.columns and owner not in self.quoted:
                raise unknown_column(ast.unparse(node), self.columns)
        node.value = self.visit(node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = ast.unparse(node.func)
        if name == "Q" and len(node.args) == 1 and isinstance(node.args[0], ast.Constant):
            return self._column(ast.unparse(node), str(node.args[0].value))
        owner = name.partition(".")[0]
        if isinstance(node.func, ast.Name):
            if name not in NAMESPACE and name not in FITTERS:
                raise unknown_function(self.quoted.get(name, name))
        elif owner in ("pd", "numpy", "math", "scipy", "stats", "special") and owner not in self.columns:
            raise unknown_function(name)
        else:
            node.func = self.visit(node.func)
        node.args = [self._argument(node, position, argument) for position, argument in enumerate(node.args)]
        for option in node.keywords:
            option.value = self._argument(node, 1, option.value)
        return node

    def _argument(self, call: ast.Call, position: int, node: ast.expr) -> ast.expr:
        """A name is a column, except for contrasts, types, and functions given to a method, as in x.apply(abs)."""
        if isinstance(node, ast.Name) and node.id in NAMESPACE:
            function = ast.unparse(call.func)
            if function == "C" and position == 1 and node.id in CONTRASTS:
                return node
            takes_functions = function == "C" if position else function.endswith((".apply", ".map", ".transform"))
            if node.id not in self.columns and (takes_functions or node.id in TYPES):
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
            if name.id in self.columns or name.id in self.quoted:
                name.id = ast.unparse(self.visit_Name(name))
        return node
