"""What a run sampled in training, for the checks of its exports."""

import json
from pathlib import Path
from typing import Any, NamedTuple

Prompt = str | list[dict[str, Any]]


class Group(NamedTuple):
    prompt: Prompt
    completions: list[str]


def latest_groups(run: Path) -> list[Group]:
    """Each prompt with its distinct completions, from the last step backwards."""
    groups: dict[str, Group] = {}
    with (run / "samples.jsonl").open() as lines:
        samples = [json.loads(line) for line in lines]
    for sample in reversed(samples):
        if sample["phase"] == "train" and sample["prompt"] and sample["completion"]:
            group = groups.setdefault(json.dumps(sample["prompt"]), Group(sample["prompt"], []))
            if sample["completion"] not in group.completions:
                group.completions.append(sample["completion"])
    return list(groups.values())


def prompt_ids(tokenizer: Any, prompt: Prompt) -> list[int]:
    if isinstance(prompt, str):
        return list(tokenizer.encode(prompt))
    is_begun = prompt[-1]["role"] == "assistant"
    ending = {"continue_final_message": is_begun, "add_generation_prompt": not is_begun}
    return list(tokenizer.apply_chat_template(prompt, return_dict=False, **ending))
