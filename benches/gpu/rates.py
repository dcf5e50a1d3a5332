"""From the seconds of a step to rates, shares of the device's ceilings, and targets."""

from gpu.report import Failed, Figures
from gpu.shapes import GROUP, PROMPTS, Shape
from workloads import PROMPT_AND_COMPLETION_TOKENS

# For an H100.
TARGET_RATIO, TARGET_BANDWIDTH_SHARE, TARGET_TRAINING_RATE = 5, 0.5, 10_000


def engine_rates(shape: Shape, workload: str, bench: Figures, card: Figures, bytes_per_weight: int) -> Figures:
    prompt, completion = PROMPT_AND_COMPLETION_TOKENS[workload]
    expected = PROMPTS * GROUP * (prompt + completion)
    if bench["step_tokens"] != expected:
        raise Failed(f"a step had {bench['step_tokens']} tokens and not {expected}, so the timing is void")
    phases = bench["phase_seconds"]

    # Each token step reads every matrix once. The prompts' pass is in the time too, so the share is a lower bound.
    token_step = phases["generate"] / completion
    weight_bytes = bytes_per_weight * (shape.body_weights + shape.head_weights)

    # A frozen weight costs two operations forward and two backward. Attention, the adapter and anything that is
    # computed twice are not counted as work. Only completions' tokens pass the head.
    training = phases["forward"] + phases["backward"] + phases["update"]
    sampled = PROMPTS * GROUP * completion
    trained = PROMPTS * prompt + sampled
    flops = 4 * (shape.body_weights * trained + shape.head_weights * sampled)
    return {
        "token_step_seconds": token_step,
        "bandwidth_share": weight_bytes / token_step / card["bytes_per_second"],
        "training_tokens_per_second": trained / training,
        "matrix_rate_share": flops / training / card["flops_per_second"],
    }


def against(value: float, target: float, style: str, *, applies: bool) -> str:
    verdict = "met" if value >= target else "MISSED"
    return f"  [target {target:{style}}: {verdict}]" if applies else ""


def describe_step(side: str, step: Figures) -> str:
    phases = ", ".join(f"{name} {seconds:.3f}" for name, seconds in step["phase_seconds"].items())
    memory = f"; {step['peak_gpu_mib']:,.0f} MiB of the GPU at peak" if step.get("peak_gpu_mib") else ""
    return f"{side}: {step['step_seconds']:.3f} s a step ({phases}){memory}"


def describe_rates(shape: str, workload: str, rates: Figures) -> str:
    share, rate = rates["bandwidth_share"], rates["training_tokens_per_second"]
    return (
        f"decoding: {rates['token_step_seconds'] * 1e3:.2f} ms a token step, {share:.1%} of the bandwidth"
        + against(share, TARGET_BANDWIDTH_SHARE, ".0%", applies=(shape, workload) == ("8b", "decode-heavy"))
        + f"\ntraining: {rate:,.0f} tokens a second, {rates['matrix_rate_share']:.1%} of the matrix rate"
        + against(rate, TARGET_TRAINING_RATE, ",", applies=shape == "8b")
    )


def describe_ratio(ratio: float, *, on_gpu: bool) -> str:
    return f"the engine is {ratio:.2f} times as fast" + against(ratio, TARGET_RATIO, "d", applies=on_gpu)
