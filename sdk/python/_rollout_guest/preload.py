"""Does at build time what the author's functions would otherwise do again in every fresh instance."""

import ast
import contextlib
import importlib
import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from .syntax import expects_import_error

# What everyday calls import on first use, by the module that makes the call.
_LAZY = {
    "codecs": [
        f"encodings.{name}"
        for name in ("ascii", "latin_1", "cp1252", "utf_8_sig", "utf_16", "utf_16_le", "unicode_escape")
    ],
    "collections": ["copy", "heapq"],
    "datetime": ["_strptime"],
    "requests": ["netrc", "encodings.idna"],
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
_MATHS = [
    "It is 1,234.5",
    r"So \boxed{\frac{3\sqrt{2}}{4} - 2\pi}.",
    r"$x^2 + 2x - \sin(x) \cdot \log_2 8$",
    r"$(x+1)^2$",
    r"$y = 2x + 3$",
    r"$x \leq 5$",
    r"$(-\infty, 2] \cup (3, 4)$",
    r"$\{1, -2, 3 + 4i\}$",
    r"$\begin{pmatrix} 1 \\ 2/3 \end{pmatrix}$",
    r"$\text{east}$",
    r"$50\%$",
    r"$30^\circ$",
]
_warm: list[ModuleType] = []


def lazy_imports() -> None:
    for name in [name for module, names in _LAZY.items() if module in sys.modules for name in names]:
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(name)


def warm_up_libraries() -> None:
    """math-verify builds its parser's tables, and imports much of SymPy, in its first calls. They would time out."""
    library: Any = sys.modules.get("math_verify")
    if library and library not in _warm:
        _warm.append(library)
        with contextlib.suppress(Exception):
            parsed = [library.parse(text) for text in _MATHS]
            for index, gold in enumerate(parsed):
                library.verify(gold, parsed[index - 1])


def import_ahead(node: ast.stmt, module: ModuleType, file: str) -> list[BaseException]:
    """Does the imports inside a statement's functions, and gives the errors that they are not ready for."""
    errors: list[BaseException] = []
    for statement, optional in _late_imports(node, in_function=False, optional=False):
        # Running the statement itself puts the author's line in the traceback.
        code = compile(ast.Module([statement], []), file, "exec")
        try:
            exec(code, {"__name__": module.__name__, "__package__": module.__package__})
        except Exception as error:
            errors += [] if optional else [error]
    return errors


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
        guarded = isinstance(node, ast.Try) and child in node.body and expects_import_error(node)
        yield from _late_imports(child, in_function, optional or guarded)


def compile_patterns(tree: ast.stmt, module: ModuleType) -> None:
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
