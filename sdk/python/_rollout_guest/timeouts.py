"""Makes harmless what libraries use for their own time limits. The engine's `timeout` ends a call that runs on."""

import asyncio
import concurrent.futures
import concurrent.futures.thread
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from .coroutines import Loop


def install() -> None:
    _ignore_alarms()
    _run_threads_in_turn()
    vars(asyncio)["new_event_loop"] = vars(asyncio.events)["new_event_loop"] = Loop


def _ignore_alarms() -> None:
    handlers: dict[int, object] = {}

    def set_handler(number: int, handler: object) -> object:
        old, handlers[number] = handlers.get(number, signal.SIG_DFL), handler
        return old

    for name, number in {"SIGALRM": 14, "SIGVTALRM": 26, "ITIMER_REAL": 0, "ITIMER_VIRTUAL": 1}.items():
        vars(signal).setdefault(name, number)
    vars(signal).update(
        signal=set_handler,
        getsignal=lambda number: handlers.get(number, signal.SIG_DFL),
        alarm=lambda seconds: 0,
        setitimer=lambda which, seconds, interval=0.0: (0.0, 0.0),
        getitimer=lambda which: (0.0, 0.0),
    )


class _Executor(concurrent.futures.Executor):
    """Does each job as it is submitted."""

    def __init__(
        self,
        max_workers: int | None = None,
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: tuple[object, ...] = (),
    ) -> None:
        if initializer:
            initializer(*initargs)

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        try:
            future.set_result(function(*arguments, **keywords))
        except BaseException as error:
            future.set_exception(error)
        return future


def _run_threads_in_turn() -> None:
    def start(thread: threading.Thread) -> None:
        try:
            thread.run()
        except SystemExit:
            pass
        except BaseException:
            threading.excepthook(threading.ExceptHookArgs([*sys.exc_info(), thread]))

    replacements = [
        (threading.Thread, "start", start),
        (threading.Thread, "join", lambda thread, timeout=None: None),
        # A timer is there to end the work that follows it, and so never fires.
        (threading.Timer, "start", lambda timer: None),
        (concurrent.futures, "ThreadPoolExecutor", _Executor),
        (concurrent.futures.thread, "ThreadPoolExecutor", _Executor),
    ]
    for owner, name, replacement in replacements:
        setattr(owner, name, replacement)
