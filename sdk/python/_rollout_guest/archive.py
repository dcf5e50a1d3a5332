"""Keeps source files in memory, for tracebacks and for modules that are first imported during a call."""

import importlib.metadata  # noqa: F401  (`find_distributions` imports it, by then from here)
import linecache
import logging
import os
import re
import sys
import sysconfig
import zlib
from collections.abc import Collection, Iterator
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source
from types import ModuleType

_TEST_FOLDERS = {"tests", "__pycache__"}
# Parts of the standard library that need a screen or an installer.
_UNUSABLE = {"_pyrepl", "curses", "ensurepip", "idlelib", "pydoc_data", "tkinter", "turtle", "turtledemo", "venv"}


class Archive:
    """An import finder and loader."""

    def __init__(self) -> None:
        self.modules: dict[str, tuple[str, bytes]] = {}
        self.depth = 0
        self.is_loading = False

    def add_imported(self, but: Collection[str] = ()) -> None:
        """Adds the packages in use, and those that they require."""
        names = {name.partition(".")[0] for name in sys.modules} - sys.stdlib_module_names
        names -= {*self.modules, *but, "__main__"}
        # Reading every package's metadata takes time, and most plugins use none.
        requirements = (
            _requirements() if any(getattr(sys.modules.get(name), "__file__", None) for name in names) else {}
        )
        pending = list(names)
        while pending:
            required = requirements.get(pending.pop(), set()) - names
            names |= required
            pending += required
        for name in sorted(names - self.modules.keys()):
            self.add_package(name)

    def add_package(self, name: str) -> None:
        """Adds a top-level module, or a package with all that is below it."""
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if spec is None or not spec.has_location:
            spec = PathFinder.find_spec(name)
        if spec is None:
            return
        for folder in spec.submodule_search_locations or ():
            for module, path in _walk(name, folder):
                self._add(module, path)
        if spec.origin and spec.origin.endswith(".py"):
            self._add(name, spec.origin)

    def _add(self, name: str, path: str) -> None:
        source = b""
        # A namespace package has no such file.
        if os.path.exists(path):
            with open(path, "rb") as file:
                source = file.read()
        self.modules[name] = path, zlib.compress(source, 1)
        linecache.cache[path] = (partial(self.get_source, name),)

    def get_source(self, name: str) -> str:
        return decode_source(zlib.decompress(self.modules[name][1]))

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.modules:
            return None
        file = self.modules[name][0]
        spec = ModuleSpec(name, self, origin=file, is_package=file.endswith("/__init__.py"))  # type: ignore[arg-type]
        spec.has_location = True
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if self.depth == 0 and not self.is_loading:
            advice = "`%s` is compiled during the call: for speed, import it at the top of the plugin"
            logging.getLogger("rollout_plugin").info(advice, name)
        self.depth += 1
        try:
            exec(compile(self.get_source(name), self.modules[name][0], "exec", dont_inherit=True), vars(module))
        finally:
            self.depth -= 1


def install() -> Archive:
    """Replaces importing from files, with the standard library in it."""
    archive = Archive()
    # It loads a module of its own that is not listed as the standard library's.
    sysconfig.get_config_vars()
    for name in sorted(sys.stdlib_module_names - _UNUSABLE):
        archive.add_package(name)
    sys.meta_path[sys.meta_path.index(PathFinder)] = archive
    return archive


def _requirements() -> dict[str, set[str]]:
    """For each installed top-level module, those that its package declares it needs, and so may import late."""

    def key(requirement: str) -> str:
        return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()

    modules: dict[str, set[str]] = {}
    needs: dict[str, list[str]] = {}
    for package in PathFinder.find_distributions():
        name = key(package.metadata["Name"] or "")
        modules[name] = set(re.findall(r"^(\w+)(?:/.*)?\.py,", package.read_text("RECORD") or "", re.MULTILINE))
        needs[name] = [key(each) for each in package.requires or () if not re.search(r"\bextra\s*==", each)]
    return {
        module: own.union(*(modules.get(need, ()) for need in needs[name]))
        for name, own in modules.items()
        for module in own
    }


def _walk(package: str, folder: str) -> Iterator[tuple[str, str]]:
    yield package, f"{folder}/__init__.py"
    for entry in list(os.scandir(folder)):
        if entry.name.endswith(".py") and entry.name != "__init__.py":
            yield f"{package}.{entry.name.removesuffix('.py')}", entry.path
        elif entry.name.isidentifier() and entry.name not in _TEST_FOLDERS and entry.is_dir():
            yield from _walk(f"{package}.{entry.name}", entry.path)
