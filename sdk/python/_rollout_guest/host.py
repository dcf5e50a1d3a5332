"""Connects the SDK's modules, `urllib` and `logging` to the engine. Calling the engine during the build would trap."""

import logging
import sys
from collections.abc import Callable
from typing import Any

from componentize_py_types import Err
from wit_world.imports import files, http, log, models, python

from rollout_plugin import Failure, Message, _host
from rollout_plugin.http import Request, Response
from rollout_plugin.models import Entailment
from rollout_plugin.python import Execution, TestReport

from . import urlopen, wire
from .results import as_text


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        levels = ((logging.ERROR, "error"), (logging.WARNING, "warn"), (logging.INFO, "info"))
        level = next((name for least, name in levels if record.levelno >= least), "debug")
        try:
            log.write(level, as_text(self.format(record), "a log line"))
        except Exception:
            self.handleError(record)


def _call(function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except Err as error:
        raise Failure(error.value.kind, error.value.message) from None


def _options(options: dict[str, object]) -> str:
    return wire.write_json(options, "the options")


def _embed(texts: list[str], **options: object) -> Any:
    return _call(models.embed, [as_text(text, "a text to embed") for text in texts], _options(options))


def _entail(pairs: list[tuple[str, str]], **options: object) -> list[Entailment]:
    claims = [models.Claim(as_text(first, "a premise"), as_text(second, "a hypothesis")) for first, second in pairs]
    verdicts = _call(models.entail, claims, _options(options))
    return [Entailment(verdict.entails, verdict.neutral, verdict.contradicts) for verdict in verdicts]


def _judge(messages: list[Message], **options: object) -> Message:
    return wire.read_message(_call(models.judge, wire.write_messages(messages), _options(options)))


def _send(request: Request) -> Response:
    method, url = as_text(request.method, "a method"), as_text(request.url, "a URL")
    headers = [(as_text(name, "a header"), as_text(value, f"`{name}`")) for name, value in request.headers.items()]
    response = _call(http.send, method, url, headers, bytes(request.body), _options({"timeout": request.timeout}))
    return Response(response.status, bytes(response.body), headers=[*map(tuple, response.headers)], url=response.url)


def _run(interpreter: python.Interpreter, code: str, stdin: str, **options: object) -> Execution:
    run = _call(interpreter.run, as_text(code, "the code"), as_text(stdin, "the input"), _options(options))
    return Execution(run.status, run.stdout, run.stderr, run.error, run.stopped, run.memory, run.work)


def _test(interpreter: python.Interpreter, tests: str, **options: object) -> TestReport:
    report = _call(interpreter.test, as_text(tests, "the tests"), _options(options))
    return TestReport(report.passed, report.total, report.returned, report.failure, report.work)


def connect() -> None:
    _host.calls = {
        "files.entries": lambda path: _call(files.entries, as_text(path, "a path")),
        "files.size": lambda path: _call(files.size, as_text(path, "a path")),
        "files.read": lambda path, offset, length: _call(files.read, as_text(path, "a path"), int(offset), int(length)),
        "models.embed": _embed,
        "models.entail": _entail,
        "models.judge": _judge,
        "http.send": _send,
        "python.start": lambda **options: _call(python.Interpreter.start, _options(options)),
        "python.run": _run,
        "python.test": _test,
        "python.close": lambda interpreter: interpreter.__exit__(None, None, None),
    }
    # Any other Python has sockets of its own.
    if sys.platform == "wasi":
        urlopen.install()
    # A handler from the author's `basicConfig` would repeat each line on standard error.
    logging.root.handlers = [_LogHandler()]
