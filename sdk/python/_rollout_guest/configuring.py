"""Finds the statements of one of the author's modules that change another, as `rewards.SCALE = 5` does."""

import ast
import os
from collections.abc import Iterator, Sequence
from copy import deepcopy

from .changes import Changes, is_random
from .own_modules import OwnModule, OwnModules
from .statements import Statement
from .syntax import Import


def configuring(own: OwnModule, needed: Sequence[Statement], modules: OwnModules) -> Iterator[Statement]:
    """Those that change a module from which `needed` imports."""
    for name in {module for each in needed for module, _ in _imports(each.node)}:
        spec = modules.find_spec(name)
        if spec is None or spec.origin is None or os.path.normpath(spec.origin) == own.file:
            continue
        try:
            changes = Changes(ast.parse(spec.loader.get_data(spec.origin)).body, modules.neighbours)  # type: ignore[union-attr]
        except SyntaxError:
            # Importing it says so.
            continue
        bound = [names for each in own.statements.all for module, names in _imports(each.node) if module == name]
        in_its_terms = _InTermsOf({here: there for here, there in bound})
        for each in own.statements.all:
            made = changes.made_by(ast.fix_missing_locations(in_its_terms.visit(deepcopy(each.node))))
            if any(it and not (doubt or it.startswith(".") or is_random(it)) for it, doubt in made):
                yield each
        # As `library.register(TABLE)` does, which only the importer's own names explain.
        for here, there in bound:
            if there not in changes.origins.definitions:
                yield from own.statements.changing(here)


def _imports(node: ast.stmt) -> Iterator[tuple[str, tuple[str, str | None]]]:
    """A module, and a name here with what it stands for there: one of its names, or the module itself."""
    for alias in node.names if isinstance(node, Import) else ():
        here = alias.asname or alias.name
        if isinstance(node, ast.Import):
            yield alias.name, (here, None)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module, (here, alias.name)
            yield f"{node.module}.{alias.name}", (here, None)


class _InTermsOf(ast.NodeTransformer):
    """Rewrites a statement as if it were in the other module. Its own names get a leading dot."""

    def __init__(self, names: dict[str, str | None]) -> None:
        self.names = names

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name(self.names.get(node.id) or f".{node.id}", node.ctx)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if self.names.get(ast.unparse(node.value), "") is not None:
            return self.generic_visit(node)
        name = ast.Name(node.attr, ast.Load())
        # Binding one of its names changes it as much as changing that name's value does.
        return name if isinstance(node.ctx, ast.Load) else ast.Attribute(name, "value", node.ctx)

    def visit_Global(self, node: ast.Global) -> ast.AST:
        return ast.Pass()
