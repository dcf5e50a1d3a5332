"""Check each family from end to end against transformers and PEFT, on random checkpoints of odd sizes.

The engine trains an adapter, an adapter on 4 bits, and every weight. PEFT must load the adapter and find the engine's
log-probs and gradients, and transformers must load each export and continue a prompt as the engine does.

With --published, the log-probs and gradients of published checkpoints are compared instead, in bf16.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from make_families import FAMILIES, make_model
from make_policy import FIXTURES, TEMPERATURE, Row, Tensors, adapter, backward, log_probs, row
from peft import AutoPeftModelForCausalLM, LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file

PUBLISHED = ["ibm-granite/granite-4.0-350m", "allenai/OLMo-2-0425-1B-Instruct", "HuggingFaceTB/SmolLM3-3B"]
TOLERANCE = 1e-3
VOCAB = 320
QUESTION = "Repair this SQL query: SELEC name FROM users WHERE age > 30"
REPLIES = ["SELECT name FROM users WHERE age > 30;", "The keyword is misspelt: write SELECT, and the rest can stay."]


def odd_sizes(settings: Row) -> Row:
    """The family's settings, with every size drawn anew."""
    key_heads = random.randint(1, 3)
    heads = key_heads * random.randint(1, 3)
    layers = random.randint(2, 5)
    head_dim = random.choice([6, 10, 20, 36])
    sizes: Row = {
        "vocab_size": VOCAB + random.randrange(9),
        "hidden_size": heads * (random.choice([7, 13]) if "head_dim" in settings else head_dim),
        "intermediate_size": random.randint(17, 90),
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "head_dim": head_dim,
    }
    if "layer_types" in settings:
        sizes["layer_types"] = [*random.choices(settings["layer_types"], k=layers - 1), "full_attention"]
        sizes["layer_types"][0] = settings["layer_types"][0]
    if "shared_intermediate_size" in settings:
        sizes |= {"shared_intermediate_size": random.randint(17, 90), "mamba_n_heads": 1}
    if "linear_key_head_dim" in settings:
        sizes |= {
            "head_dim": random.choice([24, 40]),
            "linear_num_key_heads": key_heads,
            "linear_num_value_heads": key_heads * random.randint(1, 3),
            "linear_key_head_dim": random.randint(5, 40),
            "linear_value_head_dim": random.randint(5, 40),
            "linear_conv_kernel_dim": random.randint(2, 5),
        }
    return settings | sizes


def run(*command: object) -> str:
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{done.args} failed:\n{done.stderr}")
    return done.stdout


def engine_results(example: Path, model: object, adapter_folder: Path, batch: list[Row], dtype: str) -> Tensors:
    rows = [{"tokens": one["tokens"], "mask": list(map(bool, one["mask"])), "weights": one["d_loss"]} for one in batch]
    with tempfile.TemporaryDirectory() as scratch:
        case, out = Path(scratch, "case.json"), Path(scratch, "out.safetensors")
        case.write_text(json.dumps({"temperature": TEMPERATURE, "sequences": rows}))
        run(example, model, adapter_folder, case, dtype, "cpu", out)
        results: Tensors = load_file(out)
        return results


def torch_results(model: Any, batch: list[Row]) -> Tensors:
    backward(model, batch)
    gradients = {
        name: weight.grad.flatten().float() for name, weight in adapter(model).items() if weight.grad is not None
    }
    with torch.no_grad():
        return gradients | {"log_probs": torch.cat([log_probs(model, one) for one in batch])}


def errors(ours: Tensors, theirs: Tensors) -> dict[str, float]:
    if ours.keys() != theirs.keys():
        sys.exit(f"the tensors differ: {sorted(ours.keys() ^ theirs.keys())[:4]}")
    gaps = (ours["log_probs"] - theirs["log_probs"]).abs()
    names = [name for name in theirs if name != "log_probs"]
    misses = torch.stack([(ours[name] - theirs[name]).norm() for name in names])
    norms = torch.stack([theirs[name].norm() for name in names])
    return {
        "mean log-prob": gaps.mean().item(),
        "worst log-prob": gaps.max().item(),
        "whole gradient": (misses.norm() / norms.norm()).item(),
        "worst gradient": (misses / norms).max().item(),
    }


def with_losses(batch: list[Row]) -> list[Row]:
    return [one | {"d_loss": [random.uniform(-1, 1) for _ in range(sum(one["mask"]))]} for one in batch]


def load_whole(kind: Any, folder: Path) -> Any:
    model, faults = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    if any(faults.values()):
        sys.exit(f"transformers did not load {folder} as it is: {faults}")
    return model


