"""Lines of JSON to and from the engine, and what the worker printed."""

import fcntl
import json
import os
import socket
import tempfile
import threading
from types import SimpleNamespace
from typing import Any

# The engine keeps no more of one call's log.
_MAX_PRINTED_BYTES = 64 << 10


class Connection:
    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.set_inheritable(False)
        self.descriptors: list[int] = []
        """Those that the engine has sent."""
        self.lock = threading.RLock()
        """A plugin's own threads may log or call the engine too."""
        self._received = bytearray()
        # Files, since native code prints too, and what it printed must outlive a crash.
        self._outputs = [tempfile.TemporaryFile(buffering=0) for _ in range(2)]  # noqa: SIM115
        for file in self._outputs:
            fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)

    def capture_output(self) -> None:
        for descriptor, file in enumerate(self._outputs, 1):
            os.dup2(file.fileno(), descriptor)

    def send(self, kind: str, content: object) -> None:
        line = json.dumps({kind: content}, default=_as_json, allow_nan=False, ensure_ascii=False)
        with self.lock:
            self.socket.sendall(line.encode(errors="replace") + b"\n")

    def trim_printed(self) -> None:
        for file in self._outputs:
            if os.fstat(file.fileno()).st_size > 2 * _MAX_PRINTED_BYTES:
                file.truncate(_MAX_PRINTED_BYTES)

    def send_printed(self) -> None:
        printed = [os.pread(file.fileno(), _MAX_PRINTED_BYTES, 0).decode(errors="replace") for file in self._outputs]
        if any(printed):
            for file in self._outputs:
                file.truncate(0)
            self.send("printed", printed)

    def receive(self) -> Any:
        """The engine sends one line and waits, so a line ends where what has been received does."""
        while not self._received.endswith(b"\n"):
            data, descriptors, _, _ = socket.recv_fds(self.socket, 1 << 16, 1)
            if not data:
                os._exit(0)
            self._received += data
            self.descriptors += descriptors
        line, self._received = self._received, bytearray()
        return json.loads(line, object_hook=_from_json)


def _as_json(value: object) -> object:
    """The generated bindings' classes, as serde writes the same types."""
    if isinstance(value, bytes):
        return list(value)
    name = type(value).__name__
    is_case = name in ("Ok", "Err") or "_" in name
    return {name.rpartition("_")[2]: vars(value)["value"]} if is_case else vars(value)


def _from_json(fields: dict[str, Any]) -> SimpleNamespace:
    if len(fields) == 1 and (case := next(iter(fields)))[0].isupper():
        return SimpleNamespace(case=case, value=fields[case])
    return SimpleNamespace(**fields)
