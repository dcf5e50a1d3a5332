"""The first code that a worker runs. build.py appends a call of `start`. Any Python 3 must be able to parse it."""

import sys

# For `python -c` this is the working folder, whose files must not stand in for the standard library's.
if sys.path and not sys.path[0]:
    del sys.path[0]
if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("a plugin needs Python 3.11 or later, and this is " + sys.version.split()[0])

from importlib.machinery import ModuleSpec  # noqa: E402
from types import ModuleType  # noqa: E402


class _Carried:
    """An import finder and loader, over sources by their paths."""

    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        for file in (stem + ".py", stem + "/__init__.py"):
            if file in self.sources:
                return ModuleSpec(name, self, origin=file, is_package=file != stem + ".py")  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ and module.__spec__.origin
        file = module.__spec__.origin
        exec(compile(self.sources[file], "<engine>/" + file, "exec"), vars(module))


def start(sources: dict[str, str]) -> None:
    sys.meta_path.insert(0, _Carried(sources))
    from _worker import app

    app.main()
