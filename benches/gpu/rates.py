"""From the seconds of a step to rates, and to shares of the device's ceilings."""

from collections.abc import Mapping

from gpu.report import Failed, Figures
from gpu.shapes import LORA_RANK, Shape, Work

# Four bits, and an f32 scale for each block of 64.
NF4_BYTES = 0.5 + 4 / 64


def decoding_bytes(shape: Shape, work: Work, settings: Mapping[str, object]) -> float:
    """What the mean token step must read: the weights, the adapter, the distinct tokens' KV, and the states."""
    dense = 4 if "float32" in str(settings.get("dtype")) else 2
    body = shape.body_weights * (NF4_BYTES if settings.get("load_in_4bit") == "true" else dense)
    rank = 0 if settings.get("use_peft") == "false" else int(str(settings.get("lora_r", LORA_RANK)))
    cached = work.prompts * work.prompt + work.sequences * (work.completion - 1) / 2
    states = 4 * work.sequences * shape.state_values
    return body + states + dense * (shape.head_weights + shape.adapter_weights(rank) + cached * shape.kv_values)


def engine_rates(shape: Shape, work: Work, settings: Mapping[str, object], step: Figures, card: Figures) -> Figures:
    expected = work.sequences * (work.prompt + work.completion)
    if step["step_tokens"] != expected:
        raise Failed(f"a step had {step['step_tokens']} tokens and not {expected}, so the timing is void")
    phases = step["phase_seconds"]

    # The prompts' pass is in the time too, so the share is a lower bound.
    token_step = phases["generate"] / work.completion
    read = decoding_bytes(shape, work, settings)

    # A weight costs two operations forward and two backward, and two more if it is trained. Attention, the adapter and
    # anything that is computed twice are not counted as work. Only completions' tokens pass the head.
    training = phases["forward"] + phases["backward"] + phases["update"]
    sampled = work.sequences * work.completion
    trained = work.prompts * work.prompt + sampled
    operations = 6 if settings.get("use_peft") == "false" else 4
    flops = operations * (shape.body_weights * trained + shape.head_weights * sampled)
    return {
        "token_step_seconds": token_step,
        "token_step_bytes": read,
        "bandwidth_share": read / token_step / card["bytes_per_second"],
        "sampled_tokens_per_second": sampled / phases["generate"],
        "training_tokens_per_second": trained / training,
        "matrix_rate_share": flops / training / card["flops_per_second"],
    }


def step_of(metrics: Figures) -> Figures:
    """A line of metrics.jsonl, with the keys of `engine bench`."""
    phases = {key.removeprefix("time/"): value for key, value in metrics.items() if key.startswith("time/")}
    return {"step_tokens": metrics["step_tokens"], "step_seconds": metrics["step_time"], "phase_seconds": phases}


def describe_step(side: str, step: Figures) -> str:
    phases = ", ".join(f"{name} {seconds:.3f}" for name, seconds in step["phase_seconds"].items())
    memory = f"; {step['peak_gpu_mib']:,.0f} MiB of the GPU at peak" if step.get("peak_gpu_mib") else ""
    return f"{side}: {step['step_seconds']:.3f} s a step ({phases}){memory}"


def describe_rates(rates: Figures) -> str:
    return (
        f"decoding: {rates['sampled_tokens_per_second']:,.0f} tokens a second; {rates['token_step_seconds'] * 1e3:.2f} "
        f"ms a token step for {rates['token_step_bytes'] / 1e6:,.1f} MB, {rates['bandwidth_share']:.1%} of the "
        f"bandwidth\ntraining: {rates['training_tokens_per_second']:,.0f} tokens a second, "
        f"{rates['matrix_rate_share']:.1%} of the matrix rate"
    )
