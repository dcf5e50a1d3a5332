"""From a trainer's values to JSON."""

import datetime
import decimal
import fractions
import math
import os
import uuid
from collections.abc import Callable, Mapping, Sequence, Set

Row = dict[str, object]

# The engine's limit, which also ends a value that contains itself.
_MAX_NESTING = 64


class _NotJson(Exception):
    pass


def plain_columns(columns: Mapping[str, object], warn: Callable[[str], None], depth: int = 1) -> Row:
    """Without those that JSON cannot hold, such as images. `depth` is how far down in a row they will be."""
    row: Row = {}
    for name, value in columns.items():
        try:
            row[name] = _plain(value, _MAX_NESTING - depth)
        except _NotJson as cause:
            warn(f"plugins do not get the column `{name}`, since JSON cannot hold {cause}")
    return row


def plain_text(text: object) -> object:
    """A prompt or a completion: a string, or messages that have text alone."""
    if isinstance(text, Mapping):
        text = [text]
    if isinstance(text, str) or not isinstance(text, Sequence):
        return text
    return [_plain_message(message) if isinstance(message, Mapping) else message for message in text]


def _plain_message(message: Mapping[str, object]) -> Row:
    content = message.get("content")
    if isinstance(content, list):
        texts = (part.get("text") if isinstance(part, Mapping) else part for part in content)
        content = "".join(text for text in texts if isinstance(text, str))
    # A reply that is all reasoning has no content, and the model must not be able to end a run that way.
    return plain_columns({**message, "content": "" if content is None else str(content)}, lambda _: None, depth=3)


def _plain(value: object, depth: int) -> object:
    if depth < 0:
        raise _NotJson("what is nested so deeply")
    match value:
        case None | bool() | str():
            return value
        case int():
            # The engine would round a longer one.
            return value if -(1 << 63) <= value < 1 << 64 else str(decimal.Decimal(value))
        case float():
            # pandas has NaN for a missing value.
            return value if math.isfinite(value) else None if math.isnan(value) else str(value)
        case bytes() | bytearray():
            raise _NotJson("bytes")
        case Mapping():
            return {str(key): _plain(item, depth - 1) for key, item in value.items()}
        case Sequence() | Set():
            return [_plain(item, depth - 1) for item in value]
        case datetime.date() | datetime.time():
            return value.isoformat()
        case decimal.Decimal() | fractions.Fraction() | uuid.UUID() | os.PathLike():
            return str(value)
    # The arrays and scalars of numpy, torch and Arrow.
    if callable(as_list := getattr(value, "tolist", None)):
        return _plain(as_list(), depth - 1)
    raise _NotJson(f"a {type(value).__name__}")
