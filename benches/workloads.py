"""The workloads of `engine bench`."""

PROMPT_AND_COMPLETION_TOKENS = {"prompt-heavy": (256, 64), "decode-heavy": (64, 256)}
