"""Notes each import of the author's that fails here and would work in their own Python, wherever the cause lies."""

import importlib
import sys
from pathlib import Path
from typing import Any

from . import lacks, native

# Python on Linux and macOS has none of these either.
_WINDOWS = {"_winapi", "msvcrt", "nt", "winreg", "winsound"}
# The packages' folders are there only while the file loads, so a call goes by what was found then.
_absent: set[str] = set()


def install() -> None:
    """The `import` statement and `import_module` both call this function, for a module that is not yet loaded."""
    machinery = vars(importlib)["_bootstrap"]
    find_and_load = machinery._find_and_load

    def noting(name: str, *arguments: Any) -> Any:
        try:
            return find_and_load(name, *arguments)
        except Exception as error:
            _note(name, error)
            raise

    machinery._find_and_load = noting
    sys.meta_path.append(_NotFound())


class _NotFound:
    """The last import finder. `importlib.util.find_spec` comes here too, and raises nothing."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        _note(name, ModuleNotFoundError(name=name))


def _note(name: str, error: Exception) -> None:
    if name in _WINDOWS or not (frame := lacks.importer()):
        return
    # Our own looking is no reach of the author's.
    with lacks.collected():
        is_absent = name in _absent or native.is_native(error) or _is_editable(getattr(error, "name", None) or name)
    if is_absent:
        _absent.add(name)
        if not any(each.startswith(f"{lacks.place_of(frame)}, imported") for each in lacks.reached):
            lacks.note_import(name)


def _is_editable(name: str) -> bool:
    """Whether a `.pth` file or a link in the packages' folders is named after it."""
    folders = [Path(each) for each in sys.path if Path(each).is_dir()]
    links = (file for folder in folders for pattern in ("*.pth", "*.egg-link") for file in folder.glob(pattern))
    spelt = (
        file.stem.lower().removeprefix("__editable__.").removeprefix("_editable_impl").strip("_") for file in links
    )
    return any(each.replace("-", "_") == name.lower() or each.startswith(f"{name.lower()}-") for each in spelt)
