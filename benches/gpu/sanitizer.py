"""NVIDIA's compute-sanitizer, over `engine doctor` and short steps."""

import re
from dataclasses import replace

from gpu.models import model_folder
from gpu.processes import Finished
from gpu.report import Failed, Figures, Skipped
from gpu.session import Session
from gpu.shapes import Work

TOOLS = ["memcheck", "racecheck", "synccheck", "initcheck"]
# So that one slow program leaves time for the others.
SECONDS_EACH = 75
PREFIX = "========= "
REFUSAL = "Device not supported"
# In the names of cuBLAS's kernels. Their barriers are not ours to mend, and are slow to check. The other tools must
# see them, because they read and write our buffers.
LIBRARY_KERNELS = ["nvjet", "cutlass", "xmma", "cublas"]

# Ragged against the tiles and the cache's blocks, and longer than a burst of decoding.
SHORT = Work(77, 10, prompts=2, group=3)
STEPS: dict[str, tuple[str, Work, Figures]] = {
    "lora": ("small", SHORT, {"lora_dropout": 0.1, "top_p": 0.9}),
    "4bit": ("head-256", SHORT, {"load_in_4bit": "true"}),
    # Enough keys for decoding to split them, and to read the group's prompt once.
    "long-prompt": ("small", replace(SHORT, prompt=1100, prompts=1), {"load_in_4bit": "true"}),
    "full": ("small", SHORT, {"use_peft": "false", "optim": "adamw_8bit"}),
    "episodes": ("tiny", replace(SHORT, turns=2), {"max_episode_tokens": 256, "gradient_checkpointing": "true"}),
    "qwen3.5": ("qwen3.5-small", replace(SHORT, turns=2), {"max_episode_tokens": 256}),
    "qwen3.5-full": ("qwen3.5-small", SHORT, {"use_peft": "false", "micro_batch_tokens": 64}),
}


def run(session: Session, tool: str) -> None:
    command = [session.cuda_tool("compute-sanitizer"), f"--tool={tool}", "--error-exitcode=1", "--print-limit=20"]
    if tool in ("racecheck", "synccheck"):
        command += [f"--kernel-name-exclude=kernel_substring={name}" for name in LIBRARY_KERNELS]
    with session.job(f"{tool}/doctor") as figures:
        judge(session.attempt(command + session.engine("doctor"), at_most=SECONDS_EACH), figures)
    if figures["status"] == "skipped":
        return
    for name, (shape, work, settings) in STEPS.items():
        with session.job(f"{tool}/{name}") as figures:
            bench = session.bench_command(model_folder(session, shape), work, **settings)
            judge(session.attempt(command + bench, at_most=SECONDS_EACH), figures)


def judge(finished: Finished, figures: Figures) -> None:
    lines = [line.removeprefix(PREFIX) for line in finished.output.splitlines() if line.startswith(PREFIX)]
    if refusal := next((line for line in lines if REFUSAL in line), None):
        raise Skipped(f"compute-sanitizer refuses this device: {refusal}")
    figures["output"] = [line for line in lines if line.strip() and "Host Frame" not in line]
    summary = re.search(r"(?:ERROR|RACECHECK) SUMMARY: (\d+).*", "\n".join(lines))
    if summary:
        figures["findings"] = int(summary[1])
    print(*figures["output"][:40], sep="\n")
    if summary and figures["findings"]:
        raise Failed(summary[0])
    finished.check()
    if not summary:
        raise Failed("compute-sanitizer printed no summary, so it may have checked nothing")
