"""Time `engine bench` and TRL in turn, and print how many times as fast the engine is.

Run it on an idle machine, with a Python that has tests/oracles/requirements.txt. The last line of output is JSON.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from ceilings import floors
from chart import draw
from llama_cpp import compare_decoding
from timing import QUICKSTART_MODEL, Run, engine_flags, measure, paired_ratio, summarise, trl_environment, trl_setting
from workloads import PROMPT_AND_COMPLETION_TOKENS, SHORT_WORKLOADS

HERE = Path(__file__).parent
PROMPTS, GROUP = 2, 8
# Which is fastest depends on the processor.
TRL_SETTINGS = ["bfloat16:1", "bfloat16:4", "float32:1"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="engine", help="the binary")
    parser.add_argument("--model", default=QUICKSTART_MODEL)
    parser.add_argument("--workload", nargs="+", choices=PROMPT_AND_COMPLETION_TOKENS, default=SHORT_WORKLOADS)
    parser.add_argument(
        "--trl",
        nargs="*",
        type=trl_setting,
        default=TRL_SETTINGS,
        metavar="DTYPE:MICRO_BATCH",
        help="TRL's settings, of which the first round's fastest goes on (default: %(default)s)",
    )
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side gets; the median ratio counts")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--llama-cpp", metavar="PROGRAM", help="also compare decoding with this llama-batched-bench")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the steps' times")
    parser.add_argument("--at-least", nargs="+", type=float, metavar="RATIO", help="fail below these, one a workload")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if options.at_least and len(options.at_least) != len(options.workload):
        parser.error("--at-least needs one ratio for each workload")
    if not options.trl and (options.chart or options.at_least):
        parser.error("--chart and --at-least need a setting in --trl")
    return options


def compare_steps(engine: list[str], workload: str, options: argparse.Namespace) -> Run:
    import transformers

    environment = trl_environment(options)
    shape = ["--workload", workload, "--prompts", str(PROMPTS), "--group", str(GROUP)]

    def trl(setting: str) -> Run:
        dtype, micro_batch = setting.split(":")
        flags = ["--model", options.model, "--dtype", dtype, "--micro-batch", micro_batch, "--steps", "1"]
        return measure([sys.executable, str(HERE / "trl_step.py"), *flags, *shape], environment)

    ours = [measure([*engine, *shape], {})]
    tried = {setting: trl(setting) for setting in options.trl}
    best = min(tried, key=lambda setting: tried[setting]["step_seconds"])
    theirs = [tried[best]]
    for _ in range(1, options.rounds):
        ours.append(measure([*engine, *shape], {}))
        theirs.append(trl(best))
    rates = measure([sys.executable, str(HERE / "ceilings.py")], environment)
    config = transformers.AutoConfig.from_pretrained(options.model)
    seconds = [[run["step_seconds"] for run in runs] for runs in (theirs, ours)]
    return {
        "ratio": paired_ratio(*seconds),
        "engine": summarise(ours),
        "trl": summarise(theirs),
        "trl_setting": best,
        "trl_tried": {setting: run["step_seconds"] for setting, run in tried.items()},
        "rounds": list(zip(*seconds, strict=True)),
        "rates": rates,
        "floors": floors(config, rates, PROMPTS, GROUP, PROMPT_AND_COMPLETION_TOKENS[workload]),
    }


def show(workload: str, result: Run) -> None:
    rates, least = result["rates"], result["floors"]
    print(f"{workload}: the engine is {result['ratio']:.2f} times as fast as TRL at {result['trl_setting']}")
    print(f"  ceilings: {rates['flops'] / 1e9:.0f} GFLOP/s, {rates['bytes_per_second'] / 1e9:.0f} GB/s")
    for side in ("engine", "trl"):
        step, phases = result[side]["step_seconds"], result[side]["phase_seconds"]
        parts = ", ".join(f"{name} {seconds:.2f}" for name, seconds in phases.items())
        print(f"  {side:<6} {step:6.2f} s ({parts}), {result[side]['peak_rss_mib']} MiB at peak")
        arithmetic, memory = least["arithmetic"] / step, least["memory"] / phases["generate"]
        print(f"{'':9}the step reaches {arithmetic:.0%} of the first ceiling, generation {memory:.0%} of the second")


def main() -> None:
    options = parse_options()
    engine = [options.engine, "bench", *engine_flags(options)]
    steps, decoding = {}, {}
    try:
        for workload in options.workload if options.trl else []:
            steps[workload] = compare_steps(engine, workload, options)
            show(workload, steps[workload])
        if options.llama_cpp:
            decoding = compare_decoding(options.llama_cpp, engine, options.model, options.workload, options.rounds)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"cannot time a program: {error}")
    for workload, result in decoding.items():
        print(f"{workload}: the engine generates {result['ratio']:.2f} times as fast as llama.cpp")
    output = {"model": options.model, "avx2": options.avx2, "steps": steps, "decoding": decoding}
    if options.chart:
        options.chart.write_text(draw([output]))
    print(json.dumps(output))
    for workload, least in zip(options.workload, options.at_least or [], strict=False):
        if steps[workload]["ratio"] < least:
            sys.exit(f"the ratio of {workload} is below {least}")


if __name__ == "__main__":
    main()
