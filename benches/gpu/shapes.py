"""The sizes of the random Qwen3 and Qwen3.5 models, and of the work that is timed on them."""

from dataclasses import dataclass, replace
from typing import Any

from workloads import PROMPT_AND_COMPLETION_TOKENS

PROMPTS, GROUP = 8, 8
# The engine's default.
LORA_RANK = 16
# Those of every published Qwen3.5.
LINEAR_HEAD_DIM, CONV_TAPS = 128, 4


@dataclass(frozen=True)
class Work:
    """One step. The lengths are in tokens, and an episode's replies share `completion` between them."""

    prompt: int
    completion: int
    prompts: int = PROMPTS
    group: int = GROUP
    turns: int = 1

    @property
    def sequences(self) -> int:
        return self.prompts * self.group


REAL_WORK = Work(512, 1024)
# What a CPU does in its place.
SMALL_WORK = Work(24, 32)
WORKLOADS = {name: Work(*tokens) for name, tokens in PROMPT_AND_COMPLETION_TOKENS.items()}


@dataclass(frozen=True)
class Shape:
    vocab: int
    hidden: int
    intermediate: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    tied_head: bool = False
    # This many ids end a completion. With several, a random model's completions end at many lengths.
    eos_ids: int = 1
    # Completions in each of TRL's backward passes: enough to keep an 80 GB card busy, with no checkpointing.
    trl_micro_batch: int = 16
    # These make it a Qwen3.5, with Gated DeltaNet in three layers of four.
    linear_key_heads: int = 0
    linear_value_heads: int = 0

    def is_linear(self, layer: int) -> bool:
        return self.linear_key_heads > 0 and layer % 4 < 3

    @property
    def linear_layers(self) -> int:
        return sum(map(self.is_linear, range(self.layers)))

    @property
    def conv_width(self) -> int:
        return (2 * self.linear_key_heads + self.linear_value_heads) * LINEAR_HEAD_DIM

    def layer_matrices(self, layer: int) -> dict[str, tuple[int, int]]:
        mlp = {
            "mlp.gate_proj": (self.intermediate, self.hidden),
            "mlp.up_proj": (self.intermediate, self.hidden),
            "mlp.down_proj": (self.hidden, self.intermediate),
        }
        if self.is_linear(layer):
            values = self.linear_value_heads * LINEAR_HEAD_DIM
            return {
                "linear_attn.in_proj_qkv": (self.conv_width, self.hidden),
                "linear_attn.in_proj_z": (values, self.hidden),
                "linear_attn.in_proj_b": (self.linear_value_heads, self.hidden),
                "linear_attn.in_proj_a": (self.linear_value_heads, self.hidden),
                "linear_attn.out_proj": (self.hidden, values),
            } | mlp
        queries, keys = self.heads * self.head_dim, self.kv_heads * self.head_dim
        gates = queries if self.linear_layers else 0
        return {
            "self_attn.q_proj": (queries + gates, self.hidden),
            "self_attn.k_proj": (keys, self.hidden),
            "self_attn.v_proj": (keys, self.hidden),
            "self_attn.o_proj": (self.hidden, queries),
        } | mlp

    def all_matrices(self) -> list[tuple[int, int]]:
        return [size for layer in range(self.layers) for size in self.layer_matrices(layer).values()]

    def layer_vectors(self, layer: int) -> dict[str, tuple[int, ...]]:
        """All that is no projection, by its whole name within the layer."""
        norms: dict[str, tuple[int, ...]] = {
            "input_layernorm.weight": (self.hidden,),
            "post_attention_layernorm.weight": (self.hidden,),
        }
        if not self.is_linear(layer):
            return norms | {"self_attn.q_norm.weight": (self.head_dim,), "self_attn.k_norm.weight": (self.head_dim,)}
        return norms | {
            "linear_attn.conv1d.weight": (self.conv_width, 1, CONV_TAPS),
            "linear_attn.A_log": (self.linear_value_heads,),
            "linear_attn.dt_bias": (self.linear_value_heads,),
            "linear_attn.norm.weight": (LINEAR_HEAD_DIM,),
        }

    @property
    def body_weights(self) -> int:
        return sum(rows * columns for rows, columns in self.all_matrices())

    @property
    def head_weights(self) -> int:
        return self.vocab * self.hidden

    @property
    def weights(self) -> int:
        return self.body_weights + self.head_weights * (1 if self.tied_head else 2)

    def adapter_weights(self, rank: int = LORA_RANK) -> int:
        return rank * sum(rows + columns for rows, columns in self.all_matrices())

    @property
    def kv_values(self) -> int:
        """What one token has in the KV cache."""
        return (self.layers - self.linear_layers) * 2 * self.kv_heads * self.head_dim

    @property
    def state_values(self) -> int:
        """What one sequence has as its recurrent state."""
        return self.linear_layers * ((CONV_TAPS - 1) * self.conv_width + self.linear_value_heads * LINEAR_HEAD_DIM**2)

    def config(self) -> dict[str, Any]:
        config = {
            "architectures": ["Qwen3ForCausalLM"],
            "model_type": "qwen3",
            "dtype": "bfloat16",
            # Without this, transformers takes a large tokenizer for an old one of Mistral, and warns.
            "transformers_version": "5.0.0",
            "vocab_size": self.vocab,
            "hidden_size": self.hidden,
            "intermediate_size": self.intermediate,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_dim,
            "tie_word_embeddings": self.tied_head,
            "max_position_embeddings": 40960,
            "rms_norm_eps": 1e-6,
            "rope_theta": 1e6,
            "eos_token_id": list(range(self.eos_ids)),
        }
        if self.linear_layers:
            config |= {
                "architectures": ["Qwen3_5ForCausalLM"],
                "model_type": "qwen3_5_text",
                "linear_num_key_heads": self.linear_key_heads,
                "linear_num_value_heads": self.linear_value_heads,
            }
        return config


SHAPES = {
    "tiny": Shape(256, 128, 192, layers=2, heads=2, kv_heads=1, head_dim=64, tied_head=True, eos_ids=12),
    "small": Shape(4104, 256, 712, layers=3, heads=8, kv_heads=2, head_dim=128, eos_ids=48),
    "head-256": Shape(4104, 512, 768, layers=2, heads=4, kv_heads=2, head_dim=256, eos_ids=48),
    "0.6b": Shape(
        151936, 1024, 3072, layers=28, heads=16, kv_heads=8, head_dim=128, tied_head=True, trl_micro_batch=32
    ),
    "8b": Shape(151936, 4096, 12288, layers=36, heads=32, kv_heads=8, head_dim=128),
}
SHAPES["qwen3.5-small"] = replace(SHAPES["head-256"], layers=4, linear_key_heads=2, linear_value_heads=4)
SHAPES["qwen3.5-0.8b"] = Shape(
    248320,
    1024,
    3584,
    24,
    heads=8,
    kv_heads=2,
    head_dim=256,
    tied_head=True,
    linear_key_heads=16,
    linear_value_heads=16,
)
SHAPES["qwen3.5-4b"] = replace(
    SHAPES["qwen3.5-0.8b"], hidden=2560, intermediate=9216, layers=32, heads=16, kv_heads=4, linear_value_heads=32
)
SHAPES["8b-2-layers"] = replace(SHAPES["8b"], layers=2)
# The fewest layers that make over 2^32 weights, which no 32-bit index can count.
SHAPES["8b-16-layers"] = replace(SHAPES["8b"], layers=16)
