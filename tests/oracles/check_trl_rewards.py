"""Checks that TRL's `GRPOTrainer` trains on the wheel's rewards, and that a plugin is swapped while it does.

Run it in an empty folder, with the wheel and tests/oracles/requirements.txt installed: check_trl_rewards.py BUILTIN,
where BUILTIN is engine/core/builtin. The second reward begins as `answer`, is half written in step 2, and is `code`
from step 3 on.
"""

import shutil
import sys
from pathlib import Path
from typing import Any

from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

import rollout_engine

FUNCTIONS = [
    ("add(a, b)", "the sum of a and b", "add(2, 3) == 5"),
    ("square(x)", "x squared", "square(4) == 16"),
    ("is_even(n)", "whether n is even", "is_even(4) and not is_even(3)"),
    ("last(items)", "the last item of a list", "last([1, 2, 3]) == 3"),
]
SWAPPED = Path("swapped.wasm")


class Edits(TrainerCallback):  # type: ignore[misc]
    def __init__(self, builtin: Path) -> None:
        code = (builtin / "code.wasm").read_bytes()
        self.after_step = {1: code[: len(code) // 2], 2: code}

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step in self.after_step:
            SWAPPED.write_bytes(self.after_step[state.global_step])


def main(builtin: Path) -> None:
    shutil.copy(builtin / "answer.wasm", SWAPPED)
    rows = [
        {
            "prompt": [{"role": "user", "content": f"Write a Python function `{call}` that returns {result}."}],
            "test_list": [f"assert {test}"],
            "answer": "an answer that no reply gives",
        }
        for call, result, test in FUNCTIONS
    ]
    trainer = GRPOTrainer(
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        reward_funcs=[
            rollout_engine.reward("builtin:code"),
            rollout_engine.reward(SWAPPED, engine_settings={"swap_wait": "2m"}),
        ],
        train_dataset=Dataset.from_list(rows),
        peft_config=LoraConfig(r=8),
        callbacks=[Edits(builtin)],
        args=GRPOConfig(
            output_dir="trl",
            max_steps=4,
            per_device_train_batch_size=8,
            num_generations=8,
            max_completion_length=40,
            learning_rate=1e-4,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            gradient_checkpointing=False,
            use_cpu=True,
            bf16=False,
        ),
    )
    trainer.train()

    steps = [line for line in trainer.state.log_history if "reward" in line]
    code, swapped = ([line[f"rewards/{name}/mean"] for line in steps] for name in ("code", "swapped"))
    print(f"builtin:code: {code}\nswapped:      {swapped}\ngradient norms: {[line['grad_norm'] for line in steps]}")
    assert len(steps) == 4 and all(line["rewards/code/failures"] == 0 for line in steps)
    assert any(code[:2]) and any(code[2:]), "no program was right, so the swap cannot be seen"
    assert swapped == [0, 0, *code[2:]], "the new version must score from step 3 on, and the old one until then"
    learned = [weight for name, weight in trainer.model.named_parameters() if "lora_B" in name]
    assert any(weight.abs().max() > 0 for weight in learned), "the adapter did not change"


if __name__ == "__main__":
    main(Path(sys.argv[1]))
