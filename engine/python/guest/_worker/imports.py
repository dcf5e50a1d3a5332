"""Fills in the generated bindings of the WIT imports, with requests to the engine."""

from collections.abc import Callable
from typing import Any, Self

from componentize_py_types import Err
from wit_world.imports import files, http, log, models, python

from .connection import Connection


def install(connection: Connection) -> None:
    def ask(function: str, *arguments: object) -> Any:
        with connection.lock:
            connection.send("import", {function: arguments})
            result = connection.receive()
        if result.case == "Err":
            raise Err(result.value)
        return result.value

    def asking(function: str) -> Callable[..., Any]:
        return lambda *arguments: ask(function, *arguments)

    class Interpreter:
        def __init__(self, handle: int) -> None:
            self.handle = handle

        @classmethod
        def start(cls, options: str) -> Self:
            return cls(ask("start", options))

        def run(self, code: str, stdin: str, options: str) -> Any:
            return ask("run", self.handle, code, stdin, options)

        def test(self, tests: str, options: str) -> Any:
            return ask("test", self.handle, tests, options)

        def __exit__(self, *error: object) -> None:
            ask("close", self.handle)

    vars(log)["write"] = lambda level, text: connection.send("log", [level, text])
    vars(files).update(entries=asking("entries"), size=asking("size"))
    vars(files)["read"] = lambda *arguments: bytes(ask("read", *arguments))
    vars(http)["send"] = asking("send")
    vars(models).update({name: asking(name) for name in ("embed", "entail", "judge")})
    vars(python)["Interpreter"] = Interpreter
