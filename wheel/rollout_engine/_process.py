"""One `engine score -` process, which many threads may ask at once."""

import json
import os
import select
import subprocess
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from ._binary import find_engine
from ._errors import EngineError, log

_SECONDS_TO_EXIT = 2

_processes: "WeakSet[Process]" = WeakSet()
# Held across a fork too, so that a child inherits no pipe that it does not know of.
_starting = threading.Lock()


class Ended(EngineError):
    """The process ended before it answered."""


class Process:
    def __init__(self, arguments: Sequence[str], folder: str | None) -> None:
        self.has_ended = False
        self.ending = "the engine was interrupted"
        # In the order of the lines that were sent, which is that of the answers.
        self._waiting: deque[Future[bytes]] = deque()
        self._sending = threading.Lock()
        self._unfinished_note = b""
        self._error: list[str] = []
        command = [find_engine(), "score", "-", *arguments]
        with _starting:
            try:
                # In a session of its own, Ctrl-C does not reach it. It ends when its pipes close.
                self._child = subprocess.Popen(
                    command,
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    cwd=folder,
                    start_new_session=True,
                )
            except OSError as error:
                raise EngineError(f"cannot start {command[0]}: {error}") from error
            assert self._child.stdin and self._child.stdout and self._child.stderr
            self._requests = self._child.stdin
            self._answers = self._child.stdout
            self._notes = self._child.stderr
            _processes.add(self)
        os.set_blocking(self._notes.fileno(), False)
        self._reader = threading.Thread(target=self._read, name="rollout-engine", daemon=True)
        self._reader.start()

    def ask(self, line: bytes) -> Any:
        answer: Future[bytes] = Future()
        with self._sending:
            if self.has_ended:
                raise Ended(self.ending)
            try:
                self._waiting.append(answer)
                rest = memoryview(line + b"\n")
                while rest:
                    rest = rest[self._requests.write(rest) :]
            except (BrokenPipeError, ValueError):
                # It has ended or was closed, and the reader says how.
                pass
            except BaseException:
                # After half a line, as on Ctrl-C, no answer would be that of its request.
                self.has_ended = True
                self._child.kill()
                raise
        return json.loads(answer.result())

    def close(self) -> None:
        self._requests.close()
        try:
            self._child.wait(_SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            self._child.kill()
        # The garbage collector may call this on any thread.
        if self._reader is not threading.current_thread():
            self._reader.join(_SECONDS_TO_EXIT)

    def disown(self) -> None:
        """In a forked child, whose copies of the pipes would keep the parent's engine alive."""
        self.has_ended = True
        self._child.returncode = 0
        for pipe in (self._requests, self._answers, self._notes):
            pipe.close()

    def _read(self) -> None:
        try:
            self._read_answers()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(_SECONDS_TO_EXIT)
            self._read_notes()
        finally:
            self._child.kill()
            status = self._child.wait()
            how = f"was ended by signal {-status}" if status < 0 else f"ended with status {status}"
            with self._sending:
                self.ending = "\n".join(self._error).removeprefix("error: ") or f"the engine {how}"
                self.has_ended = True
                for pipe in (self._requests, self._answers, self._notes):
                    pipe.close()
            while self._waiting:
                self._waiting.popleft().set_exception(Ended(self.ending))

    def _read_answers(self) -> None:
        pipes = select.poll()
        pipes.register(self._answers, select.POLLIN)
        pipes.register(self._notes, select.POLLIN)
        has_notes = True
        unfinished = bytearray()
        while True:
            is_ready = self._answers.fileno() in dict(pipes.poll())
            chunk = self._answers.read(1 << 16) if is_ready else None
            # Before the answer is given, so that a call's warnings are out when it returns.
            if has_notes and not self._read_notes():
                has_notes = False
                pipes.unregister(self._notes)
            if chunk == b"":
                return
            *ends, rest = (chunk or b"").split(b"\n")
            for end in ends:
                self._waiting.popleft().set_result(bytes(unfinished + end))
                unfinished.clear()
            unfinished += rest

    def _read_notes(self) -> bool:
        """Logs what has come on standard error, and gives whether more may come."""
        while chunk := self._notes.read(1 << 16):
            *lines, self._unfinished_note = (self._unfinished_note + chunk).split(b"\n")
            for line in (line.decode(errors="replace") for line in lines):
                if self._error or line.startswith("error: "):
                    self._error.append(line)
                else:
                    # Python shows no lower level unasked, and a swap should be seen too.
                    log.warning("%s", line.removeprefix("warning: "))
        return chunk is None


def _after_fork() -> None:
    _starting.release()
    for process in _processes:
        process.disown()


os.register_at_fork(before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_after_fork)
