"""Small questions about a syntax tree."""

import ast
import re
from collections.abc import Iterable, Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
Import = ast.Import | ast.ImportFrom


def last_name(node: ast.expr) -> str:
    """`c` for `c` and for `a.b.c`."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def root_name(node: ast.AST) -> str:
    """`a` for `a.b[c](d)`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call | ast.Starred):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def imported_package(node: Import) -> str:
    """`a` for `import a.b` and `from a.b import c`. Empty for a relative import."""
    if isinstance(node, ast.ImportFrom):
        return "" if node.level else (node.module or "").partition(".")[0]
    return node.names[0].name.partition(".")[0]


def run_at_once(node: ast.AST) -> Iterator[ast.AST]:
    """A node and all below it, but for the bodies of functions."""
    yield node
    children = node.decorator_list if isinstance(node, Function) else ast.iter_child_nodes(node)
    for child in () if isinstance(node, ast.Lambda) else children:
        yield from run_at_once(child)


def bindings(nodes: Iterable[ast.AST]) -> Iterator[tuple[list[ast.expr], ast.expr]]:
    """Targets, with the value that they get, or get a part of."""
    for node in nodes:
        match node:
            case ast.Assign(targets, value):
                yield targets, value
            case (
                ast.AnnAssign(target, value=ast.expr() as value)
                | ast.For(target, value)
                | ast.comprehension(target, value)
                | ast.NamedExpr(target, value)
                | ast.withitem(value, ast.expr() as target)
            ):
                yield [target], value


def arguments_for(function: Function, call: ast.Call) -> Iterator[tuple[str, ast.expr]]:
    """Each parameter, with what the call may give it."""
    spec = function.args
    positional = [each.arg for each in [*spec.posonlyargs, *spec.args]]
    yield from zip(reversed(positional), reversed(spec.defaults), strict=False)
    yield from ((each.arg, it) for each, it in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if it)
    if positional[:1] in (["self"], ["cls"]):
        own = positional.pop(0)
        # What a constructor changes of its own object is new.
        if isinstance(call.func, ast.Attribute) and function.name not in ("__init__", "__post_init__"):
            yield own, call.func.value
    named = [*positional, *(each.arg for each in spec.kwonlyargs)]
    rest = [each.arg for each in (spec.vararg, spec.kwarg) if each]
    is_in_place = True
    for index, value in enumerate(call.args):
        is_in_place = is_in_place and not isinstance(value, ast.Starred)
        names = (positional[index : index + 1] or rest) if is_in_place else named + rest
        yield from ((name, value) for name in names)
    for each in call.keywords:
        names = named + rest if each.arg is None else [each.arg] if each.arg in named else rest
        yield from ((name, each.value) for name in names)


def is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def expects_import_error(node: ast.AST) -> bool:
    # `except Exception: return 0.0` does not count: it would turn a missing package into scores of zero.
    kinds = [ast.unparse(each.type) for each in node.handlers if each.type] if isinstance(node, ast.Try) else []
    return any(re.search("ImportError|ModuleNotFoundError", kind) for kind in kinds)


def assignment(name: str, value: ast.expr) -> ast.stmt:
    return ast.fix_missing_locations(ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), value))


def parsed(source: str, place: ast.AST) -> ast.stmt:
    statement = ast.parse(source).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement
