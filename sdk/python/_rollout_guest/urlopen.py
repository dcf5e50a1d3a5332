"""Makes `urllib.request` send through the engine, since a component has neither sockets nor `ssl`."""

import io
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

from rollout_plugin import Failure, http

_MODULE = "urllib.request"


def install() -> None:
    """`urllib.request` is large, so it is patched when it is imported, and not imported for this."""
    if _MODULE in sys.modules:
        _patch(sys.modules[_MODULE])
    elif not any(isinstance(finder, _PatchOnImport) for finder in sys.meta_path):
        sys.meta_path.insert(0, _PatchOnImport())


class _PatchOnImport:
    """An import finder, and a loader around the module's own."""

    loader: Any

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != _MODULE:
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if spec:
            self.loader = spec.loader
            spec.loader = self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        self.loader.exec_module(module)
        _patch(module)


def _patch(urllib: Any) -> None:
    """It changes the handlers' classes, so that an opener which the plugin has already built works too."""

    class NoAnswer(Failure, urllib.URLError):  # type: ignore[misc]
        """Code that expects a `URLError` catches it, and uncaught it keeps its kind."""

        def __init__(self, failure: Failure) -> None:
            urllib.URLError.__init__(self, failure.message)
            self.kind = failure.kind
            self.message = failure.message

    def http_open(handler: Any, request: Any) -> Any:
        try:
            return _as_http_response(_send(request), request.get_method())
        except Failure as failure:
            raise NoAnswer(failure) from None

    refuse = urllib.UnknownHandler.unknown_open

    # Without `ssl` there is no handler for HTTPS.
    def unknown_open(handler: Any, request: Any) -> Any:
        if request.type != "https":
            return refuse(handler, request)
        plain = urllib.HTTPHandler()
        plain.add_parent(handler.parent)
        return plain.http_open(plain.http_request(request))

    urllib.HTTPHandler.http_open = http_open
    urllib.UnknownHandler.unknown_open = unknown_open


def _send(request: Any) -> http.Response:
    body = request.data.read() if hasattr(request.data, "read") else request.data
    if not isinstance(body, bytes | bytearray | memoryview | str | None):
        body = b"".join(body)
    headers = {
        name: value.decode("latin-1") if isinstance(value, bytes) else str(value)
        for name, value in request.header_items()
    }
    # The default is a sentinel.
    timeout = request.timeout if isinstance(request.timeout, int | float) else None
    return http.request(request.get_method(), request.full_url, headers=headers, body=body, timeout=timeout)


def _as_http_response(response: http.Response, method: str) -> Any:
    """The standard class, so that all its methods work, reading from memory."""
    client = sys.modules["http.client"]
    lines = [f"HTTP/1.1 {response.status} {client.responses.get(response.status, '')}"]
    lines += [f"{name}: {value}" for name, value in response.headers]
    file = io.BytesIO("\r\n".join([*lines, "", ""]).encode() + response.body)
    parsed = client.HTTPResponse(SimpleNamespace(makefile=lambda mode: file), method=method)
    parsed.begin()
    parsed.url = response.url
    # As urllib's own handler leaves it.
    parsed.msg = parsed.reason
    return parsed
