"""Which of a module's top-level statements a name depends on."""

import __future__

import ast
import builtins
import dis
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from types import CodeType

from .changes import Changes, variable
from .syntax import Definition, Function, last_name, run_at_once

_LOADS = {"LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"}
_STORES = {"STORE_NAME", "STORE_GLOBAL"}
# Where Python keeps a module's annotations.
_ANNOTATIONS = {"__annotate__", "__annotations__", "__conditional_annotations__"}


class Statement:
    def __init__(self, node: ast.stmt, position: int, file: str, flags: int) -> None:
        self.node = node
        self.position = position
        self.code = compile(ast.Module([node], []), file, "exec", flags, dont_inherit=True)
        self.binds = _names(self.code, _STORES) - _ANNOTATIONS
        # What `for` and `with` bind is no other statement's.
        reads = _names(self.code, _LOADS)
        self.reads_now = reads - set(_loop_variables(node)) - _ANNOTATIONS
        self.reads_later: set[str] = set()
        for code in _nested(self.code):
            if not (code.co_name == "__annotate__" and isinstance(node, Function)):
                self.reads_later |= _names(code, _LOADS) - _ANNOTATIONS
        self.reads_later |= set(_variables_read(node))

    @property
    def replaces(self) -> bool:
        """Whether the names that it binds owe nothing more to earlier statements."""
        return isinstance(self.node, ast.Assign | ast.ClassDef | ast.ImportFrom | Function)


class Statements:
    def __init__(self, nodes: Sequence[ast.stmt], file: str) -> None:
        flags = 0
        for node in nodes:
            if isinstance(node, ast.ImportFrom) and node.module == "__future__":
                flags |= sum(getattr(__future__, alias.name).compiler_flag for alias in node.names)
        single = [each for node in nodes for each in _one_name_each(node)]
        # A bare string would be taken for the module's docstring.
        single = [node for node in single if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))]
        self.all = [Statement(node, position, file, flags) for position, node in enumerate(single)]
        self.bound = {name for each in self.all for name in each.binds}
        unbound = {name for each in self.all for name in each.reads_now | each.reads_later} - self.bound
        defined = {each.node.name for each in self.all if isinstance(each.node, Definition)}
        for each in self.all:
            # As in `globals()[name]`, for a reward that is chosen by its name.
            if "globals" in each.reads_now | each.reads_later:
                each.reads_later |= defined
            if isinstance(each.node, ast.ImportFrom) and each.node.names[0].name == "*":
                each.binds = unbound - vars(builtins).keys()

    def needed_for(self, names: Iterable[str], before: Statement | None = None) -> list[Statement]:
        """The statements that give these names their values, and all that those depend on, in the file's order."""
        end = len(self.all)
        pending = [(name, end if before is None else before.position) for name in names]
        asked = set(pending)
        needed: set[Statement] = set()
        while pending:
            for each in set(self._sources(*pending.pop())) - needed:
                needed.add(each)
                reads = {(name, each.position) for name in each.reads_now}
                # A function may be called at any time, and so see any of a name's values.
                reads |= {(name, -1) for name in each.reads_later}
                pending += reads - asked
                asked |= reads
        return sorted(needed, key=lambda each: each.position)

    def _sources(self, name: str, before: int) -> Iterator[Statement]:
        for each in reversed(self.all if before < 0 else self.all[:before]):
            if name in each.binds or name in self.changed_by[each]:
                yield each
                if before >= 0 and name in each.binds and each.replaces and name in self.bound:
                    return

    def with_needs(self, statement: Statement) -> list[Statement]:
        earlier = self.needed_for(statement.reads_now, before=statement)
        return sorted({*earlier, *self.needed_for(statement.reads_later), statement}, key=lambda each: each.position)

    @cached_property
    def changes(self) -> Changes:
        return Changes([each.node for each in self.all])

    @cached_property
    def changed_by(self) -> dict[Statement, set[str]]:
        return {each: self.changes.made_by(each.node) for each in self.all}


def _names(code: CodeType, operations: set[str]) -> set[str]:
    return {each.argval for each in dis.get_instructions(code) if each.opname in operations}


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


def _one_name_each(node: ast.stmt) -> list[ast.stmt]:
    if isinstance(node, ast.Import):
        return [ast.copy_location(ast.Import([alias]), node) for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [ast.copy_location(ast.ImportFrom(node.module, [alias], node.level), node) for alias in node.names]
    if isinstance(node, ast.AnnAssign):
        return [ast.copy_location(ast.Assign([node.target], node.value), node)] if node.value else []
    return [node]


def _variables_read(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        match node:
            case (
                ast.Subscript(owner, ast.Constant(str(key)), ast.Load())
                | ast.Call(ast.Attribute(owner, "get"), [ast.Constant(str(key)), *_])
                | ast.Call(owner, [ast.Constant(str(key)), *_])
            ) if last_name(owner) in ("environ", "getenv"):
                yield variable(key)


def _loop_variables(statement: ast.stmt) -> Iterator[str]:
    for node in run_at_once(statement):
        if isinstance(node, ast.For | ast.withitem):
            target = node.target if isinstance(node, ast.For) else node.optional_vars
            yield from (each.id for each in (ast.walk(target) if target else ()) if isinstance(each, ast.Name))
