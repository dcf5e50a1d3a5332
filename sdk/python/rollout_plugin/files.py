"""Read-only files below the folder that the run grants. A plugin that uses them lists "files" in `needs`."""

from . import _host

__all__ = ["entries", "read", "read_text", "size"]

_CHUNK_BYTES = 1 << 20


def entries(path: str = "") -> list[str]:
    """The names in a folder."""
    return list(_host.call("files.entries", path))


def size(path: str) -> int:
    """A file's length in bytes."""
    return int(_host.call("files.size", path))


def read(path: str, offset: int = 0, length: int | None = None) -> bytes:
    """A file's bytes from `offset`: `length` of them, or all up to its end."""
    if offset < 0 or (length is not None and length < 0):
        raise ValueError("`offset` and `length` cannot be negative")
    end = size(path) if length is None else min(size(path), offset + length)
    chunks = []
    while offset < end and (chunk := _host.call("files.read", path, offset, min(end - offset, _CHUNK_BYTES))):
        chunks.append(chunk)
        offset += len(chunk)
    return b"".join(chunks)


def read_text(path: str, encoding: str = "utf-8-sig") -> str:
    """A whole file as text."""
    return read(path).decode(encoding)
