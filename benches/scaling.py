"""Time the engine against itself: threads, ranks, prompts, the cost of scoring, and the wait for the first token.

Run it on an idle machine. The last line of output is JSON.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from timing import Run, measure, paired_ratio


def in_turn(slow: list[str], fast: list[str], rounds: int) -> Run:
    pairs = [[measure(command, {})["step_seconds"] for command in (slow, fast)] for _ in range(rounds)]
    return {"ratio": paired_ratio([pair[0] for pair in pairs], [pair[1] for pair in pairs]), "rounds": pairs}


def threads(engine: str, rounds: int) -> Run:
    bench = [engine, "bench", "--steps", "2", "--set"]
    return in_turn([*bench, "threads=1"], [*bench, "threads=2"], rounds)


def prompts(engine: str, rounds: int) -> Run:
    return in_turn([engine, "bench", "--prompts", "20", "--steps", "1"], [engine, "bench"], rounds)


def ranks(engine: str, rounds: int) -> Run:
    """Needs a build with `--features mpi`."""
    bench = [engine, "bench", "--prompts", "8", "--steps", "1", "--set", "threads=1"]
    mpirun = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "-n"]
    return in_turn([*mpirun, "1", *bench], [*mpirun, "2", *bench], rounds)


def quickstart(engine: str, folder: str, *flags: str) -> list[str]:
    return [engine, "run", "--plugins", "builtin:sql", "--out", folder, "--fresh", *flags]


def scoring(engine: str, rounds: int) -> Run:
    """The wait for scores in a run, and as an upper bound all of the plugin's time, as if none overlapped decoding."""
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        command = quickstart(engine, str(run), "--steps", str(4 * rounds), "--set", "eval_tasks=0")
        subprocess.run(command, check=True, capture_output=True)
        steps = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
        started = time.perf_counter()
        rescore = [engine, "score", "--plugins", "builtin:sql", "--set", "threads=1", str(run / "samples.jsonl")]
        subprocess.run(rescore, check=True, capture_output=True)
        alone = time.perf_counter() - started
    total, waited = (sum(step.get(key, 0) for step in steps) for key in ("step_time", "time/score"))
    return {"share_waited": waited / total, "share_alone": alone / total}


def first_token(engine: str, rounds: int) -> Run:
    """A whole run of one step of one token, which is an upper bound. The first fills the caches."""
    shape = ["eval_tasks=0", "prompts_per_step=1", "num_generations=2", "max_completion_length=1"]
    seconds = []
    with tempfile.TemporaryDirectory() as scratch:
        command = quickstart(engine, f"{scratch}/run", "--steps", "1", *(f"--set={setting}" for setting in shape))
        for _ in range(1 + rounds):
            started = time.perf_counter()
            with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
                assert run.stderr
                seconds += [time.perf_counter() - started for line in run.stderr if "| step 1/" in line]
            if run.returncode:
                raise subprocess.CalledProcessError(run.returncode, command)
    return {"seconds": statistics.median(seconds[1:]), "rounds": seconds[1:]}


PARTS: dict[str, Callable[[str, int], Run]] = {
    part.__name__: part for part in (threads, prompts, scoring, first_token, ranks)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="engine", help="the binary")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=[name for name in PARTS if name != "ranks"])
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    print(json.dumps({name: PARTS[name](options.engine, options.rounds) for name in options.only}))


if __name__ == "__main__":
    main()
