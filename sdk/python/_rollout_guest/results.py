"""Checks what the author's code returned. A value of the wrong type would be a bare trap in the bindings."""

import reprlib
from typing import Any, TypeVar

from rollout_plugin import Failure

T = TypeVar("T")

# The attribute of an exception that holds what the other parts of the reward gave.
PARTIAL = "rollout_partial"


def expect(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        raise Failure.plugin(f"{what} must be of type {kind.__name__}, not {reprlib.repr(value)}")
    return value


def as_number(value: Any, what: str) -> float:
    if not hasattr(value, "__float__"):
        raise Failure.plugin(f"{what} must be a number, not {reprlib.repr(value)}")
    return float(value)


def as_text(value: object, what: str) -> str:
    # A lone surrogate has no UTF-8 form.
    return expect(value, str, what).encode(errors="replace").decode()


def one_each(results: Any, count: int, who: str) -> list[Any]:
    if not hasattr(results, "__iter__") or isinstance(results, str | dict):
        raise Failure.plugin(f"{who} must return a list with a result per completion, not {reprlib.repr(results)}")
    listed = list(results)
    if len(listed) != count:
        raise Failure.plugin(f"{who} returned {len(listed)} results for {count} completions")
    return listed
