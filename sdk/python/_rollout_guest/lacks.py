"""Notes each reach for what the sandbox lacks, since a reward that swallows the error would score 0 in silence."""

import builtins
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import FrameType
from typing import Any, NoReturn

own_files: set[str] = set()
reached: list[str] = []
_collecting: list[int] = []
_variables: set[str] = set()
_path: list[str] = []
_made: set[str] = set()
# What the user's own Python has, and this one does not.
_ABSENT = {"_ctypes", "_ssl", "fcntl", "grp", "mmap", "pwd", "resource", "termios"}

WAY_OUT = "A Python file that you trust can run in your own interpreter, with the plugin's setting `sandbox = false`"
_PROCESSES = "started a process, and the sandbox has none. To run a model's code, use `rollout_plugin.python`"
_NETWORK = "opened a socket, and the sandbox has none. With the `http` grant, `requests` and `urllib.request` work"
_BETWEEN_PROCESSES = ("Array", "Event", "Lock", "Manager", "Pipe", "Pool", "Queue", "SimpleQueue", "Value")
# These look around, and do without what they do not find.
_PROBING = {"_frozen_importlib_external", "gettext", "importlib", "linecache", "mimetypes", "platform", "uuid"}


@contextmanager
def collected() -> Iterator[list[str]]:
    """Takes what is reached for inside the block out of `reached`."""
    start = len(reached)
    _collecting.append(start)
    taken: list[str] = []
    try:
        yield taken
    finally:
        _collecting.pop()
        taken += reached[start:]
        del reached[start:]


def expect(variables: Iterable[str]) -> None:
    """Before the author's code runs. `variables` are set outside the sandbox."""
    _variables.update(variables)
    _path[:] = sys.path


def has_changed_path() -> bool:
    return _path != sys.path


def note(what: str, by_libraries_too: bool = True) -> None:
    frame: FrameType | None = sys._getframe(1)
    # The caller is the first frame that is neither the standard library's nor ours.
    while frame and frame.f_code.co_filename not in own_files:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in _PROBING:
            return
        if package != __package__ and package not in sys.stdlib_module_names:
            break
        frame = frame.f_back
    # A library may look around as it is imported.
    if frame and (frame.f_code.co_filename in own_files or (by_libraries_too and not _is_importing(frame))):
        _add(frame, what)


def _is_importing(frame: FrameType | None) -> bool:
    """Whether a library's frame is there for an import, and not for a call of the author's."""
    while _collecting and frame and frame.f_code.co_filename not in own_files:
        if frame.f_code.co_name == "<module>":
            return True
        frame = frame.f_back
    return False


def _refusing(what: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        note(what)
        raise OSError(f"the plugin {what}")

    return refuse


def pretend_made(path: str) -> None:
    """It was no lack to look whether the path was there, only to make it."""
    _made.add(os.path.abspath(path))
    reached[:] = [each for each in reached if not each.endswith(_no_file(path, "looked for"))]


def _no_file(path: str, verb: str) -> str:
    return f"{verb} {path!r}, and the sandbox has no files but those of the `files` grant, which are read-only"


def _noting(function: Callable[..., Any], opens: bool) -> Callable[..., Any]:
    """Libraries look for many files that they do not need, so looking counts only in the author's code."""

    @wraps(function)
    def call(*arguments: object, **keywords: object) -> Any:
        given = arguments[0] if arguments else keywords.get("file", keywords.get("path", "."))
        if not isinstance(given, str | bytes | os.PathLike):
            return function(*arguments, **keywords)
        path = os.fsdecode(given)
        is_made = bool(_made) and os.path.abspath(path) in _made
        if opens and is_made:
            note(f"read back {path!r}, and what it writes to a file only goes to its log")
        try:
            return function(*arguments, **keywords)
        except OSError as error:
            if not is_made and not _is_missing_from_granted_folder(path, error):
                note(_no_file(path, "opened" if opens else "looked for"), by_libraries_too=opens)
            raise

    return call


def _is_missing_from_granted_folder(path: str, error: OSError) -> bool:
    return isinstance(error, FileNotFoundError) and os.access(os.path.dirname(os.path.abspath(path)), os.F_OK)


def _missing_from_os(name: str) -> NoReturn:
    if name.startswith(("exec", "fork", "posix_spawn", "spawn")):
        note(_PROCESSES, by_libraries_too=False)
    raise AttributeError(f"module 'os' has no attribute {name!r}")


def _noting_variables(get: Callable[[Any, str], str]) -> Callable[[Any, str], str]:
    def noting(environment: Any, name: str) -> str:
        try:
            return get(environment, name)
        except KeyError:
            if name in _variables:
                note(f"read the variable {name}, and the sandbox has none: pass it in `config`", by_libraries_too=False)
            raise

    return noting


def install() -> None:
    import asyncio
    import concurrent.futures
    import multiprocessing.context
    import multiprocessing.process
    import socket
    import subprocess

    noted_open = _noting(io.open, opens=True)
    replacements: list[tuple[object, str, object]] = [
        (builtins, "open", noted_open),
        (io, "open", noted_open),
        (os, "open", _noting(os.open, opens=True)),
        *((os, name, _noting(getattr(os, name), opens=False)) for name in ("stat", "listdir", "scandir")),
        (concurrent.futures, "ProcessPoolExecutor", _refusing(_PROCESSES)),
        (asyncio.BaseEventLoop, "_make_subprocess_transport", _refusing(_PROCESSES)),
        (type(os.environ), "__getitem__", _noting_variables(type(os.environ).__getitem__)),
        (os, "__getattr__", _missing_from_os),
        (os, "system", _refusing(_PROCESSES)),
        (subprocess.Popen, "__init__", _refusing(_PROCESSES)),
        (multiprocessing.process.BaseProcess, "start", _refusing(_PROCESSES)),
        (socket.socket, "__init__", _refusing(_NETWORK)),
        (socket, "getaddrinfo", _refusing(_NETWORK)),
    ]
    for context in (multiprocessing, multiprocessing.context.BaseContext):
        replacements += [(context, name, _refusing(_PROCESSES)) for name in _BETWEEN_PROCESSES]
    for owner, name, replacement in replacements:
        setattr(owner, name, replacement)
    sys.meta_path.append(_Missing())


class _Missing:
    """The last import finder."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in _ABSENT or (path is None and has_changed_path()):
            note_import(name)


def importer(*through: str) -> FrameType | None:
    """The frame that imports, past the modules `through`, if it is the author's. A library can do without."""
    frame: FrameType | None = sys._getframe(1)
    on_the_way = (f"{__package__}.", "importlib", "_frozen", *through)
    while frame and str(frame.f_globals.get("__name__")).startswith(on_the_way):
        frame = frame.f_back
    is_own = frame and (frame.f_code.co_filename in own_files or frame.f_code.co_filename == "<string>")
    return frame if is_own else None


def note_import(name: str) -> None:
    if frame := importer(name.removeprefix("_")):
        _add(frame, f"imported `{name.removeprefix('_')}`, which the sandbox does not have")


def _add(frame: FrameType, what: str) -> None:
    reached.append(f"{place_of(frame)}, {what}")


def place_of(frame: FrameType) -> str:
    return f"{os.path.basename(frame.f_code.co_filename)}, line {frame.f_lineno}"
