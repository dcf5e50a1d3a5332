"""TRL's side of quickstart.py: evaluates, trains and evaluates as a run of the engine did. The last line is JSON.

The time runs from loading the model to the last evaluation. It leaves out Python's imports, and all of the scoring,
which `engine score` does with the quickstart's plugin.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.grpo_trainer import GRPOTrainer

from quickstart import GRPO_SETTINGS, Sample, Work
from timing import Run, peak_rss_mib

# As many as the engine samples at once.
EVALUATION_BATCH = 64


class Quickstart:
    def __init__(self, work: Work, options: argparse.Namespace, scratch: Path) -> None:
        self.work, self.options, self.scratch = work, options, scratch
        self.seconds: dict[str, float] = defaultdict(float)
        transformers.set_seed(work.settings["seed"])
        with self.timed("load"):
            name = work.settings["model"]
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
            self.model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=options.dtype)

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        """The time of a phase within this one is not counted twice."""
        started, counted = time.perf_counter(), sum(self.seconds.values())
        yield
        within = sum(self.seconds.values()) - counted
        self.seconds[phase] += time.perf_counter() - started - within

    def sample(self, task: Sample, ids: list[int]) -> Sample:
        """A line of samples.jsonl. `ids` may be padded after their EOS."""
        has_stopped = self.tokenizer.eos_token_id in ids
        ids = ids[: ids.index(self.tokenizer.eos_token_id) + 1] if has_stopped else ids
        text = self.tokenizer.decode(ids, skip_special_tokens=True)
        stop_reason = "stop" if has_stopped else "length"
        return task | {"completion": text, "tokens": len(ids), "stop_reason": stop_reason, "plugins": {}}

    def score(self, tasks: list[Sample], completion_ids: list[list[int]]) -> list[Run]:
        with self.timed("score"):
            samples = [self.sample(task, ids) for task, ids in zip(tasks, completion_ids, strict=True)]
            file = self.scratch / "samples.jsonl"
            file.write_text("".join(json.dumps(sample) + "\n" for sample in samples))
            command = [self.options.engine, "score", str(file), "--plugins", "builtin:sql"]
            scored = subprocess.run(command, capture_output=True, text=True)
        if scored.returncode:
            sys.exit(f"cannot score: {scored.stderr}")
        scores = [json.loads(line)["plugins"]["sql"] for line in scored.stdout.splitlines()]
        if errors := [score["error"] for score in scores if score["error"]]:
            sys.exit(f"the plugin failed, so the comparison is void: {errors[0]}")
        return scores

    def reward(self, place: list[int], completion_ids: list[list[int]], trainer_state: Any, **_: Any) -> list[Any]:
        tasks = [self.work.training[index] for index in place]
        if {task["step"] for task in tasks} != {trainer_state.global_step + 1}:
            sys.exit("TRL took the tasks in another order than the engine, so the comparison is void")
        return [score["value"] for score in self.score(tasks, completion_ids)]

    def evaluate(self) -> dict[str, float]:
        sampling = {key: self.work.settings[key] for key in ("temperature", "top_p", "top_k")}
        self.model.eval()
        with self.timed("evaluate"):
            return {"sampled": self.correct(do_sample=True, **sampling), "greedy": self.correct(do_sample=False)}

    def correct(self, **sampling: Any) -> float:
        tasks, length = self.work.held_out, self.work.settings["max_completion_length"]
        completion_ids = []
        for first in range(0, len(tasks), EVALUATION_BATCH):
            chats = [task["prompt"] for task in tasks[first : first + EVALUATION_BATCH]]
            batch = self.tokenizer.apply_chat_template(
                chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
            )
            ids = self.model.generate(**batch, max_new_tokens=length, use_cache=True, **sampling)
            completion_ids += ids[:, batch["input_ids"].shape[1] :].tolist()
        return statistics.fmean(score["metrics"]["correct"] for score in self.score(tasks, completion_ids))

    def train(self) -> list[float]:
        """Gives each step's mean reward."""
        settings = self.work.settings
        config = GRPOConfig(
            **{key: settings[key] for key in GRPO_SETTINGS},
            output_dir=str(self.scratch),
            use_cpu=True,
            bf16=self.options.dtype == "bfloat16",
            gradient_checkpointing=False,
            per_device_train_batch_size=self.options.micro_batch,
            gradient_accumulation_steps=completions_per_step(self.work) // self.options.micro_batch,
            shuffle_dataset=False,
            logging_steps=1,
            report_to="none",
            save_strategy="no",
        )
        adapter = peft.LoraConfig(
            task_type="CAUSAL_LM",
            r=settings["lora_r"],
            lora_alpha=settings["lora_alpha"],
            lora_dropout=settings["lora_dropout"],
            target_modules=settings["lora_target_modules"],
        )
        rows = [{"prompt": task["prompt"], "place": place} for place, task in enumerate(self.work.training)]
        with self.timed("train"):
            trainer = GRPOTrainer(
                self.model,
                reward_funcs=self.reward,
                args=config,
                train_dataset=datasets.Dataset.from_list(rows),
                processing_class=self.tokenizer,
                peft_config=adapter,
            )
            trainer.train()
        self.model = trainer.model
        return [entry["reward"] for entry in trainer.state.log_history if "reward" in entry]


def completions_per_step(work: Work) -> int:
    return int(work.settings["prompts_per_step"] * work.settings["num_generations"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="the settings and the tasks, as quickstart.py writes them")
    parser.add_argument("--engine", required=True, help="the binary that scores")
    parser.add_argument("--dtype", required=True, choices=["bfloat16", "float32"])
    parser.add_argument("--micro-batch", required=True, type=int, help="completions in each backward pass")
    options = parser.parse_args()
    work = Work(**json.loads(options.work.read_text()))
    if options.micro_batch < 1 or completions_per_step(work) % options.micro_batch:
        parser.error(f"the micro-batch must divide a step's {completions_per_step(work)} completions")

    with tempfile.TemporaryDirectory() as scratch:
        quickstart = Quickstart(work, options, Path(scratch))
        before = quickstart.evaluate()
        rewards = quickstart.train()
        after = quickstart.evaluate()
    scoring = quickstart.seconds.pop("score")
    result = {
        "seconds": sum(quickstart.seconds.values()),
        "phase_seconds": quickstart.seconds,
        "uncounted_scoring_seconds": scoring,
        "peak_rss_mib": peak_rss_mib(resource.getrusage(resource.RUSAGE_SELF)),
        "correct": {"before": before, "after": after},
        "rewards": rewards,
        "threads": torch.get_num_threads(),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
