"""Write what transformers computes when every weight is trained, for the tests of engine/policy.

For some cases of make_policy.py, tests/fixtures/expected/full-NAME.safetensors holds a sketch of each weight's gradient
on that case's batch, and of its change after three steps of AdamW with the decay that transformers' Trainer applies.
"""

import json
from typing import Any

import torch
from make_policy import EXPECTED, FIXTURES, SKETCH, backward, sketch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, Trainer

CASES = {name: EXPECTED / f"{name}.json" for name in ["tiny", "ragged", "qwen3"]} | {
    name: FIXTURES / "families" / name / "expected.json"
    for name in ["qwen2", "llama3", "granite4", "smollm3", "olmo2", "gemma3", "qwen3.5"]
}


def padded_sketch(name: str, values: torch.Tensor) -> torch.Tensor:
    return sketch(name, torch.nn.functional.pad(values.detach().flatten(), (0, -values.numel() % SKETCH)))


def main() -> None:
    for name, path in CASES.items():
        case = json.loads(path.read_text())
        model: Any = AutoModelForCausalLM.from_pretrained(FIXTURES / case["model"], dtype=torch.float32)
        # PyTorch would give no gradient to the padding token's row even where that is the EOS.
        if model.config.pad_token_id == model.config.eos_token_id:
            model.get_input_embeddings().padding_idx = None
        weights = dict(model.named_parameters())
        start = {key: weight.detach().clone() for key, weight in weights.items()}
        trainer: Any = Trainer
        decayed = trainer.get_decay_parameter_names(None, model)
        groups = [
            {"params": [weights[key] for key in weights if key in decayed], "weight_decay": 0.5},
            {"params": [weights[key] for key in weights if key not in decayed], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(groups, lr=1e-2, eps=1e-3)
        sketches = {}
        for step in range(3):
            backward(model, case["batch"])
            if step == 0:
                sketches = {f"gradient {key}": padded_sketch(key, weight.grad) for key, weight in weights.items()}
            torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
            optimizer.step()
        sketches |= {f"change {key}": padded_sketch(key, weight - start[key]) for key, weight in weights.items()}
        save_file(sketches, EXPECTED / f"full-{name}.safetensors")


if __name__ == "__main__":
    main()
