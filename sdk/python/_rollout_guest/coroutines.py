"""Runs `async def` rewards. The standard event loop needs sockets, which a component does not have."""

import asyncio
import os
from functools import cache
from typing import Any

has_sockets = False
"""A worker process sets it, and gets the standard loop."""


class _Clock:
    """Stands in for the selector. Only timers can end a wait, so it skips to the next one."""

    now = 0.0

    def select(self, timeout: float | None) -> list[object]:
        if timeout is None:
            raise RuntimeError("the reward waits for something that cannot happen: a plugin has no threads or network")
        self.now += timeout
        return []


class Loop(asyncio.BaseEventLoop):
    def __init__(self) -> None:
        super().__init__()
        self._selector = _Clock()

    def time(self) -> float:
        return self._selector.now

    def _process_events(self, events: object) -> None:
        pass

    def _write_to_self(self) -> None:
        pass


@cache
def _native_loop(process: int) -> asyncio.AbstractEventLoop:
    """One for all calls, since a client that a module keeps is tied to its loop. A fork cannot share it."""
    return asyncio.new_event_loop()


def resolve(result: Any) -> Any:
    """What a function returned, awaited if need be."""
    if not hasattr(result, "__await__"):
        return result
    if has_sockets:
        return _native_loop(os.getpid()).run_until_complete(result)
    loop = Loop()
    try:
        return loop.run_until_complete(result)
    finally:
        loop.close()
