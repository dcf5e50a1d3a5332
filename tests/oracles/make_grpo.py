#!/usr/bin/env python3
"""Write engine/core/src/algo/trl_values.json: what TRL's GRPOTrainer computes from given rewards and log-probs.

Run from the repository root, with the packages of requirements.txt.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
import trl
from datasets import Dataset

OUT = Path("engine/core/src/algo/trl_values.json")
MODEL = "tests/fixtures/tiny-llama"
GROUP = 4
REWARDS = [0.0, 1.0, 1.0, 0.0, 1.0, 0.0, None, 0.25, 0.5, 0.5, 0.5, 0.5]
LENGTHS = [3, 1, 5, 2, 4, 5, 2, 3, 1, 5, 4, 2]


def step(truncated: list[bool], mask_truncated: bool, off_policy: bool) -> dict[str, Any]:
    """One generation batch, with its completions and their log-probs dictated."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    word = tokenizer("a", add_special_tokens=False).input_ids[-1]

    def rollouts(prompts: list[str], trainer: object) -> dict[str, Any]:
        ids = [
            [word] * (n - 1) + [word if cut else tokenizer.eos_token_id]
            for n, cut in zip(LENGTHS, truncated, strict=True)
        ]
        return {"prompt_ids": [[word]] * len(ids), "completion_ids": ids, "logprobs": None}

    def reward(completions: list[str], **columns: object) -> list[float | None]:
        return REWARDS

    with tempfile.TemporaryDirectory() as scratch:
        trainer = trl.GRPOTrainer(
            model=MODEL,
            processing_class=tokenizer,
            reward_funcs=reward,
            rollout_func=rollouts,
            train_dataset=Dataset.from_dict({"prompt": ["a"] * 3}),
            args=trl.GRPOConfig(
                output_dir=scratch,
                num_generations=GROUP,
                per_device_train_batch_size=len(REWARDS),
                mask_truncated_completions=mask_truncated,
                use_cpu=True,
                bf16=False,
                report_to="none",
            ),
        )
    trainer.model.train()
    trainer.current_gradient_accumulation_steps = 1
    batch = trainer._generate_and_score_completions([{"prompt": "a"} for _ in REWARDS])

    torch.manual_seed(0)
    log_probs = (-4 * torch.rand(len(LENGTHS), max(LENGTHS), dtype=torch.float64)).requires_grad_()
    old = log_probs.detach() + (0.3 * torch.randn_like(log_probs) if off_policy else 0)
    batch["old_per_token_logps"] = old if off_policy else None
    trainer._get_per_token_logps_and_entropies = lambda *a, **k: (log_probs, torch.zeros_like(log_probs), None)
    loss = trainer._compute_loss(trainer.model, batch)
    loss.backward()

    def ragged(rows: torch.Tensor) -> list[list[float]]:
        return [row[:n] for row, n in zip(rows.tolist(), LENGTHS, strict=True)]

    return {
        "truncated": truncated,
        "mask_truncated": mask_truncated,
        "rewards": REWARDS,
        "log_probs": ragged(log_probs),
        "old_log_probs": ragged(old),
        "advantages": batch["advantages"].tolist(),
        "loss": loss.item(),
        "gradients": ragged(log_probs.grad),
    }


def schedule(name: str, warmup: float, total: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        args = trl.GRPOConfig(output_dir=scratch, warmup_steps=warmup, use_cpu=True, bf16=False, report_to="none")
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
    scheduler = transformers.get_scheduler(name, optimizer, args.get_warmup_steps(total), total)
    factors = []
    for _ in range(total):
        factors.append(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()
    return {"scheduler": name, "warmup_steps": warmup, "factors": factors}


def main() -> None:
    half = [index % 2 == 0 for index in range(len(REWARDS))]
    values = {
        "trl": trl.__version__,
        "group": GROUP,
        "steps": [
            step(half, mask_truncated=False, off_policy=False),
            step(half, mask_truncated=False, off_policy=True),
            step(half, mask_truncated=True, off_policy=True),
            step([True] * len(REWARDS), mask_truncated=True, off_policy=False),
        ],
        "schedules": [
            schedule(name, warmup, 7)
            for name in ["linear", "cosine", "constant", "constant_with_warmup"]
            for warmup in [0, 0.3, 1, 2.5, 10]
        ],
    }
    OUT.write_text(json.dumps(values) + "\n")


if __name__ == "__main__":
    main()
