"""Requests to the hosts of the plugin's `http` grant. A plugin that sends any lists "http" in `needs`.

The engine adds keys and follows redirects. A request to any other host ends the call as "denied", and does not return.
"""

import json as _json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self, cast

from . import _host
from ._failure import Failure

__all__ = ["Request", "Response", "get", "post", "request"]

# How much of a body a failure quotes.
_QUOTED_BYTES = 200


@dataclass(slots=True)
class Request:
    """What a fake of the host is given."""

    method: str
    url: str
    _: KW_ONLY
    headers: Mapping[str, str] = field(default_factory=dict)
    """Their names are in lower case."""
    body: bytes = b""
    timeout: float | None = None

    def json(self) -> Any:
        return _json.loads(self.body)


@dataclass(slots=True)
class Response:
    """A server's whole answer, whatever its status."""

    status: int
    body: bytes = b""
    _: KW_ONLY
    headers: Sequence[tuple[str, str]] = ()
    url: str = ""
    """The last one, after redirects."""

    def header(self, name: str) -> str | None:
        """The first value of a header, whatever the case of its name."""
        return next((value for key, value in self.headers if key.lower() == name.lower()), None)

    @property
    def text(self) -> str:
        """The body as UTF-8, with U+FFFD for what is not."""
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        try:
            return _json.loads(self.body)
        except ValueError as error:
            raise Failure.plugin(f"cannot read the response as JSON ({error}): {self._excerpt()}") from None

    def raise_for_status(self) -> Self:
        """Fails from status 400 on: as "unavailable" for 408, 429 and 5xx, and else as the plugin's own fault."""
        if self.status < 400:
            return self
        is_outage = self.status in (408, 429) or self.status >= 500
        raise Failure("unavailable" if is_outage else "plugin", f"the server answered {self.status}: {self._excerpt()}")

    def _excerpt(self) -> str:
        return self.body[:_QUOTED_BYTES].decode(errors="replace")


def request(
    method: str,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    body: bytes | str | None = None,
    json: object = None,
    timeout: float | None = None,
) -> Response:
    """Sends `body`, or `json` as JSON. With no answer in `timeout` seconds, or none at all, it is "unavailable"."""
    named = {name.lower(): value for name, value in (headers or {}).items()}
    if json is not None:
        if body is not None:
            raise TypeError("a request takes `body` or `json`, not both")
        body = _json.dumps(json, allow_nan=False)
        named.setdefault("content-type", "application/json")
    content = body.encode() if isinstance(body, str) else memoryview(body or b"").tobytes()
    return cast(Response, _host.call("http.send", Request(method, url, headers=named, body=content, timeout=timeout)))


def get(url: str, *, headers: Mapping[str, str] | None = None, timeout: float | None = None) -> Response:
    return request("GET", url, headers=headers, timeout=timeout)


def post(
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    body: bytes | str | None = None,
    json: object = None,
    timeout: float | None = None,
) -> Response:
    return request("POST", url, headers=headers, body=body, json=json, timeout=timeout)
