"""Answers the engine's requests."""

import contextlib
import faulthandler
import logging
import os
import sys
from collections.abc import Callable
from typing import Any

from componentize_py_types import Err, Ok

from _rollout_guest import BuildError, coroutines, host
from _rollout_guest.exports import Demonstrations, Environment, Lifecycle, Loaded, Reward, Tasks
from _rollout_guest.loading import Source, load

from . import imports
from .connection import Connection
from .guard import guard

_EXPORTS = {
    name: getattr(interface(), name)
    for interface in (Demonstrations, Environment, Lifecycle, Reward, Tasks)
    for name in vars(interface)
    if not name.startswith("_")
}


def main() -> None:
    # Standard input is the engine's socket, which the plugin and its children must not read.
    connection = Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    guard(connection, lambda: _serve(connection))


def _serve(connection: Connection) -> None:
    connection.capture_output()
    faulthandler.enable()
    imports.install(connection)
    connection.send("started", os.getpid())
    handlers: dict[str, Callable[..., Any]] = {**_EXPORTS, "load": _load, "fork": lambda: _fork(connection)}
    while True:
        name, arguments = connection.receive()
        try:
            result: object = Ok(handlers[name](*arguments))
        except Err as error:
            result = error
        connection.send_printed()
        try:
            connection.send("result", result)
        except ValueError:
            connection.send("invalid", "returned a number that is not finite")


def _load(source: str, folder: str) -> None:
    given = Source.from_json(source, folder)
    given.sandboxed = False
    coroutines.has_sockets = True
    # As for `python FILE`.
    sys.path.insert(0, folder)
    logging.root.setLevel(logging.INFO)
    try:
        Loaded.definition = load(given)
    except BuildError as error:
        raise Err(str(error)) from None
    Loaded.name, Loaded.version = given.module, "0.0.0"
    host.connect()


def _fork(connection: Connection) -> None:
    """Starts a copy of this worker, with its own guard, on the socket that came with the request."""
    descriptor = connection.descriptors.pop()
    if (child := os.fork()) == 0:
        try:
            connection.socket.close()
            os.setsid()
            copy = Connection(descriptor)
            guard(copy, lambda: _serve(copy))
        finally:
            os._exit(1)
    os.close(descriptor)
    _guards.add(child)
    for each in list(_guards):
        with contextlib.suppress(ChildProcessError):
            if os.waitpid(each, os.WNOHANG)[0] == 0:
                continue
        _guards.remove(each)


_guards: set[int] = set()