def require_same_reply(engine: Path, kind: Any, folder: Path) -> None:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    ids = load_whole(kind, folder).generate(**prompt, do_sample=False, max_new_tokens=4)
    theirs = tokenizer.decode(ids[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)
    flags = ["--greedy", "--max-tokens", 4, "--set", "dtype=float32"]
    ours = run(engine, "generate", QUESTION, "--model", folder, *flags)
    # A terminal gets no control characters, and bytes that are not UTF-8 have no one spelling.
    if [c for c in ours if c.isascii() and c.isalpha()] != [c for c in theirs if c.isascii() and c.isalpha()]:
        sys.exit(f"{folder} replies {ours!r} in the engine, and {theirs!r} in transformers")


def check_random(name: str, options: argparse.Namespace, scratch: Path) -> float:
    class_name, settings = FAMILIES[name]
    kind = getattr(transformers, class_name)
    base = scratch / "base"
    make_model(kind, odd_sizes(settings)).save_pretrained(base)
    for file in ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]:
        shutil.copy(FIXTURES / "tiny-llama" / file, base)
    data = scratch / "data.jsonl"
    data.write_text(
        "".join(json.dumps({"prompt": f"{n} + {n} =", "completion": f" {2 * n}"}) + "\n" for n in range(32))
    )

    def train(out: str, *own: str) -> Path:
        flags = [
            part for one in ["dtype=float32", "sft.learning_rate=0.01", "eval_tasks=0", *own] for part in ("--set", one)
        ]
        run(options.engine, "sft", "--model", base, "--data", data, "--steps", 3, "--out", scratch / out, *flags)
        run(options.engine, "export", scratch / out, "--dtype", "float32", "--out", scratch / f"{out}-export")
        require_same_reply(options.engine, kind, scratch / f"{out}-export")
        return scratch / out

    train("full", "use_peft=false")
    train("4bit", "load_in_4bit=true")
    saved = train("lora", "lora_r=3") / "adapter"

    def draw(count: int) -> list[int]:
        return [random.randrange(VOCAB) for _ in range(count)]

    prompt, reply = draw(random.randint(41, 90)), draw(70)
    batch = with_losses(
        [row(prompt, reply), row(prompt, reply[:2] + draw(9)), row(prompt, draw(33)), row(draw(1), reply)]
    )
    theirs = torch_results(PeftModel.from_pretrained(load_whole(kind, base), saved, is_trainable=True), batch)
    found = errors(engine_results(options.gradients, base, saved, batch, "float32"), theirs)
    others = {"the export": load_whole(kind, scratch / "lora-export")}
    try:
        others["AutoPeftModelForCausalLM"] = AutoPeftModelForCausalLM.from_pretrained(saved, dtype=torch.float32)
    except ValueError:
        # It loads this family without the image tower, under other names. What matters is that it says so.
        if name != "qwen3.5":
            raise
    with torch.no_grad():
        for title, model in others.items():
            found[title] = (
                (torch.cat([log_probs(model, one) for one in batch]) - theirs["log_probs"]).abs().max().item()
            )
    print(name, ", ".join(f"{title} {error:.1e}" for title, error in found.items()), flush=True)
    return max(found.values())


def check_published(name: str, options: argparse.Namespace, scratch: Path) -> bool:
    """Whether we are no further from PyTorch's f32 than its own bf16 is, give or take chance."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    batch = with_losses([row(prompt, tokenizer.encode(reply, add_special_tokens=False)) for reply in REPLIES])
    config = LoraConfig(r=4, target_modules="all-linear", task_type="CAUSAL_LM")
    model = get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16), config)
    for weight in adapter(model).values():
        weight.data.normal_(0.0, 0.01)
    model.save_pretrained(str(scratch))
    rough = torch_results(model, batch)
    del model
    # Loaded anew, since `float()` would leave the rotary frequencies as bf16 has rounded them.
    base: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    exact = torch_results(PeftModel.from_pretrained(base, scratch, is_trainable=True), batch)
    del base
    ours = errors(engine_results(options.gradients, name, scratch, batch, "bfloat16"), exact)
    theirs = errors(rough, exact)
    print(name, ", ".join(f"{title} {ours[title]:.3f} (PyTorch {theirs[title]:.3f})" for title in ours), flush=True)
    return all(ours[title] < 1.5 * theirs[title] for title in ["mean log-prob", "whole gradient"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", type=Path)
    parser.add_argument("gradients", type=Path, help="the example of that name in engine/policy")
    parser.add_argument("names", nargs="*", help="families of make_families.py, or published models; by default all")
    parser.add_argument("--published", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_intermixed_args()
    logging: Any = transformers.logging
    logging.set_verbosity_error()
    logging.disable_progress_bar()

    failed = []
    # Qwen2.5-VL's sections tie its heads' width, and no auto class for text loads it.
    for name in options.names or (
        PUBLISHED if options.published else [name for name in FAMILIES if name != "qwen2.5-vl"]
    ):
        random.seed(f"{name} {options.seed}")
        torch.manual_seed(options.seed)
        with tempfile.TemporaryDirectory() as scratch:
            if options.published:
                passed = check_published(name, options, Path(scratch))
            else:
                passed = check_random(name, options, Path(scratch)) < TOLERANCE
        if not passed:
            failed.append(name)
    if failed:
        sys.exit(f"too far from transformers: {', '.join(failed)}")


if __name__ == "__main__":
    main()
