"""Check that a run of the quickstart learnt enough, and soon enough.

A model that starts too high to rise by that much must lose most of its shortfall instead. Few tasks are then left
to fail, so give it the runs of several seeds, whose mean is judged.
"""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

LEAST_RISE = 0.4
LEAST_SHARE_OF_SHORTFALL = 0.6
LEAST_TASKS = 100
MOST_SECONDS = 300


def correct(scores: dict[str, Any]) -> float:
    return float(scores["metrics"]["sql/correct"]["mean"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="the runs' folders")
    parser.add_argument("seconds", type=float, help="how long a whole command took")
    options = parser.parse_args()
    summaries = [json.loads((run / "summary.json").read_text()) for run in options.runs]
    for summary in summaries:
        if summary["status"] != "finished":
            sys.exit(f"a run's status is {summary['status']!r}")

    def before_and_after(figure: Callable[[dict[str, Any]], float]) -> list[float]:
        return [fmean(figure(summary["eval"][when]) for summary in summaries) for when in ("before", "after")]

    tasks = min(before_and_after(lambda scores: scores["metrics"]["sql/correct"]["tasks"]))
    steps = summaries[0]["steps"]
    checks = {
        f"{options.seconds:.0f} s for {steps} steps, at most {MOST_SECONDS}": options.seconds <= MOST_SECONDS,
        f"{tasks:.0f} held-out tasks, at least {LEAST_TASKS}": tasks >= LEAST_TASKS,
    }
    for name, (start, end) in [
        ("reward", before_and_after(lambda scores: scores["reward"])),
        ("correct when sampled", before_and_after(correct)),
    ]:
        least = LEAST_RISE if start + LEAST_RISE < 1 else LEAST_SHARE_OF_SHORTFALL * (1 - start)
        checks[f"{name} {start:.3f} to {end:.3f}, up by {least:.2f} or more"] = round(end - start, 9) >= least
    start, end = before_and_after(lambda scores: correct(scores["greedy"]))
    checks[f"correct when greedy {start:.3f} to {end:.3f}, up"] = end > start

    for text, passed in checks.items():
        print(f"  {'ok    ' if passed else 'FAILED'} {text}")
    sys.exit(0 if all(checks.values()) else 1)


if __name__ == "__main__":
    main()
