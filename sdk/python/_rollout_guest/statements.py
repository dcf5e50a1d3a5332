"""Which of a module's top-level statements a name depends on."""

import __future__

import ast
import builtins
import dis
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from types import CodeType

_LOADS = {"LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"}
_STORES = {"STORE_NAME", "STORE_GLOBAL"}
_LOGGING = {"debug", "info", "warning", "error", "exception", "critical", "log", "addHandler", "setLevel"}
# Of the standard library, the functions that change their first argument.
_CHANGE_AN_ARGUMENT = {"shuffle", "heapify", "heappush", "insort", "setattr"}
# How the names begin of the functions that change the module, or the imported object, that they belong to.
_SETTING_UP = ("add", "append", "extend", "insert", "register", "seed", "set", "update")

Function = ast.FunctionDef | ast.AsyncFunctionDef
Import = ast.Import | ast.ImportFrom


class Statement:
    def __init__(self, node: ast.stmt, position: int, file: str, flags: int) -> None:
        self.node = node
        self.position = position
        self.code = compile(ast.Module([node], []), file, "exec", flags, dont_inherit=True)
        self.binds = _names(self.code, _STORES)
        # What `for` and `with` bind is no other statement's.
        reads = _names(self.code, _LOADS)
        self.reads_now = reads - set(_loop_variables(node))
        self.reads_later: set[str] = set()
        for code in _nested(self.code):
            if not (code.co_name == "__annotate__" and isinstance(node, Function)):
                self.reads_later |= _names(code, _LOADS)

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
        for each in self.all:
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
            if name in each.binds or name in self._changes[each]:
                yield each
                if before >= 0 and name in each.binds and each.replaces and name in self.bound:
                    return

    @cached_property
    def _changes(self) -> dict[Statement, set[str]]:
        """The names whose values each statement changes in place, itself or through the module's functions."""
        definitions = {each.node.name: each.node for each in self.all if isinstance(each.node, Function | ast.ClassDef)}
        imported = {name for each in self.all if isinstance(each.node, Import) for name in each.binds}
        changes = {}
        for each in self.all:
            nodes = list(_run_at_once(each.node))
            called: set[str] = set()
            while fresh := (set(_callees(nodes)) & definitions.keys()) - called:
                called |= fresh
                nodes += [node for name in fresh for node in _beyond_locals(definitions[name])]
            changes[each] = {name for node in nodes for name in _changed_by(node, definitions.keys(), imported)}
        return changes


def last_name(node: ast.expr) -> str:
    """`c` for `c` and for `a.b.c`."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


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
    return [node]


def _loop_variables(statement: ast.stmt) -> Iterator[str]:
    for node in _run_at_once(statement):
        if isinstance(node, ast.For | ast.withitem):
            target = node.target if isinstance(node, ast.For) else node.optional_vars
            yield from (each.id for each in (ast.walk(target) if target else ()) if isinstance(each, ast.Name))


def _run_at_once(node: ast.AST) -> Iterator[ast.AST]:
    """A node and all below it, but for the bodies of functions."""
    yield node
    children = node.decorator_list if isinstance(node, Function) else ast.iter_child_nodes(node)
    for child in () if isinstance(node, ast.Lambda) else children:
        yield from _run_at_once(child)


def _beyond_locals(definition: Function | ast.ClassDef) -> list[ast.AST]:
    """The nodes of a definition, without those that change one of its own variables."""
    nodes = [node for statement in definition.body for node in ast.walk(statement)]
    local = {node.arg for node in ast.walk(definition) if isinstance(node, ast.arg)}
    local |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    local -= {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    return [node for node in nodes if local.isdisjoint(_changed_by(node, (), ()))]


def _callees(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Call):
            yield _root(node.func)
        elif isinstance(node, Function | ast.ClassDef):
            yield from map(_root, [*node.decorator_list, *getattr(node, "bases", ())])


def _changed_by(node: ast.AST, own_functions: Iterable[str], imported: Iterable[str]) -> Iterator[str]:
    match node:
        case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
            yield _root(node)
        case ast.Global(names):
            yield from names
        case ast.FunctionDef(decorator_list=decorators) | ast.ClassDef(decorator_list=decorators):
            # As in `@registry.add`.
            yield from (name for name in map(_root, decorators) if name not in own_functions and name not in imported)
        # A call whose result is thrown away is there for what it changes.
        case ast.Expr(ast.Call(function, arguments)):
            if last_name(function) in _CHANGE_AN_ARGUMENT or _root(function) in own_functions:
                yield from (name for name in map(_root, arguments) if name not in own_functions)
            is_method = isinstance(function, ast.Attribute) and function.attr not in _LOGGING
            # `os.makedirs(...)` leaves `os` as it was, and `random.seed(...)` does not leave `random`.
            if is_method and (_root(function) not in imported or last_name(function).startswith(_SETTING_UP)):
                yield _root(function)


def _root(node: ast.AST) -> str:
    """`a` for `a.b[c](d)`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""
