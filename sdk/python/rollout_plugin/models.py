"""Models that the engine runs for the plugin. A plugin that uses them lists "models" in `needs`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

from . import _host
from ._records import Message, Prompt

__all__ = ["Entailment", "embed", "entail", "judge"]


@dataclass(slots=True)
class Entailment:
    """The probabilities of how a premise bears on a hypothesis."""

    entails: float
    neutral: float
    contradicts: float


def embed(texts: Iterable[str], **options: object) -> list[list[float]]:
    """A vector for each text."""
    if isinstance(texts, str):
        raise TypeError("`embed` takes a list of texts, not one text")
    return cast(list[list[float]], _host.call("models.embed", list(texts), **options))


def entail(claims: Iterable[tuple[str, str]], **options: object) -> list[Entailment]:
    """A verdict for each pair of a premise and a hypothesis."""
    return cast(list[Entailment], _host.call("models.entail", list(claims), **options))


def judge(prompt: Prompt, **options: object) -> Message:
    """The judge model's reply to a chat. A string is one message of the user."""
    messages = [Message("user", prompt)] if isinstance(prompt, str) else list(prompt)
    return cast(Message, _host.call("models.judge", messages, **options))
