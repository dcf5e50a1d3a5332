"""Gives prompts and completions the forms that TRL gives them: strings, or lists of messages."""

import inspect
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from rollout_plugin import Message, Rollout, Task

Text = str | list[dict[str, Any]]


def is_chat(task: Task, reads_content: bool) -> bool:
    """TRL goes by the prompt. Where the row has no `prompt` to go by, only the function can tell."""
    if task.prompt == "" or _is_wrapped_text(task):
        return reads_content
    return not isinstance(task.prompt, str)


def _is_wrapped_text(task: Task) -> bool:
    """Whether the prompt is a single message that was made from columns, none of which is a chat."""
    if isinstance(task.prompt, str) or len(task.prompt) != 1 or not task.columns:
        return False
    return not any(map(_holds_messages, task.columns.values()))


def _holds_messages(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(it, dict) and ("role" in it or "from" in it) for it in value)


def prompt(task: Task, rollout: Rollout, chat: bool) -> Text:
    if isinstance(task.prompt, str):
        return _chat([Message("user", task.prompt)]) if chat else task.prompt
    messages = task.prompt[:-1] if _is_continued(task, rollout) else task.prompt
    if chat:
        return _chat(messages)
    return messages[-1].content if messages else ""


def completion(task: Task, rollout: Rollout, chat: bool) -> Text:
    if not _is_continued(task, rollout):
        return _chat(rollout.messages) if chat else rollout.reply
    whole = replace(rollout.messages[0], content=rollout.prefill + rollout.reply)
    return _chat([whole]) if chat else whole.content


def _is_continued(task: Task, rollout: Rollout) -> bool:
    """Whether the prefill is the start of the assistant's message as the row gave it, and not the template's doing."""
    if isinstance(task.prompt, str) or not rollout.prefill or len(rollout.messages) != 1:
        return False
    return bool(task.prompt) and task.prompt[-1].role == "assistant"


def _chat(messages: Sequence[Message]) -> list[dict[str, Any]]:
    return [{**message.extra, "role": message.role, "content": message.content} for message in messages]


def reads_content(function: object) -> bool:
    """Whether the string "content" is in a function, or in a helper from the same project."""
    seen: set[FunctionType] = set()
    pending = list(_functions_of(function))
    while pending:
        if (each := pending.pop()) in seen:
            continue
        seen.add(each)
        codes = list(_codes_in(each.__code__))
        if any("content" in code.co_consts for code in codes):
            return True
        pending += _helpers(each, {name for code in codes for name in code.co_names})
    return False


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def _helpers(function: FunctionType, names: set[str]) -> Iterator[FunctionType]:
    """What it closes over, and what it names in its own folder. A library has its own uses for the word."""
    for cell in function.__closure__ or ():
        # A cell may be empty.
        with suppress(ValueError):
            yield from _functions_of(cell.cell_contents)
    values = [function.__globals__.get(name) for name in names]
    values += [vars(value).get(name) for value in values if isinstance(value, ModuleType) for name in names]
    for value in values:
        yield from (each for each in _functions_of(value) if _folder(each).startswith(_folder(function)))


def _folder(function: FunctionType) -> str:
    return os.path.join(os.path.dirname(os.path.abspath(function.__code__.co_filename)), "")


def _functions_of(value: object) -> Iterator[FunctionType]:
    """A function itself, what a partial or a decorator holds, or the methods of a class or an object."""
    if isinstance(value, partial):
        yield from _functions_of(value.func)
    elif inspect.ismethod(value):
        yield from _functions_of(value.__self__)
    elif inspect.isfunction(value):
        yield value
    else:
        classes = value.__mro__ if isinstance(value, type) else type(value).__mro__
        members = [member for each in classes for member in vars(each).values()]
        members = [each.__func__ if isinstance(each, staticmethod | classmethod) else each for each in members]
        yield from filter(inspect.isfunction, [*members, inspect.getattr_static(value, "__wrapped__", None)])
