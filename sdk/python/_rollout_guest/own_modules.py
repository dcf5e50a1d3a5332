"""Imports the author's modules a statement at a time, so that a fault stops only what depends on it."""

import ast
import linecache
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from types import ModuleType

from . import BuildError, lacks
from .changes import is_random
from .neighbours import Neighbours
from .statements import Obstacle, Statement, Statements
from .syntax import Definition, Import, expects_import_error, imported_package, last_name, names_in, root_name
from .training_script import is_training_script, without_training

_STANDARD = {*sys.stdlib_module_names, "rollout_plugin"}
_SETS = re.compile(r"seed|set(context|default|locale|recursionlimit|_int_max_str_digits)|append|insert|update")
_WRITES = re.compile(r"\b(open|write_text)\(")


class Blocked(ImportError):
    """A name is missing from one of the author's modules, because of a fault that is reported in its own right."""


class OwnModule:
    def __init__(self, module: ModuleType, source: str, file: str, neighbours: Neighbours) -> None:
        self.module = module
        self.file = file
        tree = ast.parse(source, file)
        module.__doc__ = ast.get_docstring(tree, clean=False)
        self._names_in_text = names_in(tree)
        tries = [node for node in ast.walk(tree) if isinstance(node, ast.Try) and expects_import_error(node)]
        self.guarded_lines = {each.lineno for node in tries for each in node.body}
        self.script = without_training(tree, file, neighbours) if is_training_script(tree) else None
        self.statements = self.script.statements if self.script else Statements(tree.body, file, neighbours)
        self.faults: dict[Statement, BaseException] = {}
        self.lacks: dict[Statement, list[str]] = {}
        """What each statement reached for that the sandbox lacks, even if it then did without."""
        self._tried: set[Statement] = set()

    @property
    def may_differ(self) -> bool:
        """Whether its values may be other than in CPython, since a statement was left out, failed or did without."""
        return bool(self.script or self.faults or any(self.lacks.values()))

    def start(self, is_own: Callable[[str], bool]) -> None:
        """Runs a module whole. Of a script, the statements run once something asks for the names that they bind."""
        statements = self.statements.all
        self.run(self._setting_up(is_own) if self.script else statements)
        if self.script:
            # A seed runs again in its place, if a draw that follows it is needed.
            self._tried -= {
                each for each in self._tried if any(map(is_random, self.statements.changed_by.get(each, ())))
            }
        if self.script or self.faults:
            vars(self.module).setdefault("__getattr__", self._get_missing)

    def _setting_up(self, is_own: Callable[[str], bool]) -> list[Statement]:
        """What a script's rewards may depend on, though no name shows it."""
        chosen = set()
        standard: set[str] = set()
        functions = [each for each in self.statements.all if isinstance(each.node, Definition)]
        makes_folders = any(_WRITES.search(ast.unparse(each.node)) for each in functions)
        for each in self.statements.all:
            if isinstance(each.node, Import):
                package = imported_package(each.node)
                standard |= each.binds if package in _STANDARD else set()
                # An annotation or an `eval` may name the first. The second is imported for its effects.
                if package in _STANDARD or (is_own(package) and not each.binds & self._names_in_text):
                    chosen.add(each)
            elif isinstance(each.node, ast.Assign) and "getcontext()" in ast.unparse(each.node.value):
                standard |= each.binds
                chosen.add(each)
            elif _is_setting(each.node, standard, makes_folders):
                needed = [*self.statements.needed_for(each.reads_now - standard, before=each), each]
                nodes = [node for it in needed for node in ast.walk(it.node)]
                is_light = all(imported_package(node) in _STANDARD for node in nodes if isinstance(node, Import))
                if is_light and not any(isinstance(node, Definition) for node in nodes):
                    chosen.update(needed)
        return sorted(chosen, key=lambda each: each.position)

    def run(self, statements: Iterable[Statement]) -> None:
        for each in statements:
            if each in self._tried:
                continue
            self._tried.add(each)
            if isinstance(each, Obstacle):
                self.faults[each] = BuildError(each.message)
                continue
            if self.faults and self.faults.keys() & self.statements.needed_for(each.reads_now, before=each):
                self.faults[each] = Blocked(f"line {each.node.lineno} of {self.file} did not run")
                continue
            with lacks.collected() as self.lacks[each]:
                try:
                    exec(each.code, vars(self.module))
                except BaseException as error:
                    self.faults[each] = error

    def _get_missing(self, name: str) -> object:
        needed = self.statements.needed_for([name]) if name in self.statements.bound else []
        self.run(needed)
        if name in vars(self.module):
            return vars(self.module)[name]
        if self.faults.keys() & needed:
            raise Blocked(f"`{name}` of {self.file} could not be defined")
        raise AttributeError(f"module {self.module.__name__!r} has no attribute {name!r}")


