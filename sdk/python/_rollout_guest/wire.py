"""Converts between the SDK's records and the generated bindings' records."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from wit_world.imports import types as wit

from rollout_plugin import Failure, Message, Opening, Outcome, Prompt, Rollout, Score, Task, Turn

from . import tracebacks
from .results import PARTIAL, as_number, as_text, expect

EMPTY = "{}"


def read_json(text: str) -> dict[str, Any]:
    return {} if text == EMPTY else json.loads(text)


def write_json(value: object, what: str) -> str:
    if not isinstance(value, Mapping):
        raise Failure.plugin(f"{what} must be a dict, not {type(value).__name__}")
    try:
        return as_text(json.dumps(dict(value), allow_nan=False, ensure_ascii=False), what)
    except (TypeError, ValueError) as error:
        raise Failure.plugin(f"{what} cannot be written as JSON: {error}") from None


def read_message(message: wit.Message) -> Message:
    return Message(message.role, message.content, extra=read_json(message.extra))


def read_task(task: wit.Task) -> Task:
    value = task.prompt.value
    prompt = value if isinstance(value, str) else [read_message(message) for message in value]
    return Task(task.id, prompt, columns=read_json(task.data), level=task.level)


def read_rollout(rollout: wit.Rollout) -> Rollout:
    return Rollout(
        [read_message(message) for message in rollout.messages],
        prefill=rollout.prefill,
        stop_reason=rollout.stop_reason,
        tokens=rollout.tokens,
        seed=rollout.seed,
        state=read_json(rollout.state),
    )


def write_failure(error: BaseException) -> wit.Failure:
    extra = json.dumps({"partial": getattr(error, PARTIAL)}) if hasattr(error, PARTIAL) else EMPTY
    if isinstance(error, Failure):
        return wit.Failure(as_text(str(error.kind), "a kind"), as_text(str(error), "a message"), extra)
    kind = "unavailable" if _is_outage(error) else "plugin"
    return wit.Failure(kind, as_text(tracebacks.describe(error), "a traceback"), extra)


def _is_outage(error: BaseException) -> bool:
    """Whether it is how urllib, requests or httpx says that a server is down or busy, which is no reply's fault."""
    kinds = {kind.__name__ for kind in type(error).__mro__}
    status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "code", None)
    if kinds & {"HTTPError", "HTTPStatusError", "APIStatusError"} and isinstance(status, int):
        return status in (408, 429) or status >= 500
    return bool(kinds & {"ConnectionError", "ConnectError", "APIConnectionError", "URLError"}) and not (
        isinstance(error, BrokenPipeError)
    )


def write_messages(messages: Sequence[Message]) -> list[wit.Message]:
    if isinstance(messages, str | Message):
        raise Failure.plugin('messages must be a list, such as `[Message("user", text)]`')
    checked = [expect(message, Message, "a message") for message in messages]
    return [
        wit.Message(
            as_text(message.role, "a message's role"),
            as_text(message.content, "a message's content"),
            write_json(message.extra, "a message's `extra`"),
        )
        for message in checked
    ]


def _write_prompt(prompt: Prompt) -> wit.Prompt:
    if isinstance(prompt, str):
        return wit.Prompt_Text(as_text(prompt, "a prompt"))
    return wit.Prompt_Chat(write_messages(prompt))


def _write_metrics(metrics: Mapping[str, float]) -> list[wit.Metric]:
    return [
        wit.Metric(as_text(name, "a metric's name"), as_number(value, f"the metric `{name}`"))
        for name, value in metrics.items()
    ]


def write_score(score: object) -> wit.Score:
    if isinstance(score, Failure):
        raise score
    if not isinstance(score, Score):
        return wit.Score(None if score is None else as_number(score, "a score"), [], None, EMPTY)
    value = None if score.value is None else as_number(score.value, "a score")
    note = None if score.note is None else as_text(score.note, "a note")
    return wit.Score(value, _write_metrics(score.metrics), note, EMPTY)


def write_task(result: object) -> wit.Task:
    task = expect(result, Task, "the result of `task`")
    level = None if task.level is None else as_text(task.level, "a task's level")
    columns = write_json(task.columns, "a task's columns")
    return wit.Task(as_text(task.id, "a task's id"), _write_prompt(task.prompt), level, columns, EMPTY)


def write_opening(result: object) -> wit.Opening:
    opening = expect(result, Opening, "the result of `reset`")
    return wit.Opening(_write_prompt(opening.prompt), [write_json(tool, "a tool") for tool in opening.tools], EMPTY)


def write_turn(result: object) -> wit.Turn:
    turn = expect(result, Turn, "the result of `step`")
    return wit.Turn(
        messages=write_messages(turn.messages),
        fresh_context=bool(turn.fresh_context),
        reward=as_number(turn.reward, "a turn's reward"),
        done=bool(turn.done),
        metrics=_write_metrics(turn.metrics),
        extra=EMPTY,
    )


def write_outcome(result: object) -> wit.Outcome:
    outcome = expect(result, Outcome, "the result of `finish`")
    reward = as_number(outcome.reward, "an outcome's reward")
    return wit.Outcome(reward, _write_metrics(outcome.metrics), write_json(outcome.state, "an outcome's state"), EMPTY)
