"""Does at build time what the author's functions would otherwise do again in every fresh instance."""

import ast
import contextlib
import importlib
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

# What everyday calls import on first use, by the module that makes the call.
_LAZY = {
    "codecs": [
        f"encodings.{name}"
        for name in ("ascii", "latin_1", "cp1252", "utf_8_sig", "utf_16", "utf_16_le", "unicode_escape")
    ],
    "collections": ["copy", "heapq"],
    "datetime": ["_strptime"],
    "traceback": ["ast", "tokenize", "unicodedata", "_suggestions"],
}
# Where each function of `re` takes its flags.
_FLAGS_POSITION = {
    "compile": 1,
    "findall": 2,
    "finditer": 2,
    "fullmatch": 2,
    "match": 2,
    "search": 2,
    "split": 3,
    "sub": 4,
    "subn": 4,
}


def preload(own_folders: Sequence[str]) -> None:
    prefixes = tuple(f"{folder}/" for folder in own_folders)
    done: set[str] = set()
    while pending := sys.modules.keys() - done:
        for name in sorted(pending):
            done.add(name)
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            if isinstance(file, str) and file.startswith(prefixes) and file.endswith(".py"):
                tree = ast.parse(Path(file).read_bytes(), file)
                _import_ahead(tree, sys.modules[name], file)
                _compile_patterns(tree, sys.modules[name])
            for lazy in _LAZY.get(name, ()):
                with contextlib.suppress(ModuleNotFoundError):
                    importlib.import_module(lazy)


def _import_ahead(tree: ast.Module, module: ModuleType, file: str) -> None:
    for statement, optional in _late_imports(tree, in_function=False, optional=False):
        # Running the statement itself puts the author's line in the traceback.
        code = compile(ast.Module([statement], []), file, "exec")
        try:
            exec(code, {"__name__": module.__name__, "__package__": module.__package__})
        except Exception:
            if not optional:
                raise


def _late_imports(node: ast.AST, in_function: bool, optional: bool) -> Iterator[tuple[ast.stmt, bool]]:
    """The imports inside functions, and whether the code is ready for each to fail."""
    if isinstance(node, ast.Import | ast.ImportFrom) and in_function:
        yield node, optional
    if isinstance(node, ast.If) and re.search(
        r"TYPE_CHECKING|__main__|sys\.(platform|version)", ast.unparse(node.test)
    ):
        optional = True
    in_function = in_function or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    for child in ast.iter_child_nodes(node):
        guarded = isinstance(node, ast.Try) and child in node.body and any(map(_expects_import_error, node.handlers))
        yield from _late_imports(child, in_function, optional or guarded)


def _expects_import_error(handler: ast.ExceptHandler) -> bool:
    # `except Exception: return 0.0` does not count: it would turn a missing package into scores of zero.
    return handler.type is not None and bool(re.search("ImportError|ModuleNotFoundError", ast.unparse(handler.type)))


def _compile_patterns(tree: ast.Module, module: ModuleType) -> None:
    """Fills the cache of `re` for calls such as `re.search(pattern, text, re.DOTALL)`."""
    literals: dict[str, list[str]] = {name: [value] for name, value in vars(module).items() if type(value) is str}
    for node in ast.walk(tree):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=str(text))):
                literals.setdefault(name, []).append(text)
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Attribute(ast.Name("re"), function), args=[first, *_]) if (
                function in _FLAGS_POSITION
            ):
                flags = [each.value for each in node.keywords if each.arg == "flags"]
                flags += node.args[_FLAGS_POSITION[function] :]
                bits = 0
                for part in ast.walk(flags[0]) if flags else ():
                    if isinstance(part, ast.Attribute):
                        bits |= re.RegexFlag.__members__.get(part.attr, 0)
                patterns = literals.get(first.id, []) if isinstance(first, ast.Name) else [getattr(first, "value", "")]
                for pattern in patterns:
                    # A wrong guess only wastes an entry, and a bad pattern fails in the call that uses it.
                    with contextlib.suppress(re.error, TypeError, ValueError):
                        re.compile(pattern, bits)
