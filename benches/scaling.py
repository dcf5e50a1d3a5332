"""Time the engine against itself: prompt lengths, threads, ranks, prompts, scoring, and the wait for the first token.

Run it on an idle machine. `prompt_length` needs a Python that has transformers. The last line of output is JSON.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

from ceilings import group_flops
from timing import QUICKSTART_MODEL, Run, engine_flags, measure, paired_ratio, positive

TINY_MODEL = Path(__file__).parents[1] / "tests/fixtures/tiny-llama"
PROMPT_LENGTHS = [128, 256, 512, 1024, 2048, 4096]
PROMPT_COUNTS = [10, 100, 1000]
GROUP, COMPLETION_TOKENS = 8, 64


def bench(options: argparse.Namespace, flags: str) -> list[str]:
    return [options.engine, "bench", *engine_flags(options), *flags.split()]


def in_turn(slow: list[str], fast: list[str], rounds: int) -> Run:
    pairs = [[measure(command, {})["step_seconds"] for command in (slow, fast)] for _ in range(rounds)]
    return {"ratio": paired_ratio([pair[0] for pair in pairs], [pair[1] for pair in pairs]), "rounds": pairs}


def growth(rounds: list[dict[int, Run]], work: Callable[[int], int]) -> Run:
    """From each size to the next: the ratio of the steps' times, beside that of their work."""
    seconds = {size: [runs[size]["step_seconds"] for runs in rounds] for size in rounds[0]}
    ratios = []
    for small, large in pairwise(seconds):
        ratio = paired_ratio(seconds[large], seconds[small])
        ratios.append({"from": small, "to": large, "time": ratio, "arithmetic": work(large) / work(small)})
    peaks = {size: max(runs[size]["peak_rss_mib"] for runs in rounds) for size in seconds}
    return {"ratios": ratios, "seconds": seconds, "peak_rss_mib": peaks}


def time_sizes(command: list[str], sizes: list[int], rounds: int) -> list[dict[int, Run]]:
    """`command` ends with the flag that takes the size."""
    return [{size: measure([*command, str(size)], {}) for size in sizes} for _ in range(rounds)]


def prompt_length(options: argparse.Namespace) -> Run:
    """One group on a prompt that doubles. The arithmetic takes each word to be one token."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(options.model)
    shape = f"--prompts 1 --group {GROUP} --set max_completion_length={COMPLETION_TOKENS} --steps 1 --prompt-tokens"
    lengths = [length for length in PROMPT_LENGTHS if length <= options.longest_prompt]
    rounds = time_sizes(bench(options, shape), lengths, options.rounds)
    return growth(rounds, lambda length: group_flops(config, GROUP, length, COMPLETION_TOKENS))


def prompt_count(options: argparse.Namespace) -> Run:
    """Short sequences on the tiny model, where the bookkeeping is not hidden by the arithmetic."""
    tiny = argparse.Namespace(**vars(options) | {"model": str(TINY_MODEL)})
    command = bench(tiny, "--prompt-tokens 16 --set max_completion_length=16 --prompts")
    return growth(time_sizes(command, PROMPT_COUNTS, options.rounds), lambda count: count)


def threads(options: argparse.Namespace) -> Run:
    command = bench(options, "--steps 2 --set")
    return in_turn([*command, "threads=1"], [*command, "threads=2"], options.rounds)


def prompts(options: argparse.Namespace) -> Run:
    return in_turn(bench(options, "--prompts 20 --steps 1"), bench(options, ""), options.rounds)


def ranks(options: argparse.Namespace) -> Run:
    """Needs a build with `--features mpi`."""
    command = bench(options, "--prompts 8 --steps 1 --set threads=1")
    mpirun = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "-n"]
    return in_turn([*mpirun, "1", *command], [*mpirun, "2", *command], options.rounds)


def quickstart(options: argparse.Namespace, folder: str, *flags: str) -> list[str]:
    run = [options.engine, "run", "--plugins", "builtin:sql", "--out", folder, "--fresh"]
    return [*run, *engine_flags(options), *flags]


def scoring(options: argparse.Namespace) -> Run:
    """The wait for scores in a run, and as an upper bound all of the plugin's time, as if none overlapped decoding."""
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        command = quickstart(options, str(run), "--steps", str(4 * options.rounds), "--set", "eval_tasks=0")
        subprocess.run(command, check=True, capture_output=True)
        steps = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
        started = time.perf_counter()
        samples = str(run / "samples.jsonl")
        rescore = [options.engine, "score", "--plugins", "builtin:sql", "--set", "threads=1", samples]
        subprocess.run(rescore, check=True, capture_output=True)
        alone = time.perf_counter() - started
    total, waited = (sum(step.get(key, 0) for step in steps) for key in ("step_time", "time/score"))
    return {"share_waited": waited / total, "share_alone": alone / total}


def first_token(options: argparse.Namespace) -> Run:
    """A whole run of one step of one token, which is an upper bound. The first fills the caches."""
    shape = ["eval_tasks=0", "prompts_per_step=1", "num_generations=2", "max_completion_length=1"]
    seconds = []
    with tempfile.TemporaryDirectory() as scratch:
        command = quickstart(options, f"{scratch}/run", "--steps", "1", *(f"--set={setting}" for setting in shape))
        for _ in range(1 + options.rounds):
            started = time.perf_counter()
            with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
                assert run.stderr
                seconds += [time.perf_counter() - started for line in run.stderr if "| step 1/" in line]
            if run.returncode:
                raise subprocess.CalledProcessError(run.returncode, command)
    return {"seconds": statistics.median(seconds[1:]), "rounds": seconds[1:]}


PARTS: dict[str, Callable[[argparse.Namespace], Run]] = {
    part.__name__: part for part in (prompt_length, prompt_count, threads, prompts, scoring, first_token, ranks)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="engine", help="the binary")
    parser.add_argument("--model", default=QUICKSTART_MODEL, help="for all parts but prompt_count")
    parser.add_argument("--avx2", action="store_true", help="hold the engine to AVX2")
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument("--longest-prompt", type=int, choices=PROMPT_LENGTHS[1:], default=PROMPT_LENGTHS[-1])
    parser.add_argument("--only", nargs="+", choices=PARTS, default=[name for name in PARTS if name != "ranks"])
    options = parser.parse_args()
    results = {}
    for name in options.only:
        results[name] = PARTS[name](options)
        for ratio in results[name].get("ratios", []):
            line = "{from:,} to {to:,}: {time:.2f} times the time, for {arithmetic:.2f} times the arithmetic"
            print(f"{name} from {line.format_map(ratio)}", flush=True)
        if "ratios" not in results[name]:
            print(f"{name}: {json.dumps(results[name])}", flush=True)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
