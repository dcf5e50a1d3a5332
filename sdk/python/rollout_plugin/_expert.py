"""What a plugin's `demonstrate` may return."""

import reprlib

from ._failure import Failure
from ._records import Message


def as_reply(result: object) -> Message | None:
    if isinstance(result, str):
        return Message("assistant", result)
    if result is None or isinstance(result, Message):
        return result
    raise Failure.plugin(f"`demonstrate` must return a string, a Message or None, not {reprlib.repr(result)}")
