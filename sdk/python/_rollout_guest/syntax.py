"""Small questions about a syntax tree."""

import ast
import re
from collections.abc import Iterator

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
