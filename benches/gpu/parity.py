"""The engine's log-probs and gradients against PyTorch's in f32, and its sampler against its trainer."""

import gc
import json
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file

from gpu import reference, vocabulary
from gpu.models import model_folder
from gpu.reference import Tensors
from gpu.report import Failed, Figures, Report, check_bounds
from gpu.session import BUNDLE, Session
from gpu.shapes import SHAPES

FLOAT32_BOUND = 1e-3
# Two right ways to compute in bf16 round in different places, so their errors are alike but not equal.
TIMES_PYTORCH_BF16 = 1.5
# The sampler and the trainer each have such an error.
GAP_TIMES_PYTORCH_BF16 = 2 * TIMES_PYTORCH_BF16


def run(session: Session, report: Report) -> None:
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call, unused-ignore]
    name = session.options.parity_shape
    model, adapter, case_file = model_folder(session, name), session.scratch / "adapter", session.scratch / "case.json"
    case = reference.make_case(SHAPES[name].vocab)
    case_file.write_text(json.dumps(case))
    reference.write_adapter(model, adapter)
    exact = reference.compute(model, adapter, case, "float32", session.device)
    pytorch_bf16 = errors(reference.compute(model, adapter, case, "bfloat16", session.device), exact)
    gc.collect()
    torch.cuda.empty_cache()

    def bounds(dtype: str, factor: float) -> dict[str, float]:
        return {key: FLOAT32_BOUND if dtype == "float32" else factor * error for key, error in pytorch_bf16.items()}

    for dtype in ("float32", "bfloat16"):
        with report.job(f"parity/{dtype}") as figures:
            out = session.scratch / f"{dtype}.safetensors"
            arguments = (BUNDLE / "bin/gradients", model, adapter, case_file, dtype, session.device, out)
            session.run([str(argument) for argument in arguments])
            ours = load_file(out)
            figures |= {"errors": errors(ours, exact), "bounds": bounds(dtype, TIMES_PYTORCH_BF16)}
            figures["by_tensor"] = {key: relative_error(ours[key], exact[key]) for key in exact}
            if dtype == "bfloat16":
                figures["pytorch_errors"] = pytorch_bf16
                print(f"the bounds are {TIMES_PYTORCH_BF16} times PyTorch's own errors in bfloat16")
            print("furthest off:", max(figures["by_tensor"], key=figures["by_tensor"].get))
            check_bounds(figures["errors"], figures["bounds"])

        with report.job(f"parity/{dtype}/sampler") as figures:
            figures["errors"] = sampler_gaps(session, model, dtype)
            figures["bounds"] = {key: bounds(dtype, GAP_TIMES_PYTORCH_BF16)[key] for key in figures["errors"]}
            check_bounds(figures["errors"], figures["bounds"])


def relative_error(ours: torch.Tensor, exact: torch.Tensor) -> float:
    return float((ours.double() - exact).norm() / exact.norm())


def errors(ours: Tensors, exact: Tensors) -> dict[str, float]:
    """Log-probs differ by a distance, and a gradient by a share of its norm."""
    if different := [name for name in ours | exact if name not in ours or name not in exact]:
        raise Failed(f"only one side has {different[0]}")
    gaps = (ours["log_probs"] - exact["log_probs"]).abs()
    shares = torch.tensor([relative_error(ours[name], exact[name]) for name in exact if name != "log_probs"])
    return {
        "log_prob_mean": float(gaps.mean()),
        "log_prob_max": float(gaps.max()),
        "gradient_mean": float(shares.mean()),
        "gradient_max": float(shares.max()),
    }


def sampler_gaps(session: Session, model: Path, dtype: str) -> Figures:
    """The worst of three steps. The later ones sample with an adapter that the earlier ones have moved."""
    steps = session.train(
        model,
        vocabulary.prompts(9, 65, 150),
        "a",
        dtype=dtype,
        max_steps=3,
        prompts_per_step=3,
        num_generations=5,
        max_completion_length=80,
        temperature=reference.TEMPERATURE,
        learning_rate=2e-3,
        # Or a CPU would replay the sampler's activations, and there would be nothing to compare.
        gradient_checkpointing="true",
    )
    gaps = {kind: [step.get(f"sampling/sampling_logp_difference/{kind}") for step in steps] for kind in ("mean", "max")}
    if any(None in values for values in gaps.values()) or any(step["update_skipped"] for step in steps):
        raise Failed(f"a step trained on nothing, or had a gradient that is not finite: {steps}")
    return {f"log_prob_{kind}": max(filter(None, values), default=0.0) for kind, values in gaps.items()}
