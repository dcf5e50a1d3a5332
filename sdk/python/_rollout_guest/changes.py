"""Which of a module's values a top-level statement changes in place, as far as the module's own text shows.

Too few would score a reward wrongly, and too many would run a script's other work. So a library is taken to leave its
arguments alone, and the module's own functions are read.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence

from .syntax import Definition, Function, Import, last_name, root_name, run_at_once

# How the names begin of the methods that change their object, or their module.
_CHANGING = re.compile("add|append|clear|discard|extend|insert|pop|register|remove|reverse|set|sort|update")
# And of those that are called for their effect on something else.
_OUTWARD = re.compile(
    "addHandler|critical|debug|dump|error|exception|info|log|mkdir|print|push|rmdir|save|setLevel|to_|touch|train|unlink"
    "|upload|warn|write"
)
_CHANGE_AN_ARGUMENT = {"delattr", "heapify", "heappop", "heappush", "insort", "next", "setattr", "shuffle"}
# These give back their arguments' own parts, or their object's.
_PASSING_ON = {"dict", "enumerate", "getattr", "iter", "list", "reversed", "sorted", "tuple", "vars", "zip"}
_PASSING_ON |= {"copy", "cursor", "get", "items", "pop", "setdefault", "values"}


class Changes:
    def __init__(self, statements: Sequence[ast.stmt]) -> None:
        nodes = [node for statement in statements for node in run_at_once(statement)]
        aliases = [alias for node in nodes if isinstance(node, Import) for alias in node.names]
        self._imported = {alias.asname or alias.name.partition(".")[0] for alias in aliases}
        # Functions, classes and methods alike, since a call names only the last part.
        self._definitions: dict[str, list[Definition]] = {}
        for node in nodes:
            if isinstance(node, Definition):
                self._definitions.setdefault(node.name, []).append(node)
        self._effects: dict[Function, tuple[set[str], bool]] = {}
        self._returned: dict[Function, set[str]] = {}
        self._parts = self._parts_in(nodes)
        self._wholes = [(whole, part) for part, whole in [*self._parts, *self._parts_in(nodes, stored=True)]]
        values = [(ast.unparse(target), value) for targets, value in _bindings(nodes) for target in targets]
        self._constants = {name for name, _ in values} - {name for name, value in values if not _is_constant(value)}

    def made_by(self, statement: ast.stmt) -> set[str]:
        changed = set(self._changed_in(run_at_once(statement)))
        return changed | (_reached(changed, self._parts) | _reached(changed, self._wholes)) - self._constants

    def _changed_in(self, nodes: Iterable[ast.AST]) -> Iterator[str]:
        for node in nodes:
            match node:
                case ast.Subscript(owner, ast.Constant(str(key)), ast.Store()) if last_name(owner) == "environ":
                    yield variable(key)
                case ast.Call(ast.Attribute(owner, "setdefault"), [ast.Constant(str(key)), _]) if (
                    last_name(owner) == "environ"
                ):
                    yield variable(key)
                # No value of the module's is in it, and a script's changes to it run unasked.
                case ast.Call(ast.Attribute(ast.Attribute(ast.Name("sys"), "path"))):
                    pass
                case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                    yield root_name(node)
                case ast.AugAssign(ast.Name(name)):
                    yield name
                case ast.Global(names):
                    yield from names
                case ast.Call(function, arguments, keywords):
                    yield from self._changed_by_call(function, [*arguments, *(each.value for each in keywords)])
                # A call whose result is thrown away is there for what it changes, but `os.makedirs` leaves `os` alone.
                case ast.Expr(ast.Call(ast.Attribute(owner, method))) if not _OUTWARD.match(method):
                    yield from {root_name(owner)} - self._imported
            if isinstance(node, Definition):
                for decorator in node.decorator_list:
                    yield from self._changed_by_call(decorator.func if type(decorator) is ast.Call else decorator, [])
                # A base may register its subclasses.
                for base in node.bases if isinstance(node, ast.ClassDef) else ():
                    yield from self._changed_by_call(base, [])

    def _changed_by_call(self, function: ast.expr, arguments: Sequence[ast.expr]) -> Iterator[str]:
        name = last_name(function)
        owner = [function.value] if isinstance(function, ast.Attribute) else []
        # `os.remove` is no `list.remove`.
        if _CHANGING.match(name) and not _OUTWARD.match(name) and not ast.unparse(function).startswith("os.remove"):
            yield from map(root_name, owner) if owner else {name} & self._imported
        if name in _CHANGE_AN_ARGUMENT:
            yield from map(root_name, arguments[:1])
        # As in `dataset.map(remember)`.
        for each in arguments:
            if isinstance(each, ast.Lambda):
                yield from set(self._changed_in(ast.walk(each.body))) - {it.arg for it in each.args.args}
            elif isinstance(each, ast.Name):
                yield from (name for own in self._functions_named(each) for name in self._effects_of(own)[0])
        for own in self._functions_named(function):
            changed, changes_arguments = self._effects_of(own)
            yield from changed
            if changes_arguments:
                yield from (name for each in [*owner, *arguments] for name in self._held_by(each))

    def _functions_named(self, function: ast.expr) -> Iterator[Function]:
        if isinstance(function, ast.Attribute) and root_name(function) in self._imported:
            return
        for definition in self._definitions.get(last_name(function), ()):
            if isinstance(definition, Function):
                yield definition
            else:
                yield from (each for each in definition.body if isinstance(each, Function) and each.name[:2] == "__")

    def _effects_of(self, function: Function) -> tuple[set[str], bool]:
        """The module's names that a call changes, and whether it changes an argument."""
        if function not in self._effects:
            # For a function that calls itself.
            self._effects[function] = set(), False
            nodes = [node for statement in function.body for node in ast.walk(statement)]
            arguments = [node.arg for node in ast.walk(function) if isinstance(node, ast.arg)]
            changed = _reached(set(self._changed_in(nodes)), self._parts_in(nodes))
            # What a constructor changes of its own object is new.
            given = arguments[1:] if function.name in ("__init__", "__post_init__") else arguments
            self._effects[function] = changed - _variables_of(function), not changed.isdisjoint(given)
        return self._effects[function]

    def _parts_in(self, nodes: Iterable[ast.AST], stored: bool = False) -> list[tuple[str, str]]:
        """`(a, b)` where `a` may be `b` itself, be a part of it, or hold it.

        With `stored`, where `a.x = b` instead. A change to `a` is then seldom one to `b`.
        """
        parts = []
        for targets, value in _bindings(nodes):
            single = [each for target in targets for each in getattr(target, "elts", [target])]
            names = {root_name(each) for each in single if isinstance(each, ast.Attribute | ast.Subscript) == stored}
            parts += [(name, held) for name in names for held in self._held_by(value)]
        return parts

    def _returned_by(self, function: Function) -> set[str]:
        if function not in self._returned:
            # For a function that calls itself.
            self._returned[function] = set()
            nodes = list(ast.walk(function))
            values = [node.value for node in nodes if isinstance(node, ast.Return) and node.value]
            names = {name for value in values for name in self._held_by(value)}
            self._returned[function] = _reached(names, self._parts_in(nodes))
        return self._returned[function]

    def _held_by(self, value: ast.AST) -> Iterator[str]:
        """The names whose values, or parts of them, an expression may give."""
        match value:
            case ast.Name(name):
                yield name
            case ast.Attribute(inner) | ast.Subscript(inner):
                yield from self._held_by(inner)
            case ast.Call(function, arguments, keywords):
                own = list(self._functions_named(function))
                returned = {name for each in own for name in self._returned_by(each)}
                arguments_of_own = {it.arg for each in own for it in ast.walk(each.args) if isinstance(it, ast.arg)}
                is_class = any(each.name.startswith("__") for each in own)
                if is_class or returned & arguments_of_own or last_name(function) in _PASSING_ON:
                    owner = [function.value] if isinstance(function, ast.Attribute) else []
                    yield from (name for each in [*owner, *arguments, *keywords] for name in self._held_by(each))
                yield from returned - {name for each in own for name in _variables_of(each)}
            case ast.BinOp() | ast.Compare() | ast.JoinedStr() | ast.Lambda() | ast.UnaryOp():
                pass
            case _:
                yield from (name for child in ast.iter_child_nodes(value) for name in self._held_by(child))


def variable(name: str) -> str:
    """Stands for an environment variable, among the module's names."""
    return f"${name}"


def _bindings(nodes: Iterable[ast.AST]) -> Iterator[tuple[list[ast.expr], ast.expr]]:
    for node in nodes:
        match node:
            case ast.Assign(targets, value):
                yield targets, value
            case (
                ast.AnnAssign(target, value=ast.expr() as value)
                | ast.For(target, value)
                | ast.comprehension(target, value)
                | ast.NamedExpr(target, value)
            ):
                yield [target], value


def _is_constant(value: ast.expr) -> bool:
    if isinstance(value, ast.BinOp):
        return _is_constant(value.left) and _is_constant(value.right)
    return isinstance(value, ast.Constant | ast.JoinedStr)


def _variables_of(function: Function) -> set[str]:
    nodes = list(ast.walk(function))
    names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    names |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    return names - {name for node in nodes if isinstance(node, ast.Global) for name in node.names}


def _reached(names: set[str], steps: Sequence[tuple[str, str]]) -> set[str]:
    reached = set(names)
    while further := {end for start, end in steps if start in reached} - reached:
        reached |= further
    return reached
