"""Time a supervised step of `engine sft` and of TRL's SFTTrainer in turn, on the same chats.

Run it on an idle machine, with a Python that has tests/oracles/requirements.txt. The last line of output is JSON.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import QUICKSTART_MODEL, engine_flags, measure, paired_ratio, positive, trl_environment, trl_setting

BATCH, TURNS, USER_WORDS, REPLY_WORDS = 8, 3, 32, 32
WARM_UP_STEPS, TIMED_STEPS = 1, 2
WORDS = ["a", "all", "but", "can", "he", "if", "not", "one", "she", "so", "they", "we", "you"]
TRL_SETTINGS = ["bfloat16:1", "bfloat16:2", "bfloat16:8", "float32:2"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="engine", help="the binary")
    parser.add_argument("--model", default=QUICKSTART_MODEL)
    parser.add_argument(
        "--trl",
        nargs="+",
        type=trl_setting,
        default=TRL_SETTINGS,
        metavar="DTYPE:MICRO_BATCH",
        help="TRL's settings, of which the first round's fastest goes on (default: %(default)s)",
    )
    parser.add_argument("--rounds", type=positive, default=3, help="turns that each side gets; the median ratio counts")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--at-least", type=float, default=0, metavar="RATIO", help="fail below this")
    return parser.parse_args()


def write_chats(path: Path) -> None:
    """All have one length, so TRL pads nothing, and random words, so the engine shares only the system message."""
    draw = random.Random(0)
    turn = [("user", USER_WORDS), ("assistant", REPLY_WORDS)]
    with path.open("w") as file:
        for _ in range(BATCH * (WARM_UP_STEPS + TIMED_STEPS)):
            chat = [{"role": role, "content": " ".join(draw.choices(WORDS, k=words))} for role, words in turn * TURNS]
            print(json.dumps({"messages": chat}), file=file)


def time_engine(options: argparse.Namespace, data: Path) -> tuple[float, int]:
    """The seconds of a step, and how many of its tokens carry the loss."""
    with tempfile.TemporaryDirectory() as project:
        flags = ["--data", str(data), "--set", f"sft.batch_size={BATCH}", "--set", "eval_tasks=0", "--out", "run"]
        subprocess.run([options.engine, "sft", *engine_flags(options), *flags], cwd=project, check=True)
        steps = [json.loads(line) for line in Path(project, "run/metrics.jsonl").read_text().splitlines()]
    return statistics.median(step["step_time"] for step in steps[WARM_UP_STEPS:]), round(steps[0]["reply_tokens"])


def main() -> None:
    options = parse_options()
    if Path(options.engine).exists():
        options.engine = str(Path(options.engine).resolve())
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "chats.jsonl")
        write_chats(data)

        def time_trl(setting: str) -> float:
            dtype, micro_batch = setting.split(":")
            flags = ["--model", options.model, "--dtype", dtype, "--micro-batch", micro_batch, "--batch", str(BATCH)]
            script = str(Path(__file__).with_name("trl_sft.py"))
            result = measure([sys.executable, script, str(data), *flags], trl_environment(options))
            if result["reply_tokens"] != reply_tokens:
                sys.exit(f"TRL trains on {result['reply_tokens']} tokens a step, and the engine on {reply_tokens}")
            return float(statistics.median(result["all_steps"][WARM_UP_STEPS:]))

        first, reply_tokens = time_engine(options, data)
        tried = {setting: time_trl(setting) for setting in options.trl}
        best = min(tried, key=lambda setting: tried[setting])
        ours, theirs = [first], [tried[best]]
        for _ in range(1, options.rounds):
            ours.append(time_engine(options, data)[0])
            theirs.append(time_trl(best))
    ratio = paired_ratio(theirs, ours)
    print(f"the engine is {ratio:.2f} times as fast as TRL at {best}")
    print(json.dumps({"ratio": ratio, "engine": ours, "trl": theirs, "trl_setting": best, "trl_tried": tried}))
    if ratio < options.at_least:
        sys.exit(f"the ratio is below {options.at_least}")


if __name__ == "__main__":
    main()
