"""The workloads of `engine bench` that have one turn."""

PROMPT_AND_COMPLETION_TOKENS = {"prompt-heavy": (256, 64), "decode-heavy": (64, 256), "long-prompt": (1536, 64)}
# What is timed beside TRL unless others are named. On a CPU, a step of `long-prompt` takes TRL minutes.
SHORT_WORKLOADS = ["prompt-heavy", "decode-heavy"]
