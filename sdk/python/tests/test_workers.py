"""`sandbox = false`: a Python file in worker processes of the user's own interpreter."""

import json
import signal
import subprocess
import sys
import time

import pytest

TRUSTED = ["sandbox=false", f"python={sys.executable}"]
OBEDIENT = """
    import ctypes, os, re, subprocess, time
    def obey(command):
        with open("ids", "a") as file:
            print(os.getpid(), os.getppid(), subprocess.Popen(["sleep", "600"]).pid, file=file)
        if command == "spin":
            # It holds the interpreter's lock, so no thread or signal handler of the worker could end it.
            re.match("(a+)+b", "a" * 99)
        elif command == "sleep":
            time.sleep(600)
        elif command == "segfault":
            ctypes.string_at(0)
        elif command == "exit":
            os._exit(3)
        os.write(1, b"native output\\n")
        return float(command)
"""
REWARD = OBEDIENT + "    def reward(task, rollout):\n        return obey(rollout.reply)\n"
ENVIRONMENT = f"""{OBEDIENT}
    from rollout_plugin import *
    class Game(Environment):
        def reset(self, task, seed):
            self.total = 0
            return Opening([Message("user", "Go")])
        def step(self, reply, stop_reason):
            self.total += obey(reply.content)
            return Turn([Message("user", "More")], reward=self.total, done=stop_reason == "length")
"""


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def survivors(folder):
    listed = ",".join((folder.path / "ids").read_text().split())
    states = subprocess.run(["ps", "-o", "stat=", "-p", listed], capture_output=True, text=True).stdout.split()
    return [state for state in states if not state.startswith("Z")]


def test_a_hang_or_a_crash_costs_one_score_and_leaves_no_process(folder):
    commands = ["1", "spin", "2", "sleep", "segfault", "3", "exit", "nan", "x", "4"]
    result = folder.run(REWARD, commands, [*TRUSTED, "timeout=1s"])
    results = [json.loads(line)["plugins"]["reward"] for line in result.stdout.splitlines()]
    outcomes = [each["error"]["kind"] if each["error"] else each["value"] for each in results]
    assert outcomes == [1, "timeout", 2, "timeout", "trap", 3, "trap", "invalid", "plugin", 4]
    assert "Segmentation fault" in results[4]["error"]["message"] and "status 3" in results[6]["error"]["message"]
    assert result.stderr.count("info: native output\n") == 6 and "in string_at" in result.stderr
    wait_until(lambda: not survivors(folder))


def test_each_call_of_a_worker_has_its_own_printed_lines(folder):
    result = folder.run("def reward(t, r):\n    print(r.reply)", ["first", "second"], [*TRUSTED, "workers=1"])
    assert result.stderr.splitlines()[:2] == ["line 1: reward: info: first", "line 2: reward: info: second"]


def test_a_crash_in_a_group_costs_only_its_own_completion(folder):
    source = OBEDIENT + "    def reward(completions, **columns):\n        return list(map(obey, completions))"
    rows = [{"prompt": "Go", "completion": each} for each in ("1", "segfault", "2")]
    assert folder.values(source, rows, TRUSTED) == [1, "trap", 2]


@pytest.mark.parametrize("source, row", [(REWARD, {"completion": "spin"}), (ENVIRONMENT, {"replies": ["spin"]})])
def test_no_worker_is_left_when_the_engine_is_killed(folder, source, row):
    folder.write({"reward.py": source, "cases.jsonl": json.dumps(row | {"expect": 1}), "ids": ""})
    flags = [f"--set=plugins.reward.{each}" for each in (*TRUSTED, "timeout=1h")]
    with subprocess.Popen([folder.command()[0], "plugin", "test", "reward.py", *flags], cwd=folder.path) as engine:
        try:
            wait_until(lambda: (folder.path / "ids").read_text())
            assert len(survivors(folder)) == 3
        finally:
            engine.send_signal(signal.SIGKILL)
    wait_until(lambda: not survivors(folder))


def test_each_episode_has_its_own_state_and_process(folder):
    cases = [
        {"replies": ["1", "2"], "expect": 4},
        {"replies": ["1", "segfault"], "expect": {"error": "trap"}},
        {"replies": ["sleep"], "expect": {"error": "timeout"}},
        {"replies": ["5"], "expect": 5},
    ]
    folder.write({"reward.py": ENVIRONMENT, "cases.jsonl": "\n".join(map(json.dumps, cases))})
    flags = [f"--set=plugins.reward.{each}" for each in (*TRUSTED, "timeout=1s")]
    command = [folder.command()[0], "plugin", "test", "reward.py", *flags]
    assert "4 passed" in subprocess.run(command, cwd=folder.path, capture_output=True, text=True).stdout
    assert len({line.split()[0] for line in (folder.path / "ids").read_text().splitlines()}) == 4
    wait_until(lambda: not survivors(folder))


def test_an_environment_trains(folder):
    folder.write({"reward.py": ENVIRONMENT.replace("obey(reply.content)", "1 + len(reply.content)")})
    result = folder.train(settings=TRUSTED)
    assert result.returncode == 0, result.stderr
    assert all(sample["reward"] > 0 for sample in folder.samples())


def test_a_reward_on_numpy_trains_only_outside_the_sandbox(folder):
    folder.write(
        {"reward.py": "import numpy\ndef reward(completions, **_):\n    return numpy.char.str_len(completions)"}
    )
    refused = folder.train(settings=TRUSTED[1:])
    assert (
        refused.returncode == 2 and "`numpy` needs native" in refused.stderr and "`sandbox = false`" in refused.stderr
    )
    result = folder.train(settings=TRUSTED)
    assert result.returncode == 0, result.stderr
    assert all(sample["reward"] == len(sample["completion"].rstrip("\0")) for sample in folder.samples())


def test_the_sdk_reaches_the_engine_under_the_same_grants(folder):
    source = """
        import asyncio, logging
        from rollout_plugin import Score, files, python
        async def reward(task, rollout):
            await asyncio.to_thread(int)
            logging.warning("scoring")
            with python.Interpreter() as interpreter:
                printed = interpreter.run(rollout.reply).stdout
            return Score(printed == files.read_text("gold.txt"), metrics={"length": len(printed)})
    """
    folder.write({"gold.txt": "42\n"})
    result = folder.run(source, ["print(6 * 7)"], [*TRUSTED, "files=."])
    assert json.loads(result.stdout)["plugins"]["reward"]["metrics"] == {"length": 3}
    assert json.loads(result.stdout)["reward"] == 1 and "warn: scoring" in result.stderr
    assert folder.values(source, ["print(6 * 7)"], TRUSTED) == ["denied"]


def test_a_python_that_cannot_serve_is_named(folder):
    folder.write({"old": "#!/bin/sh\necho no such option >&2"})
    (folder.path / "old").chmod(0o755)
    assert "no such option" in folder.refusal(REWARD, settings=["sandbox=false", "python=./old"])
    assert "no program" in folder.refusal(REWARD, settings=["sandbox=false", "python=./missing"])
    assert "-m pip install NAME" in folder.refusal("import unheard_of\nreward = unheard_of.f", settings=TRUSTED)
