"""Check and time the engine on this machine's GPU, or on its CPU if the bundle was packed with --cpu.

  doctor   each tuned kernel agrees with its reference
  parity   log-probs and gradients agree with PyTorch and PEFT, and the sampler agrees with the trainer
  learn    a tiny model's reward rises, through a WASM plugin
  speed    a step's phases, memory and shares of the card's ceilings, beside TRL; a missed target is no failure

A failure does not stop the other parts, and makes the exit status 1. All models have random weights.
$PYTHON, by default python3, must have PyTorch, transformers and PEFT, and for TRL also pip, pandas and pyarrow.
$CUDA_VISIBLE_DEVICES chooses the card.
"""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path

from gpu.report import Report
from gpu.session import BUNDLE, Session
from gpu.shapes import SHAPES
from workloads import SHORT_WORKLOADS

PARTS = ["doctor", "parity", "learn", "speed"]


def setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("give a key and a value, such as cuda_graph=false")
    if key == "device":
        raise argparse.ArgumentTypeError("PyTorch must use the same card, so choose it with CUDA_VISIBLE_DEVICES")
    return key, value


def parse_options() -> argparse.Namespace:
    device = (BUNDLE / "device").read_text().strip()
    shapes, timeout = (["0.6b", "8b"], 180) if device == "cuda" else (["tiny"], 900)
    parser = argparse.ArgumentParser("run", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="by default, all; name them before the options")
    add("--report", type=Path, default=Path("report.json"), metavar="FILE", help="all results (%(default)s)")
    add("--models", type=Path, metavar="DIR", help="keep the models here for the next call; they take 18 GB")
    add("--set", type=setting, action="append", default=[], metavar="KEY=VALUE", help="a setting for the engine")
    add("--shapes", nargs="+", choices=SHAPES, default=shapes, help=f"the models to time ({' '.join(shapes)})")
    add("--workloads", nargs="+", choices=SHORT_WORKLOADS, default=SHORT_WORKLOADS, help="the work to time (both)")
    add("--steps", type=int, default=3, metavar="N", help="the engine's timed steps, after a warm-up (%(default)s)")
    add("--trl-steps", type=int, default=1, metavar="N", help="TRL's timed steps, after a warm-up (%(default)s)")
    add("--no-trl", action="store_true", help="time the engine alone")
    add("--parity-shape", choices=SHAPES, default="small", help="the model to compare with PyTorch (%(default)s)")
    add("--timeout", type=int, default=timeout, metavar="SECONDS", help="for each program that is run (%(default)s)")
    parser.set_defaults(device=device)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part '{unknown.pop()}': choose from {', '.join(PARTS)}")
    if min(options.steps, options.trl_steps, options.timeout) < 1:
        parser.error("--steps, --trl-steps and --timeout must be 1 or more")
    return options


def main() -> None:
    options = parse_options()
    try:
        options.report.parent.mkdir(parents=True, exist_ok=True)
        report = Report(options.report, {"device": options.device, "arguments": sys.argv[1:]})
    except OSError as error:
        sys.exit(f"cannot write the report ({error}): name another file with --report")
    with tempfile.TemporaryDirectory() as scratch:
        session = Session(options, Path(scratch))
        for part in dict.fromkeys(options.parts or PARTS):
            with report.part(part):
                # Imported only now: doctor needs no PyTorch, and a missing package fails only the parts that use it.
                importlib.import_module(f"gpu.{part}").run(session, report)
    print(f"== all results are in {options.report}\n{report.summary()}")
    sys.exit(0 if report.passed() else 1)


if __name__ == "__main__":
    main()
