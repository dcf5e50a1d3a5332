"""The exports of `loader.wit`, beside those of a plugin."""

import ast
import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from componentize_py_types import Err

from _rollout_guest import BuildError, archive, native, preload, randomness, snapshot
from _rollout_guest.exports import Demonstrations, Environment, Lifecycle, Loaded, Reward, Tasks
from _rollout_guest.loading import Source, load
from _rollout_guest.neighbours import Neighbours
from _rollout_guest.own_modules import OwnModules
from _rollout_guest.results import as_text
from _rollout_guest.syntax import last_name
from _rollout_guest.training_script import is_training_script, without_training
from rollout_plugin import _host

__all__ = ["Demonstrations", "Environment", "Lifecycle", "Loader", "Reward", "Tasks"]


class Loader:
    def packages(self, source: str) -> list[str]:
        files = Source.from_json(source, "/").files
        own = {path.split("/")[1].removesuffix(".py") for path in files}
        known = {*own, *sys.stdlib_module_names, *native.NATIVE_PACKAGES, "rollout_plugin"}
        names: set[str] = set()
        neighbours = OwnModules(["/"], files).neighbours
        for path, text in files.items():
            # `load` reports these.
            with suppress(SyntaxError, BuildError):
                names.update(_imported_by(ast.parse(text.encode(), path), path, neighbours))
        return sorted(name for name in names if name.partition(".")[0] not in known)

    def import_packages(self, names: list[str], folders: int) -> None:
        sys.meta_path.insert(0, known_native := native.KnownNative())
        with _loading(folders):
            with randomness.tracking_generators():
                for name in names:
                    with suppress(BaseException):
                        importlib.import_module(name)
                preload.warm_up_libraries()
            _ARCHIVE.add_imported()
        sys.meta_path.remove(known_native)

    def load(self, source: str, folders: int) -> None:
        given = Source.from_json(source, "/")
        try:
            with _loading(folders):
                Loaded.name, Loaded.version, Loaded.definition = given.module, "0.0.0", load(given)
                _ARCHIVE.add_imported(but=[name for name, module in sys.modules.items() if _is_own(module, given)])
        except BuildError as error:
            raise Err(as_text(str(error), "an error")) from None


def _imported_by(tree: ast.Module, path: str, neighbours: Neighbours) -> Iterator[str]:
    nodes = tree.body
    if is_training_script(tree):
        script = without_training(tree, path, neighbours)
        needed = script.statements.needed_for(script.names) if script.names else script.statements.all
        nodes = [each.node for each in needed]
    for node in (each for statement in nodes for each in ast.walk(statement)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
        elif isinstance(node, ast.Call) and last_name(node.func) in ("__import__", "find_spec", "import_module"):
            named = [each.value for each in node.args[:1] if isinstance(each, ast.Constant)]
            yield from (name for name in named if isinstance(name, str) and not name.startswith("."))


def _is_own(module: ModuleType, source: Source) -> bool:
    return getattr(module, "__dict__", {}).get("__file__") in source.files


class _Packages(PathFinder):
    @classmethod
    def find_spec(
        cls, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_standard = fullname.partition(".")[0] in sys.stdlib_module_names
        return None if is_standard else super().find_spec(fullname, path, target)


@contextmanager
def _loading(folders: int) -> Iterator[None]:
    """Imports come from the mounted folders. As in a build, the engine cannot be called."""
    sys.path[:] = [f"/packages/{index}" for index in range(folders)]
    sys.path_importer_cache.clear()
    sys.meta_path.insert(sys.meta_path.index(_ARCHIVE), _Packages)
    calls, _host.calls, _ARCHIVE.is_loading = _host.calls, {}, True
    yield
    _host.calls, _ARCHIVE.is_loading = calls, False
    sys.meta_path.remove(_Packages)
    sys.stdout.flush()
    snapshot.freeze()


snapshot.prepare()
snapshot.connect()
_ARCHIVE = archive.install()
_ARCHIVE.add_imported()
snapshot.freeze()
