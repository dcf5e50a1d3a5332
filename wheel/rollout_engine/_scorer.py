"""Keeps an engine alive for one set of arguments, and turns its answers into rewards."""

import json
import os
import threading
import uuid
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ._columns import Row
from ._errors import EngineError, log
from ._process import Ended, Process

_MOST_PLUGIN_WARNINGS = 10

_scorers: "weakref.WeakValueDictionary[str, Scorer]" = weakref.WeakValueDictionary()
# A pool's worker unpickles its function anew for each task, and must not start an engine each time.
_unpickled: dict[str, "Scorer"] = {}


@dataclass(frozen=True)
class Scored:
    """`reward` is `None` only if no plugin applies. The metrics are named `PLUGIN/METRIC`."""

    reward: float | None
    has_failed: bool
    metrics: dict[str, float]


class Scorer:
    def __init__(self, arguments: Sequence[str], folder: str, identity: str | None = None) -> None:
        self._arguments = list(arguments)
        self._folder = folder
        self._identity = identity or uuid.uuid4().hex
        self._lock = threading.Lock()
        self._process: Process | None = None
        self._closer: weakref.finalize[[], Scorer] | None = None
        self._warned: set[str] = set()
        self._plugin_warnings = {"plugin": 0, "sandbox": 0}
        _scorers.setdefault(self._identity, self)

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickle, (self._arguments, self._folder, self._identity)

    def score_batch(self, rows: list[Row]) -> list[Scored]:
        answers = self._ask(rows)
        # A line that is refused as a whole has one answer.
        return [self._scored(answer) for answer in (answers if isinstance(answers, list) else [answers])]

    def score(self, row: Row) -> Scored:
        return self._scored(self._ask(row))

    def close(self) -> None:
        with self._lock:
            closer = self._closer
            self._process = self._closer = None
        if closer:
            closer()

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning("%s", text)

    def forget_parent(self) -> None:
        self._lock = threading.Lock()
        if self._closer:
            self._closer.detach()
        self._process = self._closer = None

    def _ask(self, request: Row | list[Row]) -> Any:
        # Half of a surrogate pair, which JSON cannot hold, becomes a question mark.
        line = json.dumps(request, ensure_ascii=False, allow_nan=False).encode(errors="replace")
        process = self._running()
        try:
            return process.ask(line)
        except Ended:
            process = self._running()
        try:
            return process.ask(line)
        except Ended as ending:
            raise EngineError(f"the engine ended twice on the same rows: {ending}") from None

    def _running(self) -> Process:
        with self._lock:
            if self._process and not self._process.has_ended:
                return self._process
            if self._process and self._closer and self._closer.detach():
                log.warning("%s. Starting it again", self._process.ending)
            # Another machine may lack the folder.
            process = Process(self._arguments, self._folder if os.path.isdir(self._folder) else None)
            try:
                # It answers once its plugins have loaded.
                process.ask(b"[]")
            except Ended as ending:
                raise EngineError(str(ending)) from None
            except BaseException:
                process.close()
                raise
            self._process = process
            self._closer = weakref.finalize(self, process.close)
            return process

    def _scored(self, answer: dict[str, Any]) -> Scored:
        if problem := answer.get("error") or answer.get("stop"):
            raise EngineError(problem)
        metrics: dict[str, float] = {}
        for plugin, outcome in answer["plugins"].items():
            metrics |= {f"{plugin}/{name}": value for name, value in outcome["metrics"].items()}
            for line in outcome["log"]:
                self._log(f"[{plugin}] {_printable(line['text'])}", line["level"])
        has_failed = any(outcome["error"] for outcome in answer["plugins"].values())
        return Scored(answer["training_reward"], has_failed, metrics)

    def _log(self, text: str, level: str) -> None:
        # The sandbox's own lines have their own share, so that a plugin's chatter cannot hide them.
        share = {"warn": "plugin", "error": "plugin", "denied": "sandbox", "unavailable": "sandbox"}.get(level)
        if share and text not in self._warned and self._plugin_warnings[share] < _MOST_PLUGIN_WARNINGS:
            self._plugin_warnings[share] += 1
            is_last = self._plugin_warnings[share] == _MOST_PLUGIN_WARNINGS
            self.warn_once(text)
            if is_last:
                log.warning("Further lines like that one are logged at DEBUG")
        else:
            log.debug("%s", text)


def _printable(text: str) -> str:
    """A plugin's text must not steer the terminal."""
    return text if text.isprintable() else "".join(it if it.isprintable() else repr(it)[1:-1] for it in text)


def _unpickle(arguments: list[str], folder: str, identity: str) -> Scorer:
    return _scorers.get(identity) or _unpickled.setdefault(identity, Scorer(arguments, folder, identity))


def _after_fork() -> None:
    for scorer in [*_scorers.values(), *_unpickled.values()]:
        scorer.forget_parent()


os.register_at_fork(after_in_child=_after_fork)
