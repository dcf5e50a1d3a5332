"""The parent of a worker. It runs none of the plugin's code, so nothing that the worker does can stall it."""

import contextlib
import os
import select
import signal
import threading
from collections.abc import Callable
from typing import NoReturn

from .connection import Connection

# Printing without end must not fill the disk.
_TRIM_EVERY_MS = 250


def guard(connection: Connection, work: Callable[[], object]) -> NoReturn:
    """Does `work` in a child. Ends it, and all that it started, when it ends or the engine hangs up or dies.

    The caller must lead a process group of its own.
    """
    if (worker := os.fork()) == 0:
        try:
            work()
        finally:
            os._exit(1)
    threading.Thread(target=_report_end, args=(connection, worker)).start()
    hang_up = select.poll()
    hang_up.register(connection.socket, select.POLLHUP)
    while not hang_up.poll(_TRIM_EVERY_MS):
        connection.trim_printed()
    _end_group()


def _report_end(connection: Connection, worker: int) -> None:
    code = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    with contextlib.suppress(OSError):
        # The worker may have stopped in the middle of a line.
        connection.socket.sendall(b"\n")
        connection.send_printed()
        how = f"crashed: {signal.strsignal(-code)} (signal {-code})" if code < 0 else f"exited with status {code}"
        connection.send("ended", how)
    _end_group()


def _end_group() -> NoReturn:
    os.killpg(0, signal.SIGKILL)
    os._exit(1)
