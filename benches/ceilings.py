"""The machine's arithmetic and memory rates, as PyTorch reaches them, and the least time that they allow a step."""

import json
import time
from collections.abc import Callable
from typing import Any


def best_rate(amount: float, work: Callable[[], object]) -> float:
    """The best of many short turns, which other programs disturb least."""
    seconds = []
    for _ in range(20):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return amount / min(seconds)


def measure_rates() -> dict[str, float]:
    import torch

    def arithmetic(dtype: Any) -> float:
        square = torch.randn(1536, 1536).to(dtype)
        return best_rate(2 * len(square) ** 3, lambda: square @ square)

    large = torch.ones(1 << 27)
    return {
        "flops": max(arithmetic(torch.bfloat16), arithmetic(torch.float32)),
        "bytes_per_second": best_rate(large.nbytes, large.sum),
    }


def head_dim(config: Any) -> int:
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)


def weights(config: Any) -> tuple[int, int]:
    """Of the layers' projections, and of the head."""
    attention = 2 * (config.num_attention_heads + config.num_key_value_heads) * head_dim(config)
    linear_layers = (getattr(config, "layer_types", None) or []).count("linear_attention")
    widths = config.num_hidden_layers * 3 * config.intermediate_size
    if linear_layers:
        # Qwen3.5, whose attention also has gates.
        attention += config.num_attention_heads * head_dim(config)
        keys = 2 * config.linear_num_key_heads * config.linear_key_head_dim
        widths += linear_layers * (keys + config.linear_num_value_heads * (3 * config.linear_value_head_dim + 2))
    widths += (config.num_hidden_layers - linear_layers) * attention
    return config.hidden_size * widths, config.vocab_size * config.hidden_size


def group_flops(config: Any, group: int, prompt_tokens: int, completion_tokens: int) -> int:
    """One forward and one backward pass over a group's distinct tokens, with frozen weights and without the adapter."""
    layers, head = weights(config)
    # A completion's last token is sampled, but nothing reads it.
    read = completion_tokens - 1
    rows = prompt_tokens + group * read
    logit_rows = 1 + group * read
    pairs = prompt_tokens * (prompt_tokens + 1) // 2 + group * (read * prompt_tokens + read * (read + 1) // 2)
    attention = pairs * config.num_hidden_layers * config.num_attention_heads * head_dim(config)
    # A projection is one product each way. Attention is two forwards and four backwards.
    return int(2 * (2 * (rows * layers + logit_rows * head) + 6 * attention))


def floors(config: Any, rates: dict[str, float], prompts: int, group: int, tokens: tuple[int, int]) -> dict[str, float]:
    """Seconds for generation, one forward and one backward pass over the distinct tokens; and to read the weights
    once for each decoding step. Attention and the adapter are left out."""
    prompt_tokens, completion_tokens = tokens
    layers, head = weights(config)
    sampled = prompts * group * completion_tokens
    one_pass = 2 * ((prompts * prompt_tokens + sampled) * layers + sampled * head)
    return {
        "arithmetic": 3 * one_pass / rates["flops"],
        "memory": completion_tokens * 2 * (layers + head) / rates["bytes_per_second"],
    }


if __name__ == "__main__":
    print(json.dumps(measure_rates()))
