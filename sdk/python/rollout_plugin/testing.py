"""For unit tests: fakes of `files`, `models` and `http`, as context managers, and ways to try an expert."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from . import _host
from ._failure import Failure
from ._playing import Demonstration, play_expert, score_expert
from ._records import Message
from .http import Request, Response
from .models import Entailment

__all__ = ["Demonstration", "fake_files", "fake_http", "fake_models", "play_expert", "score_expert"]


def fake_files(contents: Mapping[str, str | bytes]) -> AbstractContextManager[None]:
    """Makes `files` read these paths and contents."""
    stored = {_inside(path): data.encode() if isinstance(data, str) else data for path, data in contents.items()}

    def content(path: str) -> bytes:
        if _inside(path) not in stored:
            raise Failure.plugin(f"there is no file `{path}`")
        return stored[_inside(path)]

    def entries(path: str) -> list[str]:
        folder = _inside(path)
        names = {file.relative_to(folder).parts[0] for file in stored if folder in file.parents}
        if folder.parts and not names:
            raise Failure.plugin(f"there is no folder `{path}`")
        return sorted(names)

    return _faking(
        {
            "files.entries": entries,
            "files.size": lambda path: len(content(path)),
            "files.read": lambda path, offset, length: content(path)[offset : offset + length],
        }
    )


def fake_models(
    *,
    embed: Callable[..., list[list[float]]] | None = None,
    entail: Callable[..., list[Entailment]] | None = None,
    judge: Callable[..., Message] | None = None,
) -> AbstractContextManager[None]:
    """Makes `models` call these, with a list and the options. One that is left out fails as "unavailable"."""

    def absent(*_: object, **__: object) -> None:
        raise Failure.unavailable("`fake_models` was not given this model")

    return _faking(
        {"models.embed": embed or absent, "models.entail": entail or absent, "models.judge": judge or absent}
    )


def fake_http(server: Callable[[Request], Response]) -> AbstractContextManager[None]:
    """Makes `http` answer each request with this function."""

    def send(request: Request) -> Response:
        response = server(request)
        return replace(response, url=response.url or request.url)

    return _faking({"http.send": send})


def _inside(path: str) -> PurePosixPath:
    parsed = PurePosixPath(path)
    if parsed.is_absolute() or ".." in parsed.parts:
        raise Failure("denied", f"`{path}` leaves the granted folder")
    return parsed


@contextmanager
def _faking(calls: Mapping[str, Callable[..., Any]]) -> Iterator[None]:
    before = _host.calls
    _host.calls = {**before, **calls}
    try:
        yield
    finally:
        _host.calls = before
