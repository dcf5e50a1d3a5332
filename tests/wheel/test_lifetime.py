"""One engine process: shared, started again, and gone with its Python."""

import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from rollout_engine import EngineError, RewardFunction, reward


def engines(plugin: Path) -> set[int]:
    """Those that are running with this test's own copy of the plugin."""
    found = set()
    for command in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if f"--plugins={plugin}\0".encode() in command.read_bytes():
                found.add(int(command.parent.name))
    return found


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def meanwhile(action: Callable[[], object]) -> Iterator[None]:
    timer = threading.Timer(0.2, action)
    timer.start()
    yield
    timer.join()


def value_and_engines(score: RewardFunction, plugin: Path, value: int) -> tuple[float | None, set[int]]:
    return score(completions=[f"value {value}"])[0], engines(plugin)


def test_threads_share_one_engine_and_each_gets_its_own_answers(probe: Path) -> None:
    score = reward(probe)
    before = engines(probe)

    def ask(value: int) -> list[float | None]:
        # More than a pipe holds, in both directions.
        return score(completions=[f"value {value}", "echo"], answer=["x" * 70_000] * 2)

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(ask, range(100))) == [[value, 1] for value in range(100)]
    assert len(before) == 1 and engines(probe) == before


def test_an_engine_that_dies_is_started_again(probe: Path, caplog: pytest.LogCaptureFixture) -> None:
    score = reward(probe, timeout="60s")
    os.kill(engines(probe).pop(), signal.SIGKILL)
    assert score(completions=["value 2"]) == [2.0] and "signal 9" in caplog.text
    with meanwhile(lambda: os.kill(engines(probe).pop(), signal.SIGKILL)):
        assert score(completions=["sleep-ms 600"]) == [1.0]
    assert caplog.text.count("Starting it again") == 2

    probe.unlink()
    os.kill(engines(probe).pop(), signal.SIGKILL)
    with pytest.raises(EngineError, match="cannot read the plugin"):
        score(completions=["value 2"])


def test_an_interrupted_call_leaves_no_answer_for_the_next(probe: Path) -> None:
    score = reward(probe, timeout="60s")
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with meanwhile(lambda: os.kill(os.getpid(), signal.SIGUSR1)), pytest.raises(KeyboardInterrupt):
        score(completions=["sleep-ms 1500"])
    signal.signal(signal.SIGUSR1, previous)
    assert score(completions=["value 7"]) == [7.0]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_process_has_one_engine_of_its_own(probe: Path, method: str) -> None:
    score = reward(probe)
    own = engines(probe)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        first, second = (pool.submit(value_and_engines, score, probe, value).result() for value in (1, 2))
    assert (first[0], second[0]) == (1, 2) and first[1] == second[1] and len(first[1] - own) == 1
    wait_until(lambda: engines(probe) == own)
    assert value_and_engines(pickle.loads(pickle.dumps(score)), probe, 3) == (3, own)


def test_the_engine_ends_when_its_function_is_closed_or_collected(probe: Path) -> None:
    with reward(probe) as score:
        assert engines(probe)
    assert not engines(probe)
    assert score(completions=["value 1"]) == [1.0]
    del score
    gc.collect()
    assert not engines(probe)


SCRIPT = """
import os, sys, rollout_engine
score = rollout_engine.reward(sys.argv[1], timeout="100s")
if os.fork() == 0:
    # It outlives its parent, as a data loader's worker may.
    sys.stdin.read()
    sys.exit()
print(flush=True)
score(completions=[sys.argv[2]])
"""


@pytest.mark.parametrize("reply", ["value 1", "loop"])
def test_the_engine_is_gone_when_python_exits_or_is_killed_in_a_call(probe: Path, reply: str) -> None:
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", SCRIPT, probe, reply], stdin=pipe, stdout=pipe) as python:
        assert python.stdout and python.stdout.readline() == b"\n"
        if reply == "loop":
            time.sleep(0.2)
            assert engines(probe)
            python.kill()
        assert python.wait(20) == (-signal.SIGKILL if reply == "loop" else 0)
        wait_until(lambda: not engines(probe))
