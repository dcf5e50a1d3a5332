"""A reward in TRL's style, with a dependency from PyPI. `GRPOTrainer` takes this file as it is."""

from typing import Any

from dateutil import parser


def date_reward(completions: list[Any], date: list[str], **kwargs: Any) -> list[float]:
    """1 for a completion that names the day in the `date` column, however it writes it."""
    texts = [each if isinstance(each, str) else each[-1]["content"] for each in completions]
    return [float(read_date(text) == expected) for text, expected in zip(texts, date, strict=True)]


def read_date(text: str) -> str | None:
    try:
        return str(parser.parse(text, fuzzy=True).date())
    except (ValueError, OverflowError):
        return None
