"""Rewards as they are written for TRL."""

import re

from trl_helper import extract


def format_reward(completions, **kwargs):
    pattern = r"^<answer>.*</answer>$"
    return [1.0 if re.match(pattern, each[0]["content"], re.DOTALL) else 0.0 for each in completions]


async def accuracy_reward(completions, answer, log_metric, **kwargs):
    log_metric("seen", len(completions))
    return [float(extract(each[0]["content"]) == expected) for each, expected in zip(completions, answer, strict=True)]


def demonstrate(task, transcript, seed):
    return f"<answer>{task.columns['answer']}</answer>"


reward_funcs = [format_reward, accuracy_reward]
reward_weights = [0.25, 1.0]
