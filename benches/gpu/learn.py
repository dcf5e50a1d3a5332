"""A tiny model learns from a WASM reward."""

from statistics import mean

from gpu import vocabulary
from gpu.models import model_folder
from gpu.report import Failed, Report
from gpu.session import Session

LEAST_RISE = 0.8


def run(session: Session, report: Report) -> None:
    with report.job("learn") as figures:
        steps = session.train(
            model_folder(session, "tiny"),
            vocabulary.prompts(50, 3, 20),
            vocabulary.RARE_LETTER,
            max_steps=60,
            prompts_per_step=4,
            num_generations=16,
            max_completion_length=12,
            learning_rate=0.01,
        )
        rewards = figures["rewards"] = [step["reward"] for step in steps]
        print("the reward at every fifth step:", *(f"{reward:.2f}" for reward in rewards[::5]))
        before, after = mean(rewards[:3]), mean(rewards[-10:])
        shortest, longest = steps[0]["completions/min_length"], steps[0]["completions/max_length"]
        figures |= {"before": before, "after": after, "first_lengths": [shortest, longest]}
        print(f"from {before:.3f} to {after:.3f}; the first completions had {shortest:.0f} to {longest:.0f} tokens")
        if shortest == longest:
            raise Failed("no completion ended before the others")
        if after < before + LEAST_RISE:
            raise Failed(f"the reward rose by less than {LEAST_RISE}")
