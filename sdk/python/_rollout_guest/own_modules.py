"""Imports the author's modules a statement at a time, so that a fault stops only what depends on it."""

import ast
import linecache
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from types import ModuleType

from . import lacks
from .statements import Import, Statement, Statements
from .training_script import is_training_script, without_training


class Blocked(ImportError):
    """A name is missing from one of the author's modules, because of a fault that is reported in its own right."""


class OwnModule:
    def __init__(self, module: ModuleType, source: str, file: str) -> None:
        self.module = module
        self.file = file
        tree = ast.parse(source, file)
        module.__doc__ = ast.get_docstring(tree, clean=False)
        self.is_script = is_training_script(tree)
        nodes, self.reward_names = without_training(tree) if self.is_script else (tree.body, [])
        self.statements = Statements(nodes, file)
        self.faults: dict[Statement, BaseException] = {}
        self.lacks: dict[Statement, list[str]] = {}
        """What each statement reached for that the sandbox lacks, even if it then did without."""
        self._tried: set[Statement] = set()

    def start(self) -> None:
        """Runs a module whole. Of a script, the statements run once something asks for the names that they bind."""
        statements = self.statements.all
        self.run(filter(_imports_standard_library, statements) if self.is_script else statements)
        if self.is_script or self.faults:
            vars(self.module).setdefault("__getattr__", self._get_missing)

    def run(self, statements: Iterable[Statement]) -> None:
        for each in statements:
            if each in self._tried:
                continue
            self._tried.add(each)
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
        own = self.modules.loaded[module.__name__] = OwnModule(module, source, self.path)
        own.start()


def _imports_standard_library(statement: Statement) -> bool:
    """These run whether or not they seem needed: an annotation or an `eval` may name them."""
    if not isinstance(node := statement.node, Import):
        return False
    name = (node.module or "") if isinstance(node, ast.ImportFrom) else node.names[0].name
    return name.partition(".")[0] in {*sys.stdlib_module_names, "rollout_plugin"}
