"""Check that a run of the quickstart learnt enough, and soon enough.

A model that starts too high to rise by that much must lose most of its shortfall instead.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

LEAST_RISE = 0.4
LEAST_SHARE_OF_SHORTFALL = 0.6
LEAST_TASKS = 100
MOST_SECONDS = 300


def correct(scores: dict[str, Any]) -> float:
    return float(scores["metrics"]["sql/correct"]["mean"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the run's folder")
    parser.add_argument("seconds", type=float, help="how long the whole command took")
    options = parser.parse_args()
    summary = json.loads((options.run / "summary.json").read_text())
    if summary["status"] != "finished":
        sys.exit(f"the run's status is {summary['status']!r}")

    before, after = summary["eval"]["before"], summary["eval"]["after"]
    tasks = min(scores["metrics"]["sql/correct"]["tasks"] for scores in (before, after))
    checks = {
        f"{options.seconds:.0f} s for {summary['steps']} steps, at most {MOST_SECONDS}": options.seconds
        <= MOST_SECONDS,
        f"{tasks} held-out tasks, at least {LEAST_TASKS}": tasks >= LEAST_TASKS,
    }
    for name, start, end in [
        ("reward", before["reward"], after["reward"]),
        ("correct when sampled", correct(before), correct(after)),
    ]:
        least = LEAST_RISE if start + LEAST_RISE < 1 else LEAST_SHARE_OF_SHORTFALL * (1 - start)
        checks[f"{name} {start:.3f} to {end:.3f}, up by {least:.2f} or more"] = round(end - start, 9) >= least
    start, end = correct(before["greedy"]), correct(after["greedy"])
    checks[f"correct when greedy {start:.3f} to {end:.3f}, up"] = end > start

    for text, passed in checks.items():
        print(f"  {'ok    ' if passed else 'FAILED'} {text}")
    sys.exit(0 if all(checks.values()) else 1)


if __name__ == "__main__":
    main()
