"""Runs the programs that are timed, and sums up their rounds. Each prints JSON as its last line."""

import argparse
import json
import os
import re
import resource
import statistics
import subprocess
import sys
from typing import Any

Run = dict[str, Any]

QUICKSTART_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# PyTorch is faster on a CPU when glibc keeps freed memory, so TRL gets that too.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 * 10**9)}
ONLY_AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def trl_setting(text: str) -> str:
    if not re.fullmatch(r"(bfloat16|float32):[1-9]\d*", text):
        raise argparse.ArgumentTypeError("give a type and a micro-batch, such as bfloat16:4")
    return text


def trl_environment(options: argparse.Namespace) -> dict[str, str]:
    return KEEP_MEMORY | (ONLY_AVX2 if options.avx2 else {})


def engine_flags(options: argparse.Namespace) -> list[str]:
    instructions = ["--set", "cpu_instructions=avx2"] if options.avx2 else []
    return ["--model", options.model, "--set", "device=cpu", *instructions]


def last_line(output: str) -> Run:
    result: Run = json.loads(output.strip().rpartition("\n")[2])
    return result


def measure(command: list[str], environment: dict[str, str], timeout: float | None = None) -> Run:
    return last_line(subprocess.check_output(command, env=os.environ | environment, text=True, timeout=timeout))


def peak_rss_mib(usage: resource.struct_rusage) -> int:
    # macOS counts in bytes, Linux in KiB.
    return round(usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def summarise(runs: list[Run], time: str = "step_seconds") -> Run:
    """The median times and the highest peak."""
    phases = {name: statistics.median(run["phase_seconds"][name] for run in runs) for name in runs[0]["phase_seconds"]}
    return {
        time: statistics.median(run[time] for run in runs),
        "phase_seconds": phases,
        "peak_rss_mib": max(run["peak_rss_mib"] for run in runs),
    }


def paired_ratio(slow: list[float], fast: list[float]) -> float:
    """Round by round, since a shared machine's speed drifts."""
    return statistics.median(theirs / ours for theirs, ours in zip(slow, fast, strict=True))
