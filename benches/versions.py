"""Time two binaries of the engine in turn, and print how many times as fast `--engine` is as `--baseline`.

The quickstart's rounds have the seeds 0, 1, 2 and so on. Run it on an idle machine. The last line of output is JSON.
"""

import argparse
import json
import subprocess
import sys

from quickstart import add_options, describe, run_engine
from timing import Run, engine_flags, measure, paired_ratio, positive, summarise
from workloads import PROMPT_AND_COMPLETION_TOKENS

SIDES = ["baseline", "engine"]
WORKLOADS = ["quickstart", *PROMPT_AND_COMPLETION_TOKENS]


def time_once(binary: str, workload: str, seed: int, options: argparse.Namespace) -> Run:
    if workload == "quickstart":
        return {"seed": seed} | run_engine(binary, options, seed)[0]
    # By its shape, since an older binary may not know the workload's name.
    prompt, completion = PROMPT_AND_COMPLETION_TOKENS[workload]
    shape = f"--prompt-tokens {prompt} --set max_completion_length={completion} --steps {options.timed_steps}"
    run = measure([binary, "bench", *engine_flags(options), *shape.split()], {})
    return {"seconds": run["step_seconds"]} | {key: run[key] for key in ("phase_seconds", "peak_rss_mib")}


def compare(workload: str, options: argparse.Namespace) -> Run:
    runs: dict[str, list[Run]] = {side: [] for side in SIDES}
    for seed in range(options.rounds):
        # They take turns to go first, so that a drift in the machine's speed favours neither.
        for side in reversed(SIDES) if seed % 2 else SIDES:
            runs[side].append(time_once(getattr(options, side), workload, seed, options))
    ratio = paired_ratio(*([run["seconds"] for run in runs[side]] for side in SIDES))
    return {"ratio": ratio, "rounds": runs} | {side: summarise(runs[side], "seconds") for side in SIDES}


def show(workload: str, result: Run) -> None:
    print(f"{workload}: the engine is {result['ratio']:.2f} times as fast as the baseline")
    for side in SIDES:
        whole = result[side]
        parts = ", ".join(f"{name} {seconds:.2f}" for name, seconds in whole["phase_seconds"].items())
        print(f"  {side:<8} {whole['seconds']:6.2f} s ({parts}), {whole['peak_rss_mib']} MiB at peak")
        for run in result["rounds"][side] if workload == "quickstart" else []:
            print(f"    seed {run['seed']}: {describe(run)}")
    sys.stdout.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_options(parser)
    add = parser.add_argument
    add("--baseline", required=True, help="the binary to compare with")
    add("--workload", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    add("--rounds", type=positive, default=3, help="turns that each side gets; the median ratio counts")
    add("--timed-steps", type=positive, default=1, help="in each turn of `engine bench`, after its warm-up")
    options = parser.parse_args()
    results = {}
    try:
        for workload in options.workload:
            results[workload] = compare(workload, options)
            show(workload, results[workload])
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"cannot time a program: {error}")
    print(json.dumps(results))


if __name__ == "__main__":
    main()
