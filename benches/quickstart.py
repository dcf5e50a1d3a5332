"""Time the whole quickstart, evaluations included, and then TRL on the same tasks, reward, steps and settings.

Run it on an idle machine, with a Python that has tests/oracles/requirements.txt. The last line of output is JSON.
"""

import argparse
import hashlib
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
import tomllib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from timing import (
    QUICKSTART_MODEL,
    Run,
    engine_flags,
    last_line,
    measure,
    peak_rss_mib,
    positive,
    summarise,
    trl_environment,
    trl_setting,
)

Sample = dict[str, Any]

# The settings that have the same name and meaning in GRPOConfig.
GRPO_SETTINGS = [
    *("max_steps", "num_generations", "seed", "max_completion_length", "temperature", "top_p", "top_k"),
    *("loss_type", "beta", "epsilon", "scale_rewards", "importance_sampling_level", "mask_truncated_completions"),
    *("learning_rate", "lr_scheduler_type", "warmup_steps", "max_grad_norm"),
    *("weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon"),
]
OTHER_SETTINGS = ["model", "prompts_per_step", "lora_r", "lora_alpha", "lora_dropout", "lora_target_modules"]


@dataclass
class Work:
    """What a run did, for TRL to repeat. A task is a line of samples.jsonl without the completion and its scores."""

    settings: dict[str, Any]
    training: list[Sample]
    held_out: list[Sample]

    @classmethod
    def of_run(cls, folder: Path) -> "Work":
        config = tomllib.loads((folder / "config.toml").read_text())
        samples = [json.loads(line) for line in (folder / "samples.jsonl").read_text().splitlines()]
        samples.sort(key=lambda sample: (sample["step"], sample["group"]))
        keys = ["step", "phase", "group", "task", "prompt"]
        tasks = [{key: sample[key] for key in keys} for sample in samples if sample["sample"] == 0]
        return cls(
            settings={key: config[key] for key in GRPO_SETTINGS + OTHER_SETTINGS},
            training=[task for task in tasks if task["phase"] == "train"],
            held_out=[task for task in tasks if task["phase"] == "eval" and task["step"] == 0],
        )

    def fingerprint(self) -> str:
        tasks = [(task["step"], task["task"]["id"], task["prompt"]) for task in self.held_out + self.training]
        return hashlib.sha256(json.dumps([self.settings, tasks], sort_keys=True).encode()).hexdigest()[:16]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--engine", default="engine", help="the binary")
    parser.add_argument("--model", default=QUICKSTART_MODEL)
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--steps", type=positive, help="fewer steps than the quickstart's, for a trial")
    parser.add_argument("--eval-tasks", type=positive, help="fewer held-out tasks than the quickstart's, for a trial")


def run_engine(engine: str, options: argparse.Namespace, seed: int | None) -> tuple[Run, Work]:
    """Times the whole command, from its start to its exit."""
    changes = {"seed": seed, "max_steps": options.steps, "eval_tasks": options.eval_tasks}
    flags = [f"--set={key}={value}" for key, value in changes.items() if value is not None]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        command = [engine, "run", "--plugins", "builtin:sql", "--out", str(folder), *engine_flags(options), *flags]
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return {"seconds": seconds, "peak_rss_mib": peak_rss_mib(usage)} | read_figures(folder), Work.of_run(folder)


def read_figures(folder: Path) -> Run:
    def correct(scores: Run) -> dict[str, float]:
        kinds = {"sampled": scores, "greedy": scores["greedy"]}
        return {kind: figures["metrics"]["sql/correct"]["mean"] for kind, figures in kinds.items()}

    summary = json.loads((folder / "summary.json").read_text())
    training = sum(json.loads(line)["step_time"] for line in (folder / "metrics.jsonl").read_text().splitlines())
    return {
        "phase_seconds": {"train": training, "evaluate": summary["seconds"] - training},
        "correct": {when: correct(summary["eval"][when]) for when in ("before", "after")},
    }


def machine() -> str:
    return f"{platform.node()} with {os.cpu_count()} cores"


def run_trl(work: Work, options: argparse.Namespace) -> Run:
    """Or reads the result that an earlier call saved."""
    label = {"work": work.fingerprint(), "setting": options.trl, "avx2": options.avx2, "machine": machine()}
    if options.trl_result and options.trl_result.exists():
        saved = last_line(options.trl_result.read_text())
        if other := [key for key, value in label.items() if saved.get(key) != value]:
            sys.exit(f"{options.trl_result} was measured with another {' and '.join(other)}. Name a new file")
        return saved
    dtype, micro_batch = options.trl.split(":")
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "work.json")
        file.write_text(json.dumps(asdict(work)))
        flags = ["--engine", options.engine, "--dtype", dtype, "--micro-batch", micro_batch]
        script = Path(__file__).with_name("trl_quickstart.py")
        result = label | measure([sys.executable, str(script), str(file), *flags], trl_environment(options))
    if options.trl_result:
        options.trl_result.write_text(json.dumps(result) + "\n")
    return result


def describe(run: Run) -> str:
    before, after = run["correct"]["before"], run["correct"]["after"]
    learnt = ", ".join(f"{kind} {before[kind]:.2f} to {after[kind]:.2f}" for kind in before)
    return f"{run['seconds']:.1f} s, {run['peak_rss_mib']} MiB at peak; correct when {learnt}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_options(parser)
    add = parser.add_argument
    add("--seed", type=int, help="by default, the engine's")
    add("--rounds", type=positive, default=1, help="runs of the engine, of which the median counts; TRL runs once")
    add("--trl", type=trl_setting, required=True, metavar="DTYPE:MICRO_BATCH", help="find the fastest with a trial")
    add("--trl-result", type=Path, metavar="FILE.json", help="save TRL's result here, or reuse the one that is there")
    options = parser.parse_args()
    if options.trl_result and not options.trl_result.parent.is_dir():
        parser.error(f"there is no folder {options.trl_result.parent} for --trl-result")
    try:
        runs = [run_engine(options.engine, options, options.seed) for _ in range(options.rounds)]
        first, work = runs[0]
        theirs = run_trl(work, options)
    except (OSError, subprocess.CalledProcessError, json.JSONDecodeError) as error:
        sys.exit(f"cannot time a program: {error}")
    # A run on a CPU repeats exactly, so each round learns the same.
    ours = first | summarise([run for run, _ in runs], "seconds")
    ratio = theirs["seconds"] / ours["seconds"]
    print(f"quickstart: the engine is {ratio:.2f} times as fast as TRL at {options.trl}")
    print(f"  engine {describe(ours)}\n  trl    {describe(theirs)}")
    result = {"ratio": ratio, "engine": ours, "trl": theirs, "rounds": [run["seconds"] for run, _ in runs]}
    is_trial = options.steps is not None or options.eval_tasks is not None
    print(json.dumps({"model": options.model, "avx2": options.avx2, "trial" if is_trial else "quickstart": result}))


if __name__ == "__main__":
    main()
