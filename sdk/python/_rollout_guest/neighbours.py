"""The syntax of the author's other modules, which is read to tell what their functions do."""

import ast
from collections.abc import Callable, Iterable, Iterator

from .syntax import Import


class Neighbours:
    def __init__(self, read: Callable[[str], bytes | None]) -> None:
        """`read` gives the source of one of the author's modules by its name, and `None` for any other."""
        self._read = read
        self._nodes: dict[str, list[ast.AST] | None] = {}

    def __contains__(self, module: str) -> bool:
        return self._nodes_of(module) is not None

    def imported_by(self, nodes: Iterable[ast.AST]) -> list[ast.AST]:
        """The nodes of the modules that these import, and of those that they import in turn."""
        found: dict[str, list[ast.AST]] = {}
        pending = list(_modules_named(nodes, ""))
        while pending:
            if (module := pending.pop()) not in found and (its := self._nodes_of(module)):
                found[module] = its
                pending += _modules_named(its, module)
        return [node for its in found.values() for node in its]

    def _nodes_of(self, module: str) -> list[ast.AST] | None:
        if module not in self._nodes:
            source = self._read(module)
            try:
                tree = None if source is None else ast.parse(source)
            except SyntaxError:
                # Importing it says so.
                tree = ast.Module([], [])
            kinds = ast.stmt | ast.Call | ast.NamedExpr | ast.arg | ast.comprehension | ast.withitem
            self._nodes[module] = [node for node in ast.walk(tree) if isinstance(node, kinds)] if tree else None
        return self._nodes[module]


def _modules_named(nodes: Iterable[ast.AST], importer: str) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, Import):
            bases: list[list[str]] = [[]]
            if isinstance(node, ast.ImportFrom):
                parts = importer.split(".")
                # The importer may be a module or a package.
                above = [parts[: -node.level], parts[: len(parts) + 1 - node.level]] if node.level else [[]]
                bases = [[*each, node.module or ""] for each in above]
            for base in bases:
                paths = [base, *([*base, alias.name] for alias in node.names)]
                yield from filter(None, (".".join(filter(None, path)) for path in paths))
