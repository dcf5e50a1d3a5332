"""What a plugin is given, and what it answers."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar, cast

from ._failure import Failure

T = TypeVar("T")

Split: TypeAlias = Literal["train", "eval"]


@dataclass(slots=True)
class Message:
    """One message of a chat. `extra` may hold `tool_calls`, `tool_call_id` and `name`."""

    role: str
    content: str
    _: KW_ONLY
    extra: Mapping[str, Any] = field(default_factory=dict)


Prompt: TypeAlias = str | Sequence[Message]
"""Text goes to the model as it is. A chat goes through the model's template."""


@dataclass(slots=True)
class Task:
    """One row of a dataset. The model sees the prompt, and never the columns."""

    id: str
    prompt: Prompt
    _: KW_ONLY
    columns: Mapping[str, Any] = field(default_factory=dict)
    level: str | None = None

    def column(self, name: str, kind: type[T]) -> T | None:
        """Reads a column. One that is missing or null is `None`, and one of another type is the task's failure."""
        value = self.columns.get(name)
        if kind is float and type(value) is int:
            return cast(T, float(value))
        if value is None or (isinstance(value, kind) and not (kind is int and type(value) is bool)):
            return value
        raise Failure.task(f"column `{name}`: expected {kind.__name__}, found {reprlib.repr(value)}")


@dataclass(slots=True, init=False)
class Rollout:
    """What the model did with a task. In a test, `Rollout("text")` is one finished reply."""

    messages: list[Message]
    """All that followed the prompt."""
    prefill: str
    """What the chat template had already written of the last reply, such as an opened think tag."""
    stop_reason: str
    """It is "stop" when the model ended its reply, and "length" or "turns" when a budget did."""
    tokens: int
    seed: int
    state: Mapping[str, Any]
    """What the environment said at `finish`."""

    def __init__(
        self,
        messages: str | Sequence[Message],
        *,
        prefill: str = "",
        stop_reason: str = "stop",
        tokens: int = 0,
        seed: int = 0,
        state: Mapping[str, Any] | None = None,
    ) -> None:
        self.messages = [Message("assistant", messages)] if isinstance(messages, str) else list(messages)
        self.prefill = prefill
        self.stop_reason = stop_reason
        self.tokens = tokens
        self.seed = seed
        self.state = state or {}

    @property
    def reply(self) -> str:
        """The model's last reply, without the prefill. It is empty if there was none."""
        for message in reversed(self.messages):
            if message.role == "assistant":
                return message.content
        return ""


@dataclass(slots=True)
class Score:
    """What a plugin thinks of one rollout. No `value` means "does not apply": neither a zero nor a failure."""

    value: float | None
    _: KW_ONLY
    metrics: Mapping[str, float] = field(default_factory=dict)
    note: str | None = None


@dataclass(slots=True)
class Opening:
    """How an episode starts. The prompt replaces the task's; each tool is a JSON schema for the chat template."""

    prompt: Prompt
    _: KW_ONLY
    tools: Sequence[Mapping[str, Any]] = ()


@dataclass(slots=True)
class Turn:
    """The answer to a reply. `messages` are appended, or with `fresh_context` replace all that the model has seen."""

    messages: Sequence[Message] = ()
    _: KW_ONLY
    reward: float = 0.0
    done: bool = False
    fresh_context: bool = False
    metrics: Mapping[str, float] = field(default_factory=dict)


@dataclass(slots=True)
class Outcome:
    """How an episode ended. Rewards read `state` as `Rollout.state`."""

    reward: float = 0.0
    _: KW_ONLY
    metrics: Mapping[str, float] = field(default_factory=dict)
    state: Mapping[str, Any] = field(default_factory=dict)
