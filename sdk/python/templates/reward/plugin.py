import re

from rollout_plugin import Rollout, Score, Task

# Unlike `str.split`, this splits at Unicode's white space alone.
WORD = re.compile(r"[\S\x1c-\x1f]+")


def reward(task: Task, rollout: Rollout) -> Score:
    """Rewards a short reply that holds the task's answer, if it has one."""
    words = len(WORD.findall(rollout.reply))
    answer = task.columns.get("answer")
    wrong = isinstance(answer, str) and answer not in rollout.reply
    value = 0.0 if wrong or words == 0 else 20 / max(20, words)
    return Score(value, metrics={"words": words})
