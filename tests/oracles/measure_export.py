"""Measure what rounding keeps of a run's update in log-probs, whole and scaled down, for docs/guides/export.md.

All arithmetic is in f32, so the noise is that of the weights alone.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from check_export import Batch, batches_of, log_probs, report, rms
from huggingface_hub import snapshot_download
from peft import PeftConfig, PeftModel
from transformers import AutoModelForCausalLM

DIVISORS = [1, 16, 100]
QUANTISATIONS = ["Q8_0", "Q4_K_M"]


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, capture_output=True)


def load(model: str | Path, **options: str) -> Any:
    return AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32, **options)


def scale_down(adapter: Path, divisor: int, to: Path) -> None:
    shutil.copytree(adapter, to)
    config = json.loads((to / "adapter_config.json").read_text())
    config["lora_alpha"] /= divisor
    (to / "adapter_config.json").write_text(json.dumps(config))


def quantised_log_probs(model: str | Path, tools: Path, batches: list[Batch]) -> dict[str, torch.Tensor]:
    found = {}
    with tempfile.TemporaryDirectory() as scratch:
        whole = Path(scratch, "bf16.gguf")
        run(sys.executable, tools / "llama.cpp/convert_hf_to_gguf.py", model, "--outtype", "bf16", "--outfile", whole)
        for kind in QUANTISATIONS:
            run(tools / "llama/bin/llama-quantize", whole, Path(scratch, f"{kind}.gguf"), kind)
            found[kind] = log_probs(load(scratch, gguf_file=f"{kind}.gguf"), batches)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine")
    parser.add_argument("run", type=Path, help="a run on a model from the hub")
    parser.add_argument("tools", type=Path, help="the folder in which the docs' commands installed llama.cpp")
    parser.add_argument("--tokens", type=int, default=1000, help="about how many sampled tokens to compare on")
    options = parser.parse_args()

    torch.set_grad_enabled(False)
    batches = batches_of(options.run, options.tokens)
    base_name = str(PeftConfig.from_pretrained(str(options.run / "adapter")).base_model_name_or_path)
    base = log_probs(load(base_name), batches)
    base_folder = snapshot_download(base_name, allow_patterns=["*.json", "*.safetensors"])
    quantised_base = quantised_log_probs(base_folder, options.tools, batches)
    for divisor in DIVISORS:
        with tempfile.TemporaryDirectory() as scratch:
            adapter = Path(scratch, "adapter")
            scale_down(options.run / "adapter", divisor, adapter)
            model: Any = PeftModel.from_pretrained(load(base_name), adapter).merge_and_unload()
            wanted = log_probs(model, batches) - base
            print(f"1/{divisor} of the update changes {len(wanted)} log-probs by {rms(wanted):.4f}")
            for weight in model.parameters():
                weight.copy_(weight.bfloat16())
            report("  the nearest bf16", log_probs(model, batches) - base, wanted)
            run(options.engine, "export", adapter)
            report("  the export", log_probs(load(adapter / "merged"), batches) - base, wanted)
            for kind, found in quantised_log_probs(adapter / "merged", options.tools, batches).items():
                report(f"  the export in {kind}, against the base in it", found - quantised_base[kind], wanted)
    for kind, found in quantised_base.items():
        print(f"{kind} alone changes the base's log-probs by {rms(found - base):.4f}")


if __name__ == "__main__":
    main()
