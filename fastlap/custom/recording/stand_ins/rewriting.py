"""Rewrites the branches at some lines of a function, so that both their arms can be recorded.

The new code calls `forks.Forks`, and does what the old did wherever a test does not depend on a parameter. An arm may
only assign to names and entries, and may end with a `return` or an `append` if the other arm ends likewise.
"""

import __future__

import ast
import copy
import functools
import itertools
import linecache
from collections.abc import Iterator
from types import CodeType
from typing import Any

FORKS = "__forks__"  # the name by which the new code reaches them
_RESULT = "__result__"  # holds what an arm returns or appends

# TEST, FIRST and SECOND are replaced once this is parsed.
_FORK = f"""
with {FORKS}.fork(TEST) as {{fork}}:
    if {{fork}}.enters_first(locals(), {{names}}):
        FIRST
    if {{fork}}.is_open:
        [{{targets}}] = {{fork}}.turn(locals())
    if {{fork}}.enters_second():
        SECOND
    if {{fork}}.is_open:
        [{{targets}}] = {{fork}}.join(locals())
"""


class _MustBranch(Exception):
    """An arm does something that cannot be done on a condition."""


def rewritten(code: CodeType, lines: frozenset[int]) -> CodeType:
    """The code with forks at these lines of its file. It is the code itself if there are none, or it has no source."""
    lines &= {number for inner in _codes_in(code) for _, _, number in inner.co_lines()}
    return (_rewritten(code, code.co_filename, lines) if lines else None) or code


@functools.lru_cache(maxsize=256)
def _rewritten(code: CodeType, file: str, lines: frozenset[int]) -> CodeType | None:
    """The file is part of the cache's key, since like code from two files is equal."""
    try:
        module = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return None
    holders = [one for one in module.body if code.co_firstlineno <= (one.end_lineno or 0)][:1]
    imports = [one for one in ast.walk(module) if isinstance(one, ast.Import | ast.ImportFrom) and not one.col_offset]
    # A method of an imported name compiles differently, unless the import was compiled apart, as in a notebook.
    for before in (imports, []):
        if _compiled([*before, *holders], code) == code:  # or else the file has changed
            rewriter = _Rewriter(lines)
            new = _compiled([*before, *map(rewriter.visit, holders)], code)
            return new if new and rewriter.forks and new.co_freevars == code.co_freevars else None
    return None


def _compiled(statements: list[Any], like: CodeType) -> CodeType | None:
    """The one piece of code in these statements that has the name and the first line of `like`."""
    module, flags = ast.Module(statements, []), like.co_flags & __future__.annotations.compiler_flag
    try:
        whole = compile(ast.fix_missing_locations(module), like.co_filename, "exec", flags, dont_inherit=True)
    except SyntaxError:
        return None
    place = like.co_qualname, like.co_firstlineno
    found = [code for code in _codes_in(whole) if (code.co_qualname, code.co_firstlineno) == place]
    return found[0] if len(found) == 1 else None


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes_in(inner)


class _Rewriter(ast.NodeTransformer):
    """Turns each `if` whose test is at one of the lines into a fork, if its arms allow that."""

    def __init__(self, lines: frozenset[int]) -> None:
        self._lines, self._globals, self.forks = lines, set[str](), 0

    def _is_chosen(self, node: ast.If | ast.IfExp) -> bool:
        return not self._lines.isdisjoint(range(node.lineno, (node.test.end_lineno or 0) + 1))

    def visit_Global(self, node: ast.Global) -> ast.Global:
        self._globals.update(node.names)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.body = _without_early_exits(node.body, ast.Return)
        return self.generic_visit(node)

    def visit_For(self, node: ast.For) -> ast.AST:
        node.body = _without_early_exits(node.body, ast.Continue)
        return self.generic_visit(node)

    def visit_If(self, node: ast.If) -> Any:
        return self._forked(node, _fork_and_ending) or self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        return self._forked(node, lambda expression, _: _InArm().visit(expression)) or self.generic_visit(node)

    def _forked(self, node: ast.If | ast.IfExp, rewrite: Any) -> Any:
        if not self._is_chosen(node):
            return None
        try:
            new = rewrite(copy.deepcopy(node), self._globals)
        except _MustBranch:
            return None
        self.forks += 1
        return new


def _without_early_exits(block: list[ast.stmt], kind: type[ast.Return | ast.Continue]) -> list[ast.stmt]:
    """A function's or a loop's body, in which what follows an arm that leaves it has become the other arm."""
    for index, one in enumerate(block):
        if kind is ast.Continue and isinstance(one, ast.Continue):
            return block[:index] or [ast.Pass()]
        if isinstance(one, ast.If) and (one is block[-1] or isinstance(one.body[-1], kind)):
            one.orelse = _without_early_exits(one.orelse + block[index + 1 :], kind)
            one.body = _without_early_exits(one.body, kind)
            return block[: index + 1]
    return block


