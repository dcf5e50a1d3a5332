"""Sends what a plugin writes to a file to its log. Rewards often keep their best completions so, and must not fail."""

import builtins
import io
import os
import sys
from typing import Any

from . import lacks


class _ToLog(io.RawIOBase):
    written = 0

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self.written

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        lacks.note("read back a file, and what it writes to one only goes to its log")
        return 0

    def write(self, data: Any) -> int:
        self.written += len(data)
        sys.stdout.write(bytes(data).decode(errors="replace"))
        return len(data)


def install() -> None:
    """After `lacks`, which then sees any attempt to read such a file back."""
    read = io.open

    def open_(file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
        if mode.strip("bt+") not in ("w", "a", "x") or isinstance(file, int) or "opener" in keywords:
            return read(file, mode, *arguments, **keywords)
        _make(file)
        return _ToLog() if "b" in mode else io.TextIOWrapper(_ToLog(), "utf-8", write_through=True)

    vars(builtins)["open"] = vars(io)["open"] = open_
    vars(os)["mkdir"] = vars(os)["makedirs"] = _make


def _make(path: Any, *unused: object, **also_unused: object) -> None:
    lacks.pretend_made(os.fsdecode(path))
