"""Uses all of the SDK. The reply names the method that scores it."""

import asyncio
import importlib
import logging
import random
import sys
from dataclasses import dataclass
from datetime import datetime

from rollout_plugin import (
    Environment,
    Failure,
    Message,
    Opening,
    Outcome,
    Reward,
    Score,
    Task,
    Turn,
    files,
    http,
    models,
)
from rollout_plugin.python import Interpreter

logging.basicConfig(level=logging.DEBUG)
GENERATOR = random.Random()


def divide(count):
    return 1 / count


@dataclass
class Probe(Reward, Environment):
    scale: float = 1.0
    grants: list[str] | None = None

    @classmethod
    def needs_for(cls, config):
        return config.get("grants", [])

    def score(self, task, rollout):
        return getattr(self, rollout.reply)(task)

    def scaled(self, task):
        return Score(self.scale * task.column("worth", float), metrics={"one": 1}, note="broken \ud800 text")

    def skips(self, task):
        return None

    def raises(self, task):
        return divide(0)

    def exits(self, task):
        sys.exit(3)

    def recurses(self, task):
        return self.recurses(task)

    def blames_task(self, task):
        raise Failure.task("no answer")

    def returns_text(self, task):
        return "1.0"

    def talks(self, task):
        print("printed é")
        logging.getLogger("probe").warning("logged %d", 7)
        return 0

    def draws(self, task):
        return Score(random.random(), metrics={"own": GENERATOR.random()})

    def imports_late(self, task):
        from fractions import Fraction

        return Fraction(datetime.strptime("3 May", "%d %B").month, len("é".encode("utf-16")))

    def imports_by_name(self, task):
        text = importlib.import_module("html.parser").unescape("&#1078;")
        return text.encode("koi8-r")[0]

    async def waits(self, task):
        return sum(await asyncio.gather(asyncio.sleep(60, 1), asyncio.sleep(0, 2)))

    def reads(self, task):
        return Score(
            files.size("a.txt"), note=f"{files.entries()} {files.read_text('a.txt')} {files.read('a.txt', 1, 2)}"
        )

    def escapes(self, task):
        return len(files.read("../rows.jsonl"))

    def embeds(self, task):
        return models.embed(["text"])[0][0]

    def entails(self, task):
        return models.entail([("premise", "hypothesis")])[0].entails

    def judges(self, task):
        return len(models.judge("Is it good?", temperature=0).content)

    def posts(self, task):
        response = http.post(task.column("url", str), json={"reply": "é"}, headers={"X-Own": "1"}, timeout=30)
        return Score(response.status, note=f"{response.url} {response.header('X-Seen')} {response.json()}")

    def opens(self, task):
        # By name, so that it is first imported during the call.
        urllib = importlib.import_module("urllib.request")
        try:
            with urllib.urlopen(task.column("url", str), b"[1]", timeout=30) as response:
                return Score(response.status, note=f"{response.url} {response.getheader('X-Seen')} {response.read()}")
        except urllib.HTTPError as error:
            return Score(error.code, note=error.reason)

    def swallows(self, task):
        try:
            return self.opens(task)
        except OSError as error:
            return Score(0, note=str(error.reason))

    def runs_python(self, task):
        # More in turn than it may have at once.
        for _ in range(5):
            with Interpreter(module="solution") as python:
                run = python.run("def double(n): return 2 * n\nprint(__name__, input())", "in")
                report = python.test("def check(f):\n    assert f(1) == 2\n    assert f(1) == 3", entry_point="double")
                loop = python.run("while True: pass", work=0.01)
        return Score(report.passed / report.total, note=f"{run.stdout.strip()} {loop.status} {loop.stopped}")

    def hoards_python(self, task):
        return len([Interpreter() for _ in range(5)])

    def loops_on_python(self, task):
        while True:
            with Interpreter() as python:
                python.run("while True: pass", work=0.01)

    def task_count(self, split):
        return 5 if split == "train" else 2

    def task(self, split, index):
        return Task(f"{split}-{index}", [Message("user", "Go.")], columns={"worth": index}, level="easy")

    def reset(self, task, seed):
        return Opening(f"Seed {seed}", tools=[{"name": "look"}])

    def step(self, reply, stop_reason):
        if reply.content == "raise":
            return divide(0)
        return Turn([Message("tool", reply.content.upper())], reward=0.5, done=reply.content == "end", metrics={"n": 1})

    def finish(self, stop_reason):
        return Outcome(2, metrics={"finished": 1}, state={"why": stop_reason})