def _fork_and_ending(node: ast.If, global_names: set[str]) -> list[ast.stmt]:
    """If all arms end alike but for a value, that ending is done once, after them."""
    arms: list[Any] = list(_innermost_arms([node]))
    endings = [_ending(arm[-1]) if arm else None for arm in arms]
    after = []
    if all(endings) and len({ending[0] for ending in endings if ending}) == 1:
        for arm, ending in zip(arms, filter(None, endings), strict=True):
            arm[-1] = ast.copy_location(ast.Assign([ast.Name(_RESULT, ast.Store())], ending[1]), arm[-1])
        after = _parsed(ending[0], node)
    if not global_names.isdisjoint(_assigned(node)):
        raise _MustBranch
    return [_InArm().visit(node), *after]


def _innermost_arms(block: list[ast.stmt]) -> Iterator[list[ast.stmt]]:
    if block and isinstance(last := block[-1], ast.If):
        yield from _innermost_arms(last.body)
        yield from _innermost_arms(last.orelse)
    else:
        yield block


def _ending(statement: ast.stmt) -> tuple[str, ast.expr] | None:
    """A `return` or an `append` as source that takes the result, and the value that it had."""
    match statement:
        case ast.Return(ast.expr() as value):
            return f"return {_RESULT}", value
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [value], [])):
            return f"{name}.append({_RESULT})", value
    return None


def _assigned(node: ast.If) -> list[str]:
    """The names that its statements assign to. Those of a comprehension are its own."""
    statements = [one for one in ast.walk(node) if isinstance(one, ast.Assign | ast.AugAssign)]
    parts = [part for one in statements for target in _targets(one) for part in ast.walk(target)]
    return sorted({part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)})


def _targets(statement: ast.Assign | ast.AugAssign) -> list[ast.expr]:
    return statement.targets if isinstance(statement, ast.Assign) else [statement.target]


class _InArm(ast.NodeTransformer):
    """Rewrites a branch and all that is in it, which may now run where Python would not have run it."""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    def generic_visit(self, node: ast.AST) -> Any:
        is_other_statement = isinstance(node, ast.stmt) and not isinstance(node, ast.Assign | ast.AugAssign | ast.Pass)
        if is_other_statement or isinstance(node, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await):
            raise _MustBranch
        return super().generic_visit(node)

    def visit_If(self, node: ast.If) -> Any:
        names, fork = _assigned(node), f"__fork_{next(self._numbers)}__"
        (new,) = _parsed(_FORK.format(fork=fork, names=tuple(names), targets=", ".join(names)), node)
        new.items[0].context_expr.args = [self.visit(_as_choices(node.test))]
        new.body[0].body = [self.visit(one) for one in node.body]
        new.body[2].body = [self.visit(one) for one in node.orelse] or [ast.Pass()]
        return new

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        no_arguments = ast.arguments([], [], None, [], [], None, [])
        arms = [ast.Lambda(no_arguments, self.visit(arm)) for arm in (node.body, node.orelse)]
        return ast.copy_location(_call("choose", self.visit(_as_choices(node.test)), *arms), node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if any(keyword.arg == "out" for keyword in node.keywords):
            raise _MustBranch
        self.generic_visit(node)
        node.func = _call("harmless", node.func)
        return node

    def visit_Assign(self, node: ast.Assign | ast.AugAssign) -> ast.stmt:
        self.generic_visit(node)
        match node, _targets(node):
            case _, [ast.Subscript(container, key)] if not any(isinstance(one, ast.Slice) for one in ast.walk(key)):
                return ast.copy_location(ast.With([ast.withitem(_call("storing", container, key))], [node]), node)
            case ast.AugAssign(), [ast.Name(name)]:
                node.value = _call("for_number", ast.Name(name, ast.Load()), node.value)
                return node
            case ast.Assign(), targets if all(map(_is_names, targets)):
                return node
        raise _MustBranch

    visit_AugAssign = visit_Assign


def _is_names(target: ast.expr) -> bool:
    return isinstance(target, ast.Name) or (isinstance(target, ast.Tuple) and all(map(_is_names, target.elts)))


def _as_choices(test: ast.expr) -> ast.expr:
    """A test of the same truth without `and`, `or`, `not` or a chain of comparisons, each of which is a branch."""
    yes, no = ast.Constant(True), ast.Constant(False)
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            return ast.IfExp(operand, no, yes)
        case ast.BoolOp(operator, [first, *others]):
            rest = ast.IfExp(ast.BoolOp(operator, others) if others[1:] else others[0], yes, no)
            return ast.IfExp(first, rest, no) if isinstance(operator, ast.And) else ast.IfExp(first, yes, rest)
        case ast.Compare(left, [operator, *operators], [middle, *others]) if operators:
            rest = ast.IfExp(ast.Compare(copy.deepcopy(middle), operators, others), yes, no)
            return ast.IfExp(ast.Compare(left, [operator], [middle]), rest, no)
    return test


def _call(method: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(FORKS, ast.Load()), method, ast.Load()), list(args), [])


def _parsed(source: str, place: ast.AST) -> list[Any]:
    module = ast.parse(source)
    for node in ast.walk(module):
        ast.copy_location(node, place)
    return module.body
