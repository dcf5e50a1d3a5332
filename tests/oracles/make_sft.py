#!/usr/bin/env python3
"""Write tests/fixtures/expected/sft.json: short runs of TRL's `SFTTrainer` in f32, on chats of several turns.

Run from the repository root, with the packages of requirements.txt.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
import trl
from datasets import Dataset
from make_methods import ADAPTER, MODEL, sketch

OUT = Path("tests/fixtures/expected/sft.json")
REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS = 3

# TRL finds the assistant's tokens by the `generation` tags, which the engine does not read.
TOOL_TEMPLATE = r"""{{- bos_token }}{% if tools %}<|turn|>tools {{ tools | tojson }}{{ eos_token }}{% endif %}
{%- for m in messages %}<|turn|>{{ m.role + '\n' }}
{%- if m.role == 'assistant' %}{% generation %}{{ m.content }}
{%- for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}
{{- eos_token }}{% endgeneration %}
{%- else %}{{ m.content + eos_token }}{% endif %}{{ '\n' }}
{%- endfor %}{% if add_generation_prompt %}<|turn|>assistant{{ '\n' }}{% endif %}"""
SMOL_REPLY = "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}"
SMOL_MARKED = (
    "{% if message['role'] == 'assistant' %}{{ '<|im_start|>assistant\n' }}"
    "{% generation %}{{ message['content'] + '<|im_end|>' }}{% endgeneration %}{{ '\n' }}"
    "{% else %}" + SMOL_REPLY + "{% endif %}"
)


def chat(*texts: str, system: str | None = None) -> dict[str, Any]:
    messages = [{"role": ["user", "assistant"][index % 2], "content": text} for index, text in enumerate(texts)]
    return {"messages": [{"role": "system", "content": system}, *messages] if system else messages}


# The first two share a turn, which the engine computes once.
CHATS = [
    chat("Name a colour.", "Red.", "And another?", "Blue, or a naïve green.", "Thanks!", "You are welcome."),
    chat("Name a colour.", "Red.", "Why that one?", "It was the first\nthat came to mind."),
    chat("What is 12 + 30?", "42", "Halve it.", "21", system="Answer with a number."),
    chat("Say something long.", "The tide came in, and then it went out again, as it had done the day before."),
]
CALL = {"type": "function", "function": {"name": "add", "arguments": {"a": 2, "b": 3}}}
CALLING: dict[str, Any] = {
    "messages": [
        {"role": "user", "content": "Add 2 and 3."},
        {"role": "assistant", "content": "I will ask.", "tool_calls": [CALL]},
        {"role": "tool", "content": "5"},
        {"role": "assistant", "content": "It is 5."},
    ],
    "tools": json.dumps([{"type": "function", "function": {"name": "add"}}]),
}
WITH_TOOLS = [*({**row, "tools": None} for row in CHATS), CALLING]
CHAT_PAIRS = [{"prompt": row["messages"][:-1], "completion": row["messages"][-1:]} for row in CHATS]
TEXT_PAIRS = [{"prompt": "The sky is", "completion": " blue."}, {"prompt": "One, two,", "completion": " three, four"}]


def run(name: str, rows: list[dict[str, Any]], *, lora: bool, rate: float) -> dict[str, Any]:
    is_tiny = name == MODEL
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.chat_template = TOOL_TEMPLATE if is_tiny else tokenizer.chat_template.replace(SMOL_REPLY, SMOL_MARKED)
    # The padding token also ends a turn here, so the engine trains its embedding.
    model.get_input_embeddings().padding_idx = None
    if lora:
        model = peft.PeftModel.from_pretrained(model, ADAPTER, is_trainable=True)
    trained = [parameter for _, parameter in sorted(model.named_parameters()) if parameter.requires_grad]
    gradients = []

    with tempfile.TemporaryDirectory() as scratch:
        trainer = trl.SFTTrainer(
            model=model,
            processing_class=tokenizer,
            train_dataset=Dataset.from_list(rows, on_mixed_types="use_json"),
            args=trl.SFTConfig(
                output_dir=scratch,
                # Without this, a chat's completion would include the line break after its EOS, which is never sampled.
                assistant_only_loss=not isinstance(rows[0].get("prompt"), str),
                max_steps=STEPS,
                learning_rate=rate,
                per_device_train_batch_size=len(rows),
                logging_steps=1,
                gradient_checkpointing=False,
                save_strategy="no",
                disable_tqdm=True,
                use_cpu=True,
                bf16=False,
                report_to="none",
            ),
        )
        training_step = trainer.training_step

        def recorded(*arguments: object) -> object:
            loss = training_step(*arguments)
            # A sketch of the real model would take minutes. Its gradient's norm is compared, and its later losses.
            if is_tiny:
                gradients.append(sketch(torch.cat([parameter.grad.flatten() for parameter in trained])))
            return loss

        trainer.training_step = recorded
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()

    def trained_ids(row: dict[str, Any]) -> list[int]:
        return [label for label in row["labels"] if label != -100]

    logs = [log for log in trainer.state.log_history if "grad_norm" in log]
    return {
        "model": None if is_tiny else name,
        "lora": lora,
        "learning_rate": rate,
        "rows": rows,
        "ids": [row["input_ids"] for row in trainer.train_dataset],
        "trained_ids": [trained_ids(row) for row in trainer.train_dataset],
        "gradients": gradients,
        "metrics": [{key: log[key] for key in ["loss", "grad_norm", "learning_rate"]} for log in logs],
    }


def main() -> None:
    torch.set_num_threads(1)
    runs = [
        run(MODEL, WITH_TOOLS, lora=True, rate=0.004),
        run(MODEL, WITH_TOOLS, lora=False, rate=0.001),
        run(MODEL, CHAT_PAIRS, lora=True, rate=0.004),
        run(MODEL, TEXT_PAIRS, lora=True, rate=0.004),
        run(REAL, CHATS, lora=False, rate=2e-5),
    ]
    values = {"trl": trl.__version__, "template": TOOL_TEMPLATE, "runs": runs}
    OUT.write_text(json.dumps(values, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
