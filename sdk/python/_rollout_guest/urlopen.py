"""Makes `urllib.request` and `requests` send through the engine, since a component has neither sockets nor `ssl`."""

import io
import sys
from collections.abc import Callable, Iterable
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

from rollout_plugin import Failure, http


def install() -> None:
    """They are large, so each is patched when it is imported, and not imported for this."""
    for name, patch in (("urllib.request", _patch_urllib), ("requests.adapters", _patch_requests)):
        if name in sys.modules:
            patch(sys.modules[name])
        else:
            sys.meta_path.insert(0, _PatchOnImport(name, patch))


class _PatchOnImport:
    """An import finder, and a loader around the module's own."""

    loader: Any

    def __init__(self, name: str, patch: Callable[[Any], None]) -> None:
        self.name = name
        self.patch = patch

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self.name:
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
        self.patch(module)


def _no_answer(expected: Any) -> Any:
    class NoAnswer(Failure, expected):  # type: ignore[misc]
        """Code that expects the library's own error catches it, and uncaught it keeps its kind."""

        def __init__(self, failure: Failure) -> None:
            expected.__init__(self, failure.message)
            self.kind = failure.kind
            self.message = failure.message

    return NoAnswer


def _patch_urllib(urllib: Any) -> None:
    """It changes the handlers' classes, so that an opener which the plugin has already built works too."""

    no_answer = _no_answer(urllib.URLError)

    def http_open(handler: Any, request: Any) -> Any:
        try:
            return _send(request.get_method(), request.full_url, request.header_items(), request.data, request.timeout)
        except Failure as failure:
            raise no_answer(failure) from None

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


def _patch_requests(adapters: Any) -> None:
    no_answer = _no_answer(adapters.ConnectionError)

    class TimedOut(no_answer, adapters.ReadTimeout):  # type: ignore[misc, valid-type]
        pass

    def send(adapter: Any, request: Any, timeout: Any = None, **unused: object) -> Any:
        # requests would ask for compression, which only costs time here.
        headers = {**request.headers, "Accept-Encoding": "identity"}.items()
        total = sum(timeout) if isinstance(timeout, tuple) and all(timeout) else timeout
        try:
            sent = _send(request.method, request.url, headers, request.body, total)
        except Failure as failure:
            raise (TimedOut if "timed out" in failure.message else no_answer)(failure) from None
        # requests reads cookies from here.
        sent.msg = sent.headers
        raw = sys.modules["urllib3"].HTTPResponse(
            sent, sent.getheaders(), sent.status, reason=sent.reason, preload_content=False, original_response=sent
        )
        response = adapter.build_response(request, raw)
        response.url = sent.url
        return response

    adapters.HTTPAdapter.send = send


def _send(method: str, url: str, headers: Iterable[tuple[str, Any]], body: Any, timeout: object) -> Any:
    body = body.read() if hasattr(body, "read") else body
    if not isinstance(body, bytes | bytearray | memoryview | str | None):
        body = b"".join(body)
    texts = {name: value.decode("latin-1") if isinstance(value, bytes) else str(value) for name, value in headers}
    # urllib's default is a sentinel.
    seconds = timeout if isinstance(timeout, int | float) else None
    return _as_http_response(http.request(method, url, headers=texts, body=body, timeout=seconds), method)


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
