"""Which of a module's values a top-level statement changes in place.

Too few would score a reward wrongly, and too many would run a script's other work. So the author's functions are read,
and `libraries` says what the usual ones do. A call into any other may change all that it is given.
"""

import ast
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from . import libraries
from .neighbours import Neighbours
from .origins import UNKNOWN, Origins
from .syntax import Definition, Function, Import, arguments_for, bindings, last_name, names_in, root_name, run_at_once

# What a statement changes if it may bind any name.
EVERYTHING = "globals"


class Change(NamedTuple):
    name: str
    doubt: ast.Call | None = None
    """The call into a library that may make the change, if the text does not show that it is made."""


class Changes:
    def __init__(self, statements: Sequence[ast.stmt], neighbours: Neighbours) -> None:
        self._nodes = [node for statement in statements for node in ast.walk(statement)]
        elsewhere = neighbours.imported_by(self._nodes)
        self.origins = Origins([*self._nodes, *elsewhere], neighbours)
        self._elsewhere = {node for node in elsewhere if isinstance(node, Function)}
        nodes = [node for statement in statements for node in run_at_once(statement)]
        aliases = [alias for node in nodes if isinstance(node, Import) for alias in node.names]
        self._imported = {alias.asname or alias.name.partition(".")[0] for alias in aliases}
        self._lambdas: dict[ast.Lambda, Function] = {}
        for targets, value in bindings(self._nodes):
            if isinstance(value, ast.Lambda) and isinstance(targets[0], ast.Name):
                self.origins.definitions[targets[0].id].append(self._as_function(value))
        self._effects: dict[Function, set[Change]] = {}
        self._returned: dict[Function, set[str]] = {}
        self._variables = cache(_variables_of)
        self._parts = self._parts_in(nodes)
        self._wholes = [(whole, part) for part, whole in [*self._parts, *self._parts_in(nodes, stored=True)]]
        values = [(ast.unparse(target), value) for targets, value in bindings(nodes) for target in targets]
        self._constants = {name for name, _ in values} - {name for name, value in values if not _is_constant(value)}

    def made_by(self, statement: ast.stmt) -> set[Change]:
        changes = set(self._changed_in(run_at_once(statement)))
        for name, doubt in list(changes):
            shared = _reached({name}, self._parts) | _reached({name}, self._wholes) | self._from_same_library(name)
            changes |= {Change(each, doubt) for each in shared - self._constants}
        return {each for each in changes if not (each.doubt and self.origins.is_fixed(each.name))}

    def _from_same_library(self, name: str) -> set[str]:
        """They share its state, as `mpf` does with `mp` after `from mpmath import mp, mpf`."""
        packages = {path.partition(".")[0] for path in self.origins.imports.get(name, ())}
        packages -= libraries.TRAINING | (sys.stdlib_module_names - {"decimal"})
        imports = self.origins.imports.items() if packages else ()
        return {other for other, paths in imports if any(path.partition(".")[0] in packages for path in paths)}

    def _changed_in(self, nodes: Iterable[ast.AST]) -> Iterator[Change]:
        for node in nodes:
            match node:
                case ast.Subscript(owner, ast.Constant(str(key)), ast.Store()) if last_name(owner) == "environ":
                    yield Change(variable(key))
                case ast.Call(ast.Attribute(owner, "setdefault"), [ast.Constant(str(key)), _]) if (
                    last_name(owner) == "environ"
                ):
                    yield Change(variable(key))
                # No value of the module's is in it, and a script's changes to it run unasked.
                case ast.Call(ast.Attribute(ast.Attribute(ast.Name("sys"), "path"))):
                    pass
                case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                    yield Change(root_name(node))
                case ast.AugAssign(ast.Name(name)):
                    yield Change(name)
                case ast.Global(names):
                    yield from map(Change, names)
                case ast.For(iter=ast.Name(name)) | ast.comprehension(iter=ast.Name(name)):
                    yield from [Change(name)] * self.origins.is_stream(name)
                case ast.Call():
                    yield from self._changed_by_call(node)
                case ast.Expr(ast.Call() as call):
                    yield from self._called_for_effect(call)
            if isinstance(node, Definition):
                for decorator in node.decorator_list:
                    call = _call(decorator.func if type(decorator) is ast.Call else decorator, [], decorator)
                    yield from self._changed_by_call(call)
                    yield from (each for each in self._called_for_effect(call) if each.doubt)
                # A base may register its subclasses.
                for base in node.bases if isinstance(node, ast.ClassDef) else ():
                    yield from self._changed_by_call(_call(base, [], base))

    def _called_for_effect(self, call: ast.Call) -> Iterator[Change]:
        """A call whose result is thrown away is there for what it changes, but `os.makedirs` leaves `os` alone."""
        root = root_name(call)
        if libraries.OUTWARD.match(last_name(call.func)):
            return
        if root in self.origins.imports and self._unknown_packages(call) - sys.stdlib_module_names - {UNKNOWN}:
            yield Change(root, call)
        if isinstance(call.func, ast.Attribute) and root not in self._imported:
            yield Change(root)

    def _changed_by_call(self, call: ast.Call) -> Iterator[Change]:
        function, name = call.func, last_name(call.func)
        owner = [function.value] if isinstance(function, ast.Attribute) else []
        # `os.remove` is no `list.remove`.
        is_changing = libraries.CHANGING.match(name) and not libraries.OUTWARD.match(name)
        if is_changing and not ast.unparse(function).startswith("os.remove"):
            yield from map(Change, map(root_name, owner) if owner else {name} & self._imported)
        for own in self._functions_named(function):
            yield from self._changed_by_own(own, call)
        # As in `dataset.map(remember)`.
        for each in _arguments(call):
            for own in self._functions_named(each) if isinstance(each, ast.Lambda | ast.Name) else ():
                yield from self._as_callback(self._changed_by_own(own, _call(each, [], call)), name)
        if name in libraries.APPLYING and call.args:
            given: list[ast.expr] = [ast.Starred(each, ast.Load()) for each in call.args[1:]]
            given += [ast.Starred(each.value, ast.Load()) for each in call.keywords if each.arg == "fn_kwargs"]
            applied = _call(call.args[0], given, call, call.keywords if name == "partial" else [])
            yield from self._as_callback(self._changed_by_call(applied), name)
        elif not self._is_own_function(function):
            yield from map(Change, self._known_changes(call))
            if self._unknown_packages(call):
                is_asked = name in libraries.PLAIN_METHODS or name == "decode" or libraries.OUTWARD.match(name)
                has_state = not is_asked and root_name(function) not in self.origins.imports
                given = [*_arguments(call), *[function] * has_state]
                yield from (Change(held, call) for each in given for held in self._held_by(each))

    def _known_changes(self, call: ast.Call) -> Iterator[str]:
        """What a library is known to change: its arguments, and its generator of random numbers."""
        arguments = _arguments(call)
        changed = [each.value for each in call.keywords if each.arg in libraries.OUTPUT_KEYWORDS]
        paths = self.origins.paths(call.func)
        for module, _, name in (path.rpartition(".") for path in paths):
            # `list.sort(x)` changes its argument, and `dataset.shuffle(seed)` does not.
            is_unbound = module.startswith("builtins.") and libraries.CHANGING.match(name)
            if is_unbound or libraries.CHANGES_FIRST_ARGUMENT.fullmatch(name):
                is_seed = "datasets" in self.origins.packages(call.func) or not call.args
                changed += [each.value for each in call.keywords if each.arg == "x"] if is_seed else call.args[:1]
            changed += arguments if name in libraries.CHANGES_ALL_ARGUMENTS else []
            for generator in libraries.GENERATORS:
                if name in libraries.SEEDS_ALL or (module == generator and name == "seed"):
                    yield seed_of(generator)
                elif module == generator and name not in libraries.STREAMS:
                    yield draw_from(generator)
        if "builtins.exec" in paths and len(arguments) == 1:
            yield EVERYTHING
        changed += arguments[1:] if "builtins.exec" in paths else []
        for each in changed:
            yield from {*self._held_by(each), root_name(each)} - self._constants
        # A method of a list or a dict, under another name.
        if isinstance(call.func, ast.Name) and any(libraries.CHANGING.match(it.rpartition(".")[2]) for it in paths):
            yield from {call.func.id} - self._imported - {"set", "setattr", "sorted", "reversed"}
        used = [*arguments, *([call.func.value] if isinstance(call.func, ast.Attribute) else [])]
        yield from (each.id for each in used if isinstance(each, ast.Name) and self.origins.is_stream(each.id))

    def _unknown_packages(self, call: ast.Call) -> set[str]:
        """Those that the call may go into, and that are not known to leave its arguments alone."""
        name = last_name(call.func)
        if libraries.READS.fullmatch(name) or self._is_own_function(call.func):
            return set()
        packages = self.origins.packages(call.func)
        is_plain = name in libraries.PLAIN_METHODS and isinstance(call.func, ast.Attribute)
        if is_plain and packages & {"builtins", UNKNOWN}:
            return set()
        return packages - libraries.READING - ({UNKNOWN} if name in self.origins.definitions else set())

    def _is_own_function(self, function: ast.expr) -> bool:
        if isinstance(function, ast.Attribute) and root_name(function) not in self.origins.own_modules:
            return False
        names = self.origins.paths(function)
        found = [each for name in names for each in self.origins.definitions.get(name, ())]
        is_only_own = all("." not in name for name in names) and all(isinstance(each, Function) for each in found)
        return isinstance(function, ast.Lambda) or (bool(found) and is_only_own)

    def _functions_named(self, function: ast.expr) -> Iterator[Function]:
        if isinstance(function, ast.Lambda):
            yield self._as_function(function)
        elif not (isinstance(function, ast.Attribute) and root_name(function) in self.origins.imports):
            aliases = {path for path in self.origins.paths(function) if "." not in path}
            for name in {last_name(function), *aliases}:
                yield from self.origins.functions(name)

    def _as_function(self, node: ast.Lambda) -> Function:
        if node not in self._lambdas:
            function = ast.parse("def _(): ...").body[0]
            assert isinstance(function, ast.FunctionDef)
            function.args, function.body = node.args, [ast.Return(node.body)]
            self._lambdas[node] = function
        return self._lambdas[node]

    def _changed_by_own(self, function: Function, call: ast.Call) -> Iterator[Change]:
        effects, variables = self._effects_of(function), self._variables(function)
        for each in effects:
            # The names of another module are not this one's.
            if each.name not in variables and (function not in self._elsewhere or is_random(each.name)):
                yield each
        for parameter, value in arguments_for(function, call):
            for doubt in {each.doubt for each in effects if each.name == parameter}:
                yield from (Change(name, doubt) for name in self._held_by(value))

    def _effects_of(self, function: Function) -> set[Change]:
        """What a call changes, with the function's own variables among the names."""
        if function not in self._effects:
            # For a function that calls itself.
            self._effects[function] = set()
            nodes = [node for statement in function.body for node in ast.walk(statement)]
            at_once = {node for statement in function.body for node in run_at_once(statement)}
            later = self._as_callback(self._changed_in(node for node in nodes if node not in at_once), "map")
            changes, parts = {*self._changed_in(at_once), *later}, self._parts_in(nodes)
            self._effects[function] = {Change(it, doubt) for name, doubt in changes for it in _reached({name}, parts)}
        return self._effects[function]

    def _as_callback(self, changes: Iterable[Change], taker: str) -> Iterator[Change]:
        """Of what a function does, what counts when it is handed to `taker`.

        A library that a reward's helper calls is asked for answers. So `dataset.map(helper)` need not run.
        """
        for each in changes:
            if each.doubt not in self._calls_in_rewards and (taker in ("filter", "map") or not is_random(each.name)):
                yield each

    @cached_property
    def _calls_in_rewards(self) -> set[ast.AST]:
        steps = [
            (root_name(target), name)
            for targets, value in bindings(self._nodes)
            for target in targets
            for name in names_in(value)
            if root_name(target) == "reward_funcs" or isinstance(value, ast.List | ast.Tuple | ast.Dict)
        ]
        for name, found in self.origins.definitions.items():
            steps += [(name, last_name(it)) for each in found for it in ast.walk(each) if isinstance(it, ast.expr)]
        used = _reached({"plugin", "reward", "reward_funcs"}, [each for each in steps if each[1]])
        helpers = (each for name in used for each in self.origins.definitions.get(name, ()))
        return {node for each in helpers for node in ast.walk(each) if isinstance(node, ast.Call)}

    def _parts_in(self, nodes: Iterable[ast.AST], stored: bool = False) -> list[tuple[str, str]]:
        """`(a, b)` where `a` may be `b` itself, be a part of it, or hold it.

        With `stored`, where `a.x = b` instead. A change to `a` is then seldom one to `b`.
        """
        parts = []
        for targets, value in bindings(nodes):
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
            case ast.Call(function):
                own = list(self._functions_named(function))
                given, found = _arguments(value), self.origins.definitions.get(last_name(function), ())
                is_class = any(isinstance(each, ast.ClassDef) for each in found)
                if is_class or last_name(function) in libraries.PASSING_ON or self._unknown_packages(value):
                    is_method = isinstance(function, ast.Attribute) and root_name(function) not in self.origins.imports
                    yield from (name for each in [*given, *[function] * is_method] for name in self._held_by(each))
                for each in own:
                    returned = self._returned_by(each)
                    passed = [it for parameter, it in arguments_for(each, value) if parameter in returned]
                    yield from (name for it in passed for name in self._held_by(it))
                    yield from returned - self._variables(each) if each not in self._elsewhere else ()
            case ast.BinOp() | ast.Compare() | ast.JoinedStr() | ast.Lambda() | ast.UnaryOp():
                pass
            case _:
                yield from (name for child in ast.iter_child_nodes(value) for name in self._held_by(child))


def variable(name: str) -> str:
    """Stands for an environment variable, among the module's names."""
    return f"${name}"


def seed_of(generator: str) -> str:
    return f"<seed of {generator}>"


def draw_from(generator: str) -> str:
    return f"<draw from {generator}>"


def is_random(name: str) -> bool:
    return name.startswith("<")


def _call(
    function: ast.expr, arguments: Sequence[ast.expr], place: ast.expr, keywords: Sequence[ast.keyword] = ()
) -> ast.Call:
    return ast.copy_location(ast.Call(function, list(arguments), list(keywords)), place)


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(each.value for each in call.keywords)]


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
