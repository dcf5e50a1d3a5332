"""Where the value of an expression may come from. Scopes are not told apart, so it errs towards too many places."""

import ast
import builtins
from collections import defaultdict
from collections.abc import Iterator, Sequence

from . import libraries
from .neighbours import Neighbours
from .syntax import Definition, Function, Import, arguments_for, bindings, last_name, root_name

# Stands for the package of a value that the text does not trace, such as an argument that a library passes.
UNKNOWN = "?"


class Origins:
    def __init__(self, nodes: Sequence[ast.AST], neighbours: Neighbours) -> None:
        self.imports: dict[str, set[str]] = defaultdict(set)
        """The libraries' dotted names, by the names that they are imported as."""
        self.own_modules: set[str] = set()
        # Functions, classes and methods alike, since a call names only the last part.
        self.definitions: dict[str, list[Definition]] = defaultdict(list)
        self._values: dict[str, list[ast.expr]] = defaultdict(list)
        self._untraced = {node.arg for node in nodes if isinstance(node, ast.arg)}
        self._makers: dict[str, set[str]] = {}
        for node in nodes:
            if isinstance(node, Import):
                self._add_import(node, neighbours)
            elif isinstance(node, Definition):
                self.definitions[node.name].append(node)
        for targets, value in bindings(nodes):
            for target in (each for it in targets for each in getattr(it, "elts", [it])):
                self._values[_key(target)].append(value)
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            for function in self.functions(last_name(call.func)):
                for parameter, value in arguments_for(function, call):
                    self._values[parameter].append(value)

    def _add_import(self, node: Import, neighbours: Neighbours) -> None:
        for alias in node.names:
            first = alias.name.partition(".")[0]
            name = alias.asname or first
            if isinstance(node, ast.Import):
                if first in neighbours:
                    self.own_modules.add(name)
                else:
                    self.imports[name].add(alias.name if alias.asname else first)
            elif not node.level and (node.module or "").partition(".")[0] not in neighbours:
                self.imports[name].add(f"{node.module}.{alias.name}")
            elif f"{node.module}.{alias.name}" in neighbours:
                self.own_modules.add(name)
            else:
                self._untraced.add(alias.name)
                self._values[name] += [ast.Name(alias.name, ast.Load())] if name != alias.name else []

    def functions(self, name: str) -> Iterator[Function]:
        """The author's own that a call by this name may run."""
        for definition in self.definitions.get(name, ()):
            if isinstance(definition, Function):
                yield definition
            else:
                yield from (each for each in definition.body if isinstance(each, Function) and each.name[:2] == "__")

    def paths(self, value: ast.AST, seen: set[str] | None = None) -> set[str]:
        """Its dotted names, with aliases followed: `random.shuffle` for `mix`, and `.shuffle` for `rng.shuffle`."""
        seen = set() if seen is None else seen
        match value:
            case ast.Attribute(owner, name) if root_name(owner) not in self.own_modules:
                modules = self.imports.get(root_name(owner), ())
                inner = {each for each in self.paths(owner, seen) if "." in each or each in modules}
                return {f"{each}.{name}" for each in inner} or {f".{name}"}
            case ast.Name(name) | ast.Attribute(attr=name) if name not in seen:
                seen.add(name)
                aliased = [path for each in self._values.get(name, ()) for path in self.paths(each, seen)]
                is_builtin = name in vars(builtins) and name not in self.definitions and not self._values.get(name)
                return {*self.imports.get(name, [f"builtins.{name}" if is_builtin else name]), *aliased}
            case ast.Call(ast.Name("getattr"), [owner, ast.Constant(str(name)), *_]):
                return self.paths(ast.Attribute(owner, name, ast.Load()), seen)
            case ast.List(parts) | ast.Tuple(parts) | ast.Dict(values=parts):
                return {path for each in parts for path in self.paths(each, seen)}
            case ast.Subscript(inner):
                return self.paths(inner, seen)
        return set()

    def packages(self, value: ast.AST) -> set[str]:
        """Those that made it, or made what it was got from."""
        return {maker.partition(".")[0] for name in self._heads(value) for maker in self._makers_of(name)}

    def _makers_of(self, start: str) -> set[str]:
        if start not in self._makers:
            makers = self._makers[start] = set()
            pending, seen = [start], {start}
            while pending:
                name = pending.pop()
                values = list(self._values.get(name, ()))
                for each in self.definitions.get(name, ()):
                    returned = [node.value for node in ast.walk(each) if isinstance(node, ast.Return) and node.value]
                    values += each.bases if isinstance(each, ast.ClassDef) else returned
                    makers |= {UNKNOWN} if isinstance(each, ast.ClassDef) else set()
                if name in self.imports:
                    makers |= self.imports[name]
                elif not values and name not in self.definitions:
                    is_untraced = name in self._untraced or name.startswith(("self.", UNKNOWN))
                    starred = {"builtins"} if name in vars(builtins) else self.imports.get("*", set())
                    makers |= {UNKNOWN} if is_untraced else starred
                further = {head for each in values for head in self._heads(each)} - seen
                seen |= further
                pending += further
        return self._makers[start]

    def _heads(self, value: ast.AST) -> Iterator[str]:
        match value:
            case ast.Name() | ast.Attribute(ast.Name("self")):
                yield _key(value)
            case ast.Attribute(ast.Name(module), name) if module in self.own_modules:
                yield name
            case ast.Attribute(inner) | ast.Subscript(inner) | ast.Starred(inner) | ast.Await(inner):
                yield from self._heads(inner)
            case ast.Call(ast.Name("__import__" | "eval") | ast.Attribute(attr="import_module")):
                yield UNKNOWN
            case ast.Call(function, arguments):
                passed = arguments if last_name(function) in libraries.PASSING_ON else []
                yield from (name for each in [function, *passed] for name in self._heads(each))
            case ast.IfExp(_, first, second):
                yield from (*self._heads(first), *self._heads(second))
            case ast.BoolOp(values=parts) | ast.List(parts) | ast.Tuple(parts) | ast.Dict(values=parts):
                yield from ("list", *(name for each in parts for name in self._heads(each)))
            case ast.ListComp(inner) | ast.GeneratorExp(inner) | ast.DictComp(value=inner):
                yield from ("list", *self._heads(inner))
            case _:
                yield "str"

    def is_stream(self, name: str) -> bool:
        """Whether it is an iterator, a buffer or a generator of random numbers."""
        values = self._values.get(name, ())
        makers = (
            path.rpartition(".") for each in values if isinstance(each, ast.Call) for path in self.paths(each.func)
        )
        # With no module, it is a method such as `text.count`.
        is_made = any(module and maker in libraries.STREAMS for module, _, maker in makers)
        return is_made or any(isinstance(each, ast.GeneratorExp) for each in values)

    def is_fixed(self, name: str, seen: frozenset[str] = frozenset()) -> bool:
        """Whether no call can change its value: a string, a number, a pattern, a function or the like."""
        if name in seen:
            return True
        values, definitions = self._values.get(name, []), self.definitions.get(name, [])
        # As `torch.bfloat16` and `sys.stdout` are handed about.
        packages = {each.partition(".")[0] for each in self.imports.get(name, ())}
        return (
            bool(values or definitions or packages)
            and packages <= libraries.READING
            and all(isinstance(each, Function) for each in definitions)
            and all(self._is_immutable(each, seen | {name}) for each in values)
        )

    def _is_immutable(self, value: ast.expr, seen: frozenset[str]) -> bool:
        match value:
            case ast.Name(name):
                return self.is_fixed(name, seen)
            case ast.BinOp(first, _, second) | ast.IfExp(_, first, second):
                return self._is_immutable(first, seen) and self._is_immutable(second, seen)
            case ast.Tuple(parts) | ast.BoolOp(values=parts):
                return all(self._is_immutable(each, seen) for each in parts)
            case ast.Call(ast.Attribute(attr="format" | "join" | "lower" | "lstrip" | "rstrip" | "strip" | "upper")):
                return True
            case ast.Call(function):
                return bool(paths := self.paths(function)) and all(map(libraries.IMMUTABLE.fullmatch, paths))
        return isinstance(value, ast.Compare | ast.Constant | ast.JoinedStr | ast.Lambda | ast.UnaryOp)


def _key(target: ast.AST) -> str:
    """Empty for an item, and for an attribute of anything but `self`."""
    is_own_attribute = isinstance(target, ast.Attribute) and getattr(target.value, "id", "") == "self"
    return ast.unparse(target) if is_own_attribute else target.id if isinstance(target, ast.Name) else ""
