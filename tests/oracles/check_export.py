"""Check that an export, which transformers loads in bf16, keeps its adapter's change in log-probs.

The change is PEFT's with the adapter against without it, in f32, on the tokens that the run sampled last. The share
kept is the export's change from the base, projected on that. bf16's arithmetic is noisy, but its noise is independent
of the adapter's change, so it averages out of the projection.
"""

import argparse
import math
import sys
from pathlib import Path
from typing import Any, NamedTuple

import torch
from peft import PeftConfig, PeftModel
from run_samples import latest_groups, prompt_ids
from transformers import AutoModelForCausalLM, AutoTokenizer

LEAST_SHARE = 0.9


class Batch(NamedTuple):
    prompt: list[int]
    completions: list[list[int]]


def batches_of(run: Path, tokens: int) -> list[Batch]:
    tokenizer = AutoTokenizer.from_pretrained(run / "adapter")
    batches = []
    for group in latest_groups(run):
        completions = [tokenizer.encode(text, add_special_tokens=False) for text in group.completions]
        batches.append(Batch(prompt_ids(tokenizer, group.prompt), completions))
        tokens -= sum(map(len, completions))
        if tokens <= 0:
            break
    return batches


def log_probs(model: Any, batches: list[Batch]) -> torch.Tensor:
    """Of every completion's tokens, end to end. A prompt is computed once."""
    found = []
    for prompt, completions in batches:
        cache = model(torch.tensor([prompt[:-1]]), logits_to_keep=1).cache if len(prompt) > 1 else None
        if cache is not None:
            cache.batch_repeat_interleave(len(completions))
        rows = [torch.tensor([prompt[-1], *ids[:-1]]) for ids in completions]
        logits = model(torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), cache=cache).logits
        for row, ids in zip(logits, completions, strict=True):
            found.append(row[: len(ids)].float().log_softmax(-1)[range(len(ids)), ids])
    return torch.cat(found).double()


def report(title: str, change: torch.Tensor, wanted: torch.Tensor) -> float:
    share = float(change @ wanted / (wanted @ wanted))
    rest = change - share * wanted
    error = float((rest * wanted).norm() / (wanted @ wanted))
    print(f"{title}: keeps {share:.1%} (standard error {error:.1%}), with noise of {rms(rest):.4f}")
    return share


def rms(values: torch.Tensor) -> float:
    return float(values.norm()) / math.sqrt(len(values))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("export", type=Path)
    parser.add_argument("--tokens", type=int, default=2000, help="about how many sampled tokens to compare on")
    options = parser.parse_args()

    torch.set_grad_enabled(False)
    batches = batches_of(options.run, options.tokens)
    if not batches:
        sys.exit("the run has no samples of training")
    adapter = str(options.run / "adapter")
    base_name = str(PeftConfig.from_pretrained(adapter).base_model_name_or_path)
    base: Any = AutoModelForCausalLM.from_pretrained(base_name, dtype=torch.bfloat16)
    base_in_bf16 = log_probs(base, batches)
    base_in_f32 = log_probs(base.float(), batches)
    wanted = log_probs(PeftModel.from_pretrained(base, adapter), batches) - base_in_f32
    if not rms(wanted) > 0:
        sys.exit("the adapter changes no log-prob, so there is nothing to keep")
    print(f"the adapter changes {len(wanted)} log-probs by {rms(wanted):.4f}, as a root mean square")
    print(f"bf16's arithmetic alone changes the base's by {rms(base_in_bf16 - base_in_f32):.4f}")

    export: Any = AutoModelForCausalLM.from_pretrained(options.export, dtype=torch.bfloat16)
    shares = [
        report("the export in bf16", log_probs(export, batches) - base_in_bf16, wanted),
        report("its bf16 weights, computed in f32", log_probs(export.float(), batches) - base_in_f32, wanted),
    ]
    if not all(share >= LEAST_SHARE for share in shares):
        sys.exit(f"the export keeps under {LEAST_SHARE:.0%} of the adapter's change")


if __name__ == "__main__":
    main()
