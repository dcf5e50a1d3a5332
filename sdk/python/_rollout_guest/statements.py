"""Which of a module's top-level statements a name depends on."""

import __future__

import ast
import builtins
import dis
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from types import CodeType

from . import libraries
from .changes import EVERYTHING, Change, Changes, draw_from, seed_of, variable
from .neighbours import Neighbours
from .syntax import Definition, Function, Import, imported_package, is_main_guard, last_name, parsed, run_at_once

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


class Obstacle(Statement):
    """Stands for a statement of a script that may change what a reward uses, and that is not safe to run."""

    def __init__(self, original: Statement, name: str, call: ast.Call, file: str) -> None:
        super().__init__(parsed("pass", original.node), original.position, file, 0)
        self.original = original
        self.message = (
            f"{os.path.basename(file)}, line {original.node.lineno}, may change `{name}`, which the rewards use, in "
            f"`{ast.unparse(call.func)}`. The engine does not run it, since it may load a model, train or save. "
            "Hand it a `copy.deepcopy`, or move the rewards to a file with no trainer"
        )


class Statements:
    def __init__(self, nodes: Sequence[ast.stmt], file: str, neighbours: Neighbours, is_script: bool = False) -> None:
        self._file, self._neighbours, self._is_script = file, neighbours, is_script
        self._stand_ins: dict[tuple[Statement, str], Statement] = {}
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
            # As in `try: from fast import *`, which is there to replace what the file defines.
            elif any(isinstance(node, ast.alias) and node.name == "*" for node in run_at_once(each.node)):
                each.binds |= (unbound - vars(builtins).keys()) | defined

    def needed_for(self, names: Iterable[str], before: Statement | None = None) -> list[Statement]:
        """The statements that give these names their values, and all that those depend on, in the file's order."""
        needed = self._closure(names, len(self.all) if before is None else before.position, doubts=True)
        needed -= {each for each in needed if isinstance(each, Obstacle) and each.original in needed}
        return sorted(needed, key=lambda each: each.position)

    def _closure(self, names: Iterable[str], before: int, doubts: bool) -> set[Statement]:
        pending = [(name, before) for name in names]
        asked = set(pending)
        needed: set[Statement] = set()
        while pending:
            sources = set(self._sources(*pending.pop(), doubts)) - needed
            for each in sources.union(*map(self._earlier_draws, sources)) - needed:
                needed.add(each)
                reads = {(name, each.position) for name in each.reads_now}
                # A function may be called at any time, and so see any of a name's values.
                reads |= {(name, -1) for name in each.reads_later}
                pending += reads - asked
                asked |= reads
        return needed

    def _sources(self, name: str, before: int, doubts: bool) -> Iterator[Statement]:
        for each in reversed(self.all if before < 0 else self.all[:before]):
            if name in each.binds or not self.changed_by[each].isdisjoint((name, EVERYTHING)):
                yield each
                if before >= 0 and name in each.binds and each.replaces and name in self.bound:
                    return
            elif doubts and name in self._doubts[each]:
                yield self._if_safe(each, name)

    def changing(self, name: str) -> Iterator[Statement]:
        """Those that change a value in place, or may."""
        return (each for each in self._sources(name, -1, doubts=True) if name not in each.binds)

    def _if_safe(self, statement: Statement, name: str) -> Statement:
        """A statement that only may change `name`, or else the obstacle that it is."""
        if (statement, name) not in self._stand_ins:
            calls = self._doubts[statement][name]
            is_safe = not self._is_script or not self._may_train(statement, name)
            self._stand_ins[statement, name] = statement if is_safe else Obstacle(statement, name, calls[0], self._file)
        return self._stand_ins[statement, name]

    def _may_train(self, statement: Statement, name: str) -> bool:
        """Judges what it would add to the statements that give `name` its value."""
        reads = statement.reads_now | statement.reads_later
        added = self._closure(reads, statement.position, doubts=False)
        added -= self._closure([name], statement.position, doubts=False)
        nodes = [node for each in (statement, *added) for node in ast.walk(each.node)]
        calls = [node for node in nodes if isinstance(node, ast.Call)] + self._doubts[statement][name]
        nodes += self._neighbours.imported_by(nodes)
        packages = {imported_package(node) for node in nodes if isinstance(node, Import)}
        return bool(packages & libraries.TRAINING) or any(libraries.RISKY.search(last_name(it.func)) for it in calls)

    def _earlier_draws(self, statement: Statement) -> list[Statement]:
        """What a statement draws at random follows from the last seed, and from each draw since."""
        found: list[Statement] = []
        for generator in libraries.GENERATORS:
            if draw_from(generator) in self.changed_by.get(statement, ()):
                earlier = self.all[: statement.position]
                if seeds := [each for each in earlier if seed_of(generator) in self.changed_by[each]]:
                    since = earlier[seeds[-1].position :]
                    found += [seeds[-1], *(each for each in since if draw_from(generator) in self.changed_by[each])]
        return found

    def with_needs(self, statement: Statement) -> list[Statement]:
        earlier = self.needed_for(statement.reads_now, before=statement)
        later = self.needed_for(statement.reads_later)
        draws = [it for each in self._earlier_draws(statement) for it in [*self.needed_for(each.reads_now, each), each]]
        return sorted({*earlier, *later, *draws, statement}, key=lambda each: each.position)

    @cached_property
    def changes(self) -> Changes:
        return Changes([each.node for each in self.all], self._neighbours)

    @cached_property
    def _made_by(self) -> dict[Statement, set[Change]]:
        return {each: set() if _never_runs(each.node) else self.changes.made_by(each.node) for each in self.all}

    @cached_property
    def changed_by(self) -> dict[Statement, set[str]]:
        return {each: {name for name, doubt in made if not doubt} for each, made in self._made_by.items()}

    @cached_property
    def _doubts(self) -> dict[Statement, dict[str, list[ast.Call]]]:
        doubts: dict[Statement, dict[str, list[ast.Call]]] = {each: {} for each in self.all}
        for each, made in self._made_by.items():
            for name, call in sorted(((name, it) for name, it in made if it), key=lambda pair: pair[1].lineno):
                doubts[each].setdefault(name, []).append(call)
        return doubts


def _never_runs(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and is_main_guard(node) and not node.orelse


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
