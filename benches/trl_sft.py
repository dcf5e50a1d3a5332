"""Time each step of one pass of TRL's SFTTrainer over a file of chats, on a CPU. The last line of output is JSON."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import datasets
import peft
import transformers
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from trl_step import Stopwatch

IGNORED = -100


def with_labels(tokenizer: Any, messages: list[dict[str, str]]) -> dict[str, list[int]]:
    """What `assistant_only_loss` makes, for a template that lacks the tags which it needs."""
    ids: list[int] = tokenizer.apply_chat_template(messages)["input_ids"]
    labels = [IGNORED] * len(ids)
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            start = len(tokenizer.apply_chat_template(messages[:index], add_generation_prompt=True)["input_ids"])
            end = ids.index(tokenizer.eos_token_id, start) + 1
            labels[start:end] = ids[start:end]
    return {"input_ids": ids, "labels": labels}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], required=True)
    parser.add_argument("--batch", type=int, required=True, help="chats in a step")
    parser.add_argument("--micro-batch", type=int, required=True, help="chats in each backward pass")
    options = parser.parse_args()
    if options.micro_batch < 1 or options.batch % options.micro_batch:
        parser.error("--micro-batch must divide --batch")

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(options.model)
    rows = [with_labels(tokenizer, json.loads(line)["messages"]) for line in options.data.read_text().splitlines()]
    stopwatch = Stopwatch()
    with tempfile.TemporaryDirectory() as scratch:
        config = SFTConfig(
            output_dir=scratch,
            use_cpu=True,
            bf16=options.dtype == "bfloat16",
            gradient_checkpointing=False,
            per_device_train_batch_size=options.micro_batch,
            gradient_accumulation_steps=options.batch // options.micro_batch,
            num_train_epochs=1,
            disable_tqdm=True,
            report_to="none",
            save_strategy="no",
        )
        trainer = SFTTrainer(
            transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype),
            args=config,
            train_dataset=datasets.Dataset.from_list(rows),
            processing_class=tokenizer,
            callbacks=[stopwatch],
            peft_config=peft.LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear"),
        )
        trainer.train()
    seconds = [end - begin for begin, end in zip(stopwatch.marks[::2], stopwatch.marks[1::2], strict=True)]
    reply_tokens = options.batch * sum(label != IGNORED for label in rows[0]["labels"])
    print(json.dumps({"all_steps": seconds, "reply_tokens": reply_tokens}))


if __name__ == "__main__":
    main()
