"""Holds math-verify in the sandbox to math-verify in this Python: `check_math_verify.py ENGINE MATH.jsonl`.

Each solution is scored against its own answer and the next row's, with the engine's default limits.
"""

import json
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REWARD = Path(__file__).resolve().parent.parent / "fixtures/python/math_verify_reward.py"


def main() -> None:
    engine, data = sys.argv[1:]
    problems = [json.loads(line) for line in Path(data).read_text().splitlines()]
    rows = [
        {"completion": problem["solution"], "answer": problems[(index + shift) % len(problems)]["answer"]}
        for shift in (0, 1)
        for index, problem in enumerate(problems)
    ]
    started = time.process_time()
    reward = runpy.run_path(str(REWARD))["symbolic_reward"]
    expected = reward([row["completion"] for row in rows], [row["answer"] for row in rows])
    native_seconds = time.process_time() - started

    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
        file.flush()
        python = f"plugins.{REWARD.stem}.python={sys.executable}"
        command = [engine, "score", file.name, "--plugins", str(REWARD), "--set", python]
        lines = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    results = [json.loads(line)["plugins"][REWARD.stem] for line in lines]
    differing = [each for each in zip(rows, expected, results, strict=True) if each[1] != each[2]["value"]]
    for row, value, result in differing:
        print(f"{row['answer']!r} and {row['completion'][-60:]!r}: {value} here, and {result} in the sandbox")
    print(f"{len(rows) - len(differing)} of {len(rows)} agree; {sum(expected):.0f} are right")
    print(f"CPython took {native_seconds:.1f} CPU seconds")
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