class OwnModules:
    """An import finder over `folders`. With `files`, which are sources by their paths, it reads nothing from disk."""

    def __init__(self, folders: Sequence[str], files: Mapping[str, str]) -> None:
        self.folders = folders
        self.files = files
        self.loaded: dict[str, OwnModule] = {}
        self.neighbours = Neighbours(self._source_of)

    def _source_of(self, name: str) -> bytes | None:
        # A file of the author's does not hide a module that is built in, or was imported before it.
        is_hidden = name in sys.modules and name in sys.stdlib_module_names
        # Looking for a module is no reach of the author's.
        with lacks.collected():
            spec = None if is_hidden else self.find_spec(name)
        if spec is None:
            return None
        return spec.loader.get_data(spec.loader.path) if isinstance(spec.loader, _Loader) else b""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        for stem in (os.path.join(folder, *name.split(".")) for folder in self.folders):
            for file in (os.path.join(stem, "__init__.py"), f"{stem}.py"):
                if (file in self.files) if self.files else os.path.isfile(file):
                    return self.spec(name, file)
            if any(file.startswith(stem + os.sep) for file in self.files):
                namespace = ModuleSpec(name, None, is_package=True)
                namespace.submodule_search_locations = [stem]
                return namespace
        return None

    def spec(self, name: str, file: str) -> ModuleSpec:
        spec = spec_from_file_location(name, file, loader=_Loader(name, file, self))
        assert spec
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: str, modules: OwnModules) -> None:
        super().__init__(name, file)
        self.modules = modules

    def get_data(self, path: str) -> bytes:
        return self.modules.files[path].encode() if path in self.modules.files else super().get_data(path)

    def exec_module(self, module: ModuleType) -> None:
        source = decode_source(self.get_data(self.path))
        # With no time, the entry is never checked against the file, which may since have been edited.
        linecache.cache[self.path] = (len(source), None, source.splitlines(keepends=True), self.path)
        lacks.own_files.add(self.path)
        own = self.modules.loaded[module.__name__] = OwnModule(module, source, self.path, self.modules.neighbours)
        own.start(lambda name: self.modules.find_spec(name) is not None)
        failed = [each for each in own.faults.values() if isinstance(each, ImportError)]
        # The importer has its own way to do without this module.
        if failed and self._is_optional():
            del self.modules.loaded[module.__name__]
            raise failed[0]

    def _is_optional(self) -> bool:
        files = {own.file: own for own in self.modules.loaded.values()}
        frames = (each for each in traceback.walk_stack(sys._getframe()) if each[0].f_code.co_filename in files)
        frame, line = next(frames, (None, 0))
        return frame is not None and line in files[frame.f_code.co_filename].guarded_lines


def _is_setting(node: ast.stmt, standard: set[str], makes_folders: bool) -> bool:
    """Whether all that it does is to set something in the standard library, or to make a folder for a reward's log."""
    match node:
        case ast.If(_, body, orelse):
            return all(_is_setting(each, standard, makes_folders) for each in [*body, *orelse])
        case ast.Assign([ast.Attribute() | ast.Subscript() as target]):
            return root_name(target) in standard and not last_name(target).startswith("std")
        case ast.Expr(ast.Call(function)) if last_name(function) in ("makedirs", "mkdir"):
            return makes_folders
        case ast.Expr(ast.Call(function)):
            return root_name(function) in standard and bool(_SETS.fullmatch(last_name(function)))
    return False
