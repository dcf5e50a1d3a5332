"""Check that a run on the example `calculator` learnt its task, and does it by calling the tool."""

import argparse
import json
import sys
from pathlib import Path

LEAST_CALLS = 0.9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the run's folder")
    summary = json.loads((parser.parse_args().run / "summary.json").read_text())
    if summary["status"] != "finished":
        sys.exit(f"the run's status is {summary['status']!r}")
    before, after = summary["eval"]["before"], summary["eval"]["after"]
    for when, scores in [("before", before), ("after", after)]:
        low, high = scores["reward_interval"]
        calls = scores["metrics"]["plugin/tool_calls"]["mean"]
        print(f"  {when}: a return of {scores['reward']:.2f} [{low:.2f}, {high:.2f}], {calls:.2f} calls an episode")
    print(f"  {summary['steps']} steps in {summary['seconds']:.0f} s")
    if after["reward_interval"][0] <= before["reward_interval"][1]:
        sys.exit("  FAILED: the intervals are not apart")
    if after["metrics"]["plugin/tool_calls"]["mean"] < LEAST_CALLS:
        sys.exit("  FAILED: the model has stopped calling the tool")


if __name__ == "__main__":
    main()
