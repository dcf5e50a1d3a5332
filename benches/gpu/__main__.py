"""Check and time the engine on this machine's GPU, or on its CPU if the bundle was packed with --cpu.

  doctor          each tuned kernel agrees with its reference
  parity-SHAPE    log-probs and gradients agree with PyTorch and PEFT, and the sampler agrees with the trainer
  learn           a tiny model's reward rises, through a WASM plugin
  lora, 4bit      a step of 8 prompts of 512 tokens, each with 8 completions of 1,024
  qwen3.5         the same with LoRA, at the shape of Qwen3.5-4B
  kernels-TYPE    each kernel's time and share of the card's limits, by ncu; TYPE is bf16 or 4bit
  memory          a run recovers when another process takes the memory that it had planned with
  encoder         a plugin uses the host's encoders during a run
  environment     episodes of 4 turns
  full            a step of full fine-tuning
  batch           a step of 256 sequences
  tail            two completions of 8,000 tokens
  sanitizer-TOOL  compute-sanitizer finds nothing; TOOL is memcheck, racecheck, synccheck or initcheck
  speed           the steps of the short workloads
  trl-SHAPE       the same beside TRL's
  vllm-SHAPE      the last of them beside TRL's with vLLM

A name without its suffix stands for all of its parts. A failure does not stop the rest, and makes the exit status 1.
A missed target is no failure, nor is a part that is skipped because this machine lacks its tool.
$PYTHON, by default python3, must have PyTorch, transformers and PEFT, and for TRL also pip, pandas and pyarrow.
$CUDA_VISIBLE_DEVICES chooses the card. All models have random weights.
"""

import argparse
import functools
import sys
import tempfile
import time
from pathlib import Path

from gpu import targets
from gpu.parts import chosen_parts
from gpu.processes import exit_on_sigterm, run_part
from gpu.report import Report
from gpu.session import Session
from gpu.shapes import SHAPES
from workloads import SHORT_WORKLOADS

BUNDLE = Path(__file__).resolve().parents[2]
DEFAULTS = {
    # With the time to end what is cut off, a part stays under 4 minutes.
    "cuda": (["0.6b", "8b"], ["small", "head-256", "qwen3.5-small", "8b-2-layers"], 230, 180),
    "cpu": (["tiny"], ["small", "head-256", "qwen3.5-small"], 1800, 900),
}
# A part's programs get this much of its time, so that it can still say which of its jobs had none.
SHARE_FOR_PROGRAMS = 0.98


def setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("give a key and a value, such as cuda_graph=false")
    if key == "device":
        raise argparse.ArgumentTypeError("PyTorch must use the same card, so choose it with CUDA_VISIBLE_DEVICES")
    return key, value


def parse_options() -> argparse.Namespace:
    device = (BUNDLE / "device").read_text().strip()
    timed, compared, limit, timeout = DEFAULTS[device]
    parser = argparse.ArgumentParser("run", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add_shapes = functools.partial(add, nargs="+", choices=SHAPES, metavar="SHAPE")
    add("parts", nargs="*", metavar="PART", help="by default, all; name them before the options")
    add("--report", type=Path, default=Path("report.json"), metavar="FILE", help="all results (%(default)s)")
    add("--models", type=Path, metavar="DIR", help="keep the models here for the next call; they take up to 40 GB")
    add("--set", type=setting, action="append", default=[], metavar="KEY=VALUE", help="a setting for the engine")
    add_shapes("--shapes", default=timed, help=f"the models to time, of {', '.join(SHAPES)} ({' '.join(timed)})")
    add_shapes("--parity-shapes", default=compared, help=f"those to compare with PyTorch ({' '.join(compared)})")
    add("--workloads", nargs="+", choices=SHORT_WORKLOADS, default=SHORT_WORKLOADS, help="the short ones (both)")
    add("--steps", type=int, default=3, metavar="N", help="the engine's timed steps of each short one (%(default)s)")
    add("--trl-steps", type=int, default=1, metavar="N", help="TRL's timed steps, after a warm-up (%(default)s)")
    add("--limit", type=int, default=limit, metavar="SECONDS", help="for each part (%(default)s)")
    add("--timeout", type=int, default=timeout, metavar="SECONDS", help="for each program in a part (%(default)s)")
    parser.set_defaults(device=device, bundle=BUNDLE)
    options = parser.parse_args()
    try:
        options.parts = chosen_parts(options)
    except ValueError as error:
        parser.error(str(error))
    if min(options.steps, options.trl_steps, options.limit, options.timeout) < 1:
        parser.error("--steps, --trl-steps, --limit and --timeout must be 1 or more")
    return options


def main() -> None:
    options = parse_options()
    try:
        options.report.parent.mkdir(parents=True, exist_ok=True)
        report = Report(options.report, {"device": options.device, "arguments": sys.argv[1:]})
    except OSError as error:
        sys.exit(f"cannot write the report ({error}): name another file with --report")
    exit_on_sigterm()
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts:
            started = time.monotonic()
            session = Session(options, report, Path(scratch), SHARE_FOR_PROGRAMS * options.limit)
            run_part(part.full_name, functools.partial(part.run, session), report, options.limit)
            report.part_seconds[part.full_name] = time.monotonic() - started
            if session.on_gpu:
                report.targets = targets.verdicts(report.jobs)
            report.save()
    print(f"== all results are in {options.report}\n{report.summary()}")
    if options.device == "cuda":
        print(f"== targets for an H100\n{targets.describe(report.jobs)}")
    sys.exit(0 if report.passed() else 1)


if __name__ == "__main__":
    main()
