"""Timed steps of `engine bench`."""

from dataclasses import replace

from gpu import rates
from gpu.models import model_folder
from gpu.report import Failed, Figures, Skipped
from gpu.session import Session, json_lines
from gpu.shapes import SHAPES, WORKLOADS, Work

# In full fine-tuning: the f32 weight and its gradient, the bf16 copy, and two moments.
BYTES_PER_TRAINED_WEIGHT = {"adamw_torch": 18, "adamw_8bit": 12}
# Of the card, so that the KV cache and the passes have room within `gpu_memory_utilization`.
MOST_FOR_TRAINED_WEIGHTS = 0.7


def card_of(session: Session) -> Figures:
    """Measured once for each report. Call it outside any job."""
    if not session.report.has_passed("card"):
        with session.job("card") as figures:
            from gpu.card import measure_card

            figures |= measure_card(session.device)
            bandwidth, matrix_rate = figures["bytes_per_second"] / 1e9, figures["flops_per_second"] / 1e12
            print(f"{figures['name']}: copies at {bandwidth:,.0f} GB/s, multiplies at {matrix_rate:,.2f} TFLOP/s")
    if not session.report.has_passed("card"):
        raise Failed("the device's ceilings could not be measured")
    return session.report.jobs["card"]


def bench(session: Session, shape: str, work: Work, steps: int = 1, **settings: object) -> Figures:
    command = session.bench_command(model_folder(session, shape), work, steps, **settings)
    step = json_lines(session.run(command))[-1]
    # The lengths are ours, whatever workload they were set on.
    del step["workload"]
    print(rates.describe_step("engine", step))
    return step | {"work": vars(work), "settings": settings}


def time_step(session: Session, name: str, shape: str, work: Work, steps: int = 1, **settings: object) -> None:
    card = card_of(session)
    with session.job(name) as figures:
        figures |= bench(session, shape, work, steps, **settings)
        figures |= rates.engine_rates(SHAPES[shape], work, session.settings | settings, figures, card)
        print(rates.describe_rates(figures))


def time_workload(session: Session, shape: str, workload: str) -> Figures | None:
    """Once for each report. Gives nothing if it failed."""
    name = f"speed/{shape}/{workload}"
    if name not in session.report.jobs:
        time_step(session, name, shape, WORKLOADS[workload], session.options.steps)
    return session.report.jobs[name] if session.report.has_passed(name) else None


def short_workloads(session: Session) -> None:
    for shape in session.options.shapes:
        for workload in session.options.workloads:
            time_workload(session, shape, workload)


def lora(session: Session) -> None:
    for shape in session.options.shapes:
        time_step(session, f"lora/{shape}", shape, session.work)


def four_bit(session: Session) -> None:
    for shape in session.options.shapes:
        time_step(session, f"4bit/{shape}", shape, session.work, load_in_4bit="true")


def qwen3_5(session: Session) -> None:
    shape = "qwen3.5-4b" if session.on_gpu else "qwen3.5-small"
    time_step(session, f"lora/{shape}", shape, session.work)


def full(session: Session) -> None:
    """Where a model does not fit, the 8B's first 16 layers may."""
    for shape in session.options.shapes:
        if not time_full(session, shape) and shape == "8b":
            time_full(session, "8b-16-layers")


def time_full(session: Session, shape: str) -> bool:
    """With the largest optimiser that fits. Tells whether one did."""
    name, weights = f"full/{shape}", SHAPES[shape].weights
    total = card_of(session)["total_mib"] << 20
    for optimiser, size in BYTES_PER_TRAINED_WEIGHT.items():
        if weights * size <= MOST_FOR_TRAINED_WEIGHTS * total:
            time_step(session, name, shape, session.work, use_peft="false", optim=optimiser)
            return True
    with session.job(name):
        least = weights * min(BYTES_PER_TRAINED_WEIGHT.values())
        raise Skipped(f"its weights and optimiser alone take {least / 2**30:.0f} of the device's {total >> 30} GiB")
    return False


def many_sequences(session: Session) -> None:
    """With the default `max_concurrent_sequences`. If that makes them take turns, the share of the bandwidth falls."""
    shape = max(session.options.shapes, key=lambda name: SHAPES[name].weights)
    time_step(session, f"batch/{shape}", shape, replace(session.work, prompts=256 // session.work.group))
