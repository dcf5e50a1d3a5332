"""Write tests/fixtures/families: a small random-weight checkpoint of each family, and what transformers computes.

Sequences run well past each model's window and original context. rope.json has transformers' rotary frequencies
for more settings than the checkpoints cover, at the sizes of real models.
"""

import copy
import json
import random
from typing import Any

import torch
import transformers
from make_models import emptied
from make_policy import (
    TEMPERATURE,
    Case,
    Row,
    adapter,
    bf16_errors,
    gradients,
    greedy,
    log_probs,
    noise,
    row,
    short,
)
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

VOCAB = 48
SIZES = {
    "vocab_size": VOCAB,
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 256,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0}
ORIGINAL = "original_max_position_embeddings"
# DeepSeek-R1-0528-Qwen3-8B has this key, which transformers does not read.
DEEPSEEK = YARN | {"attn_factor": 0.8782488562869419}

GRANITE = {
    "embedding_multiplier": 5.0,
    "attention_multiplier": 0.17,
    "residual_multiplier": 0.4,
    "logits_scaling": 1.7,
    "rms_norm_eps": 0.1,
}
GEMMA3 = {
    "head_dim": 24,
    "query_pre_attn_scalar": 14,
    "sliding_window": 19,
    "layer_types": ["sliding_attention", "full_attention"],
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
        "full_attention": {"rope_type": "linear", "rope_theta": 1e3, "factor": 8.0},
    },
}
QWEN3_5 = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "head_dim": 32,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e2, "mrope_section": [2, 1, 1]},
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
}
VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "patch_size": 2}
SIGLIP = {"num_hidden_layers": 1, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
# Their norms scale by 1 + weight.
OFFSET_NORMS = ("Gemma3RMSNorm", "Qwen3_5RMSNorm")

FAMILIES: dict[str, tuple[str, Row]] = {
    "llama3": (
        "LlamaForCausalLM",
        {
            "rope_parameters": LLAMA3 | {"rope_theta": 500.0, "factor": 8.0, ORIGINAL: 32},
            "attention_bias": True,
            "mlp_bias": True,
            "tie_word_embeddings": True,
        },
    ),
    "mistral": (
        "MistralForCausalLM",
        {"sliding_window": 21, "rope_parameters": {"rope_type": "linear", "rope_theta": 1e3, "factor": 3.0}},
    ),
    "qwen2": ("Qwen2ForCausalLM", {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 1}),
    "qwen3": (
        "Qwen3ForCausalLM",
        {
            "head_dim": 24,
            "attention_bias": True,
            "rope_parameters": DEEPSEEK | {"rope_theta": 1e3, ORIGINAL: 64},
            "use_sliding_window": True,
            "sliding_window": 9,
            "layer_types": ["sliding_attention", "full_attention"],
        },
    ),
    "qwen2.5-vl": (
        "Qwen2_5_VLForConditionalGeneration",
        {"rope_parameters": {"type": "mrope", "rope_theta": 1e3, "mrope_section": [2, 3, 3]}},
    ),
    "granite": ("GraniteForCausalLM", GRANITE | {"mlp_bias": True}),
    "granite4": (
        "GraniteMoeHybridForCausalLM",
        GRANITE
        | {
            "num_local_experts": 0,
            "num_experts_per_tok": 0,
            "layer_types": ["full_attention"] * 2,
            "position_embedding_type": "rope",
            "shared_intermediate_size": 40,
            "mamba_n_heads": 2,
            "tie_word_embeddings": True,
        },
    ),
    "smollm3": (
        "SmolLM3ForCausalLM",
        {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 30, "pad_token_id": 5},
    ),
    "olmo2": ("Olmo2ForCausalLM", {"num_attention_heads": 4, "num_key_value_heads": 2}),
    "gemma3": ("Gemma3ForCausalLM", GEMMA3),
    "gemma3-multimodal": ("Gemma3ForConditionalGeneration", GEMMA3),
    "qwen3.5": ("Qwen3_5ForConditionalGeneration", QWEN3_5),
}

ROPES: list[Row] = [
    {"rope_type": "linear", "factor": 2.5},
    LLAMA3 | {"factor": 32.0, ORIGINAL: 8192},
    LLAMA3 | {"factor": 8.0, "low_freq_factor": 2.0, "high_freq_factor": 16.0},
    DEEPSEEK | {ORIGINAL: 32768},
    {"type": "yarn", "factor": 4.0},
    YARN | {ORIGINAL: 4096, "factor": None},
    YARN | {ORIGINAL: 4096, "attention_factor": 0.9},
    YARN | {ORIGINAL: 4096, "mscale": 0.7, "mscale_all_dim": 1.3},
    YARN | {ORIGINAL: 4096, "mscale": 0.7, "mscale_all_dim": 0.0},
    YARN | {ORIGINAL: 4096, "beta_fast": 16.0, "beta_slow": 2.0},
    YARN | {ORIGINAL: 4096, "truncate": False},
    YARN | {ORIGINAL: 4096, "truncate": False, "beta_fast": 4.0, "beta_slow": 4.0},
    YARN | {ORIGINAL: 64},
]


def make_model(kind: Any, settings: Row) -> Any:
    settings = json.loads(json.dumps(SIZES | settings))
    if kind is transformers.Gemma3ForConditionalGeneration:
        vision = SIGLIP | {"patch_size": 2, "image_size": 4}
        settings = {"text_config": settings, "vision_config": vision, "mm_tokens_per_image": 1}
    elif kind.__name__.endswith("ForConditionalGeneration"):
        vision = VISION | {"out_hidden_size": settings["hidden_size"]}
        if kind is transformers.Qwen3_5ForConditionalGeneration:
            vision["num_position_embeddings"] = 4
        settings = {"text_config": settings, "vision_config": vision}
    model = kind(kind.config_class(**settings))
    # The stock initialisation has no biases and nearly uniform attention, which would hide mistakes.
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if name.endswith("bias"):
                weight.normal_(0.0, 0.3)
            elif name.endswith("A_log"):
                # A head that forgot within a token would pass on only the sign of q · k, which is ill-conditioned.
                weight.copy_(torch.linspace(-4.0, -0.5, len(weight)))
            elif weight.dim() == 1:
                has_offset = type(model.get_submodule(name.rpartition(".")[0])).__name__ in OFFSET_NORMS
                weight.uniform_(0.5, 1.5).sub_(float(has_offset))
            else:
                gain = 1.4 if any(part in name for part in ("q_proj", "k_proj", "embed", "lm_head")) else 1.0
                weight.normal_(0.0, gain / weight.shape[1] ** 0.5)
    return model.to(torch.bfloat16)


def all_linear(model: Any) -> tuple[str, ...]:
    """The last names of the text model's modules that PEFT's all-linear picks."""
    picked: Any = get_peft_model(copy.deepcopy(model), LoraConfig(target_modules="all-linear")).base_model
    names = [name for name in picked.targeted_module_names if "visual" not in name and "vision" not in name]
    return tuple(dict.fromkeys(name.rpartition(".")[2] for name in names))


def adapted(kind: Any, case: Case, folder: Any, dtype: torch.dtype) -> Any:
    text_only = rf"(?!.*(visual|vision)).*\.({'|'.join(case.targets)})"
    config = LoraConfig(r=case.rank, lora_alpha=case.alpha, target_modules=text_only, task_type="CAUSAL_LM")
    model = get_peft_model(kind.from_pretrained(folder, dtype=dtype), config)
    for name, weight in adapter(model).items():
        weight.data = noise(name, weight.numel()).view(weight.shape) * case.amplitude
    return model


def write_family(name: str, kind: Any, settings: Row) -> None:
    torch.manual_seed(0)
    random.seed(name)
    folder = emptied(f"families/{name}")
    base = make_model(kind, settings)
    base.save_pretrained(folder)
    case = Case(name, f"families/{name}", 2, 4, all_linear(base), 1 / 8)
    model = adapted(kind, case, folder, torch.float32)

    def draw(count: int) -> list[int]:
        return [random.randrange(VOCAB) for _ in range(count)]

    # The first two share a prompt that is longer than any window.
    prompt, brief = draw(75), draw(3)
    batch = [row(prompt, draw(70)), row(prompt, draw(12)), row(brief, draw(50))]
    for sequence in batch:
        sequence["d_loss"] = [random.randint(-64, 64) / 64 for _ in range(sum(sequence["mask"]))]
        sequence["log_probs"] = short(log_probs(model, sequence))
    exact = gradients(case, model, batch)
    rough = adapted(kind, case, folder, torch.bfloat16)
    facts = {
        "temperature": TEMPERATURE,
        "batch": batch,
        "greedy": [greedy(model, tokens) for tokens in (prompt, brief, draw(30))],
        "bf16_errors": bf16_errors(case, rough, batch, exact),
    }
    (folder / "expected.json").write_text(json.dumps(vars(case) | facts, separators=(",", ":")) + "\n")
    save_file(exact, folder / "gradients.safetensors")


def rope_case(rope: Row) -> Row:
    config = {"model_type": "llama", "head_dim": 128, "max_position_embeddings": 131072, "rope_theta": 1e6}
    config["rope_scaling"] = rope
    read = transformers.LlamaConfig(**json.loads(json.dumps(config)))
    frequencies, scale = ROPE_INIT_FUNCTIONS[rope.get("rope_type") or rope["type"]](read)
    return {"config": config, "frequencies": [float(f"{value:.9g}") for value in frequencies.tolist()], "scale": scale}


def main() -> None:
    folder = emptied("families")
    for name, (kind, settings) in FAMILIES.items():
        write_family(name, getattr(transformers, kind), settings)
    (folder / "rope.json").write_text(json.dumps([rope_case(rope) for rope in ROPES], separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
