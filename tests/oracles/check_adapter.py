"""Check that PEFT loads a run's adapter/ folder, gives the engine's logits with it, and gives others without it.

The engine's side is the example `next_token` of engine/policy. Both sides compute in f32. Logits are compared after
the softmax's normalisation, which leaves out only a constant.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file
from transformers import AutoTokenizer

TOLERANCE = 1e-3
LEAST_EFFECT = 100 * TOLERANCE
LIKELIEST = 256
QUESTIONS = ["Repair this SQL query: SELEC name FROM users WHERE age > 30", "What is the capital of France?"]


def contexts(model: Any, tokenizer: Any) -> list[list[int]]:
    """Each question at the start of the reply, and a few tokens into it."""
    found = []
    for question in QUESTIONS:
        chat = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
        found += [prompt, model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=6)[0].tolist()]
    return found


def next_token(model: Any, prefixes: list[list[int]]) -> torch.Tensor:
    return torch.stack([model(torch.tensor([prefix])).logits[0, -1].log_softmax(-1) for prefix in prefixes])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stride", type=int, default=16, help="compare every Nth token; 1 is the whole vocabulary")
    parser.add_argument("adapter", type=Path)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the command that runs the example")
    options = parser.parse_args()
    if not options.command:
        parser.error("give the command, such as: cargo run --release --example next_token --")

    torch.set_grad_enabled(False)
    model: Any = AutoPeftModelForCausalLM.from_pretrained(options.adapter, dtype=torch.float32)
    # PEFT passes over a tensor whose name it does not know.
    loaded = {name.replace(".default", ""): value for name, value in model.named_parameters() if "lora_" in name}
    saved = load_file(options.adapter / "adapter_model.safetensors")
    if loaded.keys() != saved.keys() or not all(torch.equal(loaded[name], saved[name]) for name in saved):
        sys.exit("PEFT did not load the adapter's tensors as they are in the file")

    prefixes = contexts(model, AutoTokenizer.from_pretrained(options.adapter))
    theirs = next_token(model, prefixes)
    with model.disable_adapter():
        base = next_token(model, prefixes)

    # The engine computes a row of the head for each candidate: take the likeliest, and a spread of all the others.
    spread = torch.arange(0, theirs.shape[1], options.stride).expand(len(prefixes), -1)
    candidates = torch.cat([theirs.topk(LIKELIEST).indices, spread], dim=1)
    theirs, base = theirs.gather(1, candidates), base.gather(1, candidates)
    queries = [{"context": ids, "candidates": row} for ids, row in zip(prefixes, candidates.tolist(), strict=True)]
    command = [*options.command, str(options.adapter.resolve())]
    output = subprocess.run(command, input=json.dumps(queries), stdout=subprocess.PIPE, text=True, check=True)
    ours = torch.tensor(json.loads(output.stdout))

    gap, effect = (ours - theirs).abs().max().item(), (base - theirs).abs().max().item()
    print(f"{theirs.numel()} log-probs: PEFT's differ from ours by up to {gap:.1e}, from the base's by {effect:.2f}")
    if not gap < TOLERANCE:
        sys.exit(f"PEFT and the engine disagree by more than {TOLERANCE}")
    if not effect > LEAST_EFFECT:
        sys.exit(f"the adapter moves no log-prob by more than {LEAST_EFFECT}, so the agreement proves nothing")


if __name__ == "__main__":
    main()
