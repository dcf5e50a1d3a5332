"""Time `engine bench` and TRL in turn on one workload, and print how many times as fast the engine is.

Run it on an idle machine, with a Python that has tests/oracles/requirements.txt. The last line of output is JSON.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from workloads import PROMPT_AND_COMPLETION_TOKENS

# Which type is faster depends on whether the CPU has bf16 instructions.
TRL_SETTINGS = ["bfloat16:1", "float32:1"]
# PyTorch is faster on a CPU when glibc keeps freed memory, so TRL gets that too.
TRL_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 * 10**9)}


def measure(command: list[str], environment: dict[str, str], timeout: float | None = None) -> dict[str, Any]:
    output = subprocess.check_output(command, env=os.environ | environment, text=True, timeout=timeout)
    result: dict[str, Any] = json.loads(output.splitlines()[-1])
    return result


def trl_setting(text: str) -> str:
    if not re.fullmatch(r"(bfloat16|float32):[1-9]\d*", text):
        raise argparse.ArgumentTypeError("give a type and a micro-batch, such as bfloat16:4")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="engine", help="the binary")
    parser.add_argument("--workload", choices=PROMPT_AND_COMPLETION_TOKENS, default="prompt-heavy")
    parser.add_argument(
        "--trl",
        nargs="+",
        type=trl_setting,
        default=TRL_SETTINGS,
        metavar="DTYPE:MICRO_BATCH",
        help="TRL's settings to try, of which the fastest counts (default: %(default)s)",
    )
    parser.add_argument("--rounds", type=int, default=1, help="turns that each side gets; the median counts")
    parser.add_argument("--at-least", type=float, default=0.0, help="fail if the ratio is lower")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")

    commands = {"engine": [options.engine, "bench"]}
    for setting in options.trl:
        dtype, micro_batch = setting.split(":")
        script = str(Path(__file__).with_name("trl_step.py"))
        commands[f"TRL {setting}"] = [sys.executable, script, "--dtype", dtype, "--micro-batch", micro_batch]

    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in commands}
    for _ in range(options.rounds):
        for name, command in commands.items():
            environment = {} if name == "engine" else TRL_ENVIRONMENT
            try:
                runs[name].append(measure([*command, "--workload", options.workload], environment))
            except (OSError, subprocess.CalledProcessError) as error:
                sys.exit(f"cannot time {command[0]}: {error}")

    seconds = {name: statistics.median(run["step_seconds"] for run in runs[name]) for name in runs}
    memory = {name: max(run["peak_rss_mib"] for run in runs[name]) for name in runs}
    best = min(seconds.keys() - {"engine"}, key=seconds.__getitem__)
    ratio = seconds[best] / seconds["engine"]
    for name in runs:
        print(f"{name:<16} {seconds[name]:8.2f} s a step {memory[name]:8.0f} MiB at peak")
    print(f"{options.workload}: the engine is {ratio:.2f} times as fast as {best}")
    print(json.dumps({"workload": options.workload, "ratio": ratio, "step_seconds": seconds, "peak_rss_mib": memory}))
    if ratio < options.at_least:
        sys.exit(f"the ratio is below {options.at_least}")


if __name__ == "__main__":
    main()
