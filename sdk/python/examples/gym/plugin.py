"""Tasks and their reward from reasoning-gym, which needs numpy and so `sandbox = false`."""

import json
from functools import cache
from typing import Any

import reasoning_gym

from rollout_plugin import Message, Reward, Rollout, Score, Split, Task

SIZES = {"train": 100_000, "eval": 200}


@cache
def dataset(name: str, options: str) -> Any:
    return reasoning_gym.create_dataset(name, size=sum(SIZES.values()), seed=0, **json.loads(options))


class Gym(Reward):
    def __init__(self, name: str = "chain_sum", **options: object) -> None:
        self.dataset = dataset(name, json.dumps(options))

    def task_count(self, split: Split) -> int:
        return SIZES[split]

    def task(self, split: Split, index: int) -> Task:
        index += SIZES["eval"] if split == "train" else 0
        question = f"{self.dataset[index]['question']}\nEnd your reply with the answer."
        return Task(str(index), [Message("user", question)], columns={"index": index})

    def score(self, task: Task, rollout: Rollout) -> Score:
        last_word = "".join(rollout.reply.split()[-1:]).rstrip(".")
        value = self.dataset.score_answer(last_word, self.dataset[task.columns["index"]])
        return Score(value, metrics={"correct": value == 1})
