"""A batch, an adapter, and the log-probs and gradients that PyTorch and PEFT give for them."""

import random
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

Case = dict[str, Any]
# "log_probs", and each gradient under its name in the adapter's file. All are flat.
Tensors = dict[str, torch.Tensor]

TEMPERATURE = 0.7
# Given "all-linear", PEFT may save each layer's full names, which the engine's example does not read.
PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
PROJECTIONS += ["in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a", "out_proj"]


def make_case(vocab: int) -> Case:
    """Groups that share a prompt, with lengths on both sides of the kernels' tiles, and a tree of episodes."""
    draws = random.Random(0)
    groups = {131: [1, 17, 64, 97], 65: [33, 63, 130], 200: [5, 70], 3: [150]}
    sequences: list[dict[str, Any]] = []
    for prompt_length, lengths in groups.items():
        prompt = draws.choices(range(vocab), k=prompt_length)
        for length in lengths:
            tokens = prompt + draws.choices(range(vocab), k=length)
            sequences.append({"tokens": tokens, "mask": [False] * prompt_length + [True] * length})
    sequences += episodes(draws, vocab)
    for sequence in sequences:
        sequence["weights"] = [draws.gauss(0, 0.01) for _ in range(sum(sequence["mask"]))]
    return {"temperature": TEMPERATURE, "sequences": sequences}


def episodes(draws: random.Random, vocab: int) -> list[dict[str, Any]]:
    """Each parts from an earlier one at some depth. Their distinct tokens are too many for one pass on a GPU."""
    opening, turns = 300, ([True] * 150 + [False] * 50) * 2
    tree: list[dict[str, Any]] = [{"tokens": draws.choices(range(vocab), k=opening), "mask": [False] * opening}]
    for _ in range(24):
        parent = draws.choice(tree)
        depth = draws.randint(opening, len(parent["tokens"]))
        tokens = parent["tokens"][:depth] + draws.choices(range(vocab), k=len(turns))
        tree.append({"tokens": tokens, "mask": parent["mask"][:depth] + turns})
    return tree[1:]


def load(model: Path, dtype: str, device: str) -> Any:
    base: Any = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=dtype, attn_implementation="eager")
    return base.to(device)


def write_adapter(model: Path, folder: Path) -> None:
    torch.manual_seed(0)
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules=PROJECTIONS)
    adapted: Any = peft.get_peft_model(load(model, "bfloat16", "cpu"), config)
    for name, weight in adapted.named_parameters():
        # PEFT starts B at zero, where the gradient of A is zero too and proves nothing.
        if "lora_B" in name:
            weight.data.normal_(0.0, 0.05)
    adapted.save_pretrained(folder)


def compute(model: Path, adapter: Path, case: Case, dtype: str, device: str) -> Tensors:
    # No TF32.
    torch.set_float32_matmul_precision("highest")
    adapted: Any = peft.PeftModel.from_pretrained(load(model, dtype, device), adapter, is_trainable=True)
    log_probs = []
    for sequence in case["sequences"]:
        tokens, mask, weights = (torch.tensor(sequence[key], device=device) for key in ("tokens", "mask", "weights"))
        # Mixed precision, as a trainer runs it: the adapter is held in f32, and its products are made in bf16.
        with torch.autocast(device, torch.bfloat16, enabled=dtype == "bfloat16"):
            logits = adapted(input_ids=tokens[None], use_cache=False).logits[0, :-1]
        scaled = logits[mask[1:]].float() / case["temperature"]
        chosen = scaled.log_softmax(-1).gather(1, tokens[mask][:, None])[:, 0]
        (chosen * weights).sum().backward()
        log_probs.append(chosen.detach())
    trained = {name.replace(".default", ""): weight for name, weight in adapted.named_parameters() if "lora_" in name}
    tensors = {name: weight.grad for name, weight in trained.items()} | {"log_probs": torch.cat(log_probs)}
    return {name: tensor.flatten().cpu() for name, tensor in tensors.items()}
