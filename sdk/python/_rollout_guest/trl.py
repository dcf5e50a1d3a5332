"""Calls reward functions as TRL's `GRPOTrainer` does."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from rollout_plugin import Message, Reward, Rollout, Score, Task

from . import BuildError
from .coroutines import resolve
from .results import as_number, one_each
from .settings import Settings, parameters_of

_SUPPLIED = {"prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric"}
_OWN_SETTINGS = ("conversational", "groupwise")


class _TokenIds:
    """A completion's `completion_ids`, of which a plugin knows only the length."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError("a plugin does not get token ids: use `len()` of them, or the text in `completions`")


class _TrainerState:
    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"a plugin does not get `trainer_state.{name}`, since a rollout must score the same at any step: "
            "change the plugin's `weight` or `config` during the run instead"
        )


class _Function:
    def __init__(self, function: Callable[..., object], weight: float) -> None:
        self.call = function
        self.weight = weight
        self.name: str = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        parameters = parameters_of(function)
        self.takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        named = [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
        self.names = {each.name for each in named}
        self.columns = [each.name for each in named if each.default is each.empty and each.name not in _SUPPLIED]
        self.optional = [each for each in named if each.default is not each.empty and each.name not in _SUPPLIED]
        # With a default, the function has its own way to do without.
        self.skips_state = any(each.name == "trainer_state" and each.default is not each.empty for each in named)
        if "environments" in self.columns:
            raise BuildError(
                f"`{self.name}` takes TRL's `environments`, which a plugin does not get: write the environment as "
                "a `rollout_plugin.Environment`, and read what its `finish` says in `rollout.state`"
            )


def is_trl_style(function: Callable[..., object]) -> bool:
    try:
        return any(each.name in ("completions", "completion_ids", "prompts") for each in parameters_of(function))
    except (TypeError, ValueError):
        return False


def adapt(callables: Sequence[Callable[..., object]], weights: Sequence[float]) -> tuple[type[Reward], Settings]:
    """A reward that is the weighted sum of these functions, and its settings."""
    functions = [_Function(function, weight) for function, weight in zip(callables, weights, strict=True)]

    class Adapted(_TrlReward):
        columns = tuple(dict.fromkeys(name for function in functions for name in function.columns))

    Adapted.functions = functions
    own = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=bool) for name in _OWN_SETTINGS
    ]
    return Adapted, Settings([*(each for function in functions for each in function.optional), *own])


class _TrlReward(Reward):
    functions: list[_Function]

    def __init__(self, conversational: bool | None = None, groupwise: bool = False, **settings: object) -> None:
        self.conversational = conversational
        self.settings = settings

    def score_group(self, task: Task, rollouts: Sequence[Rollout]) -> list[Score]:
        values: list[float | None] = [None] * len(rollouts)
        metrics: list[dict[str, float]] = [{} for _ in rollouts]
        notes: list[list[str]] = [[] for _ in rollouts]
        logged: dict[str, list[float]] = {}

        def log_metric(name: str, value: float) -> None:
            logged.setdefault(name, []).append(as_number(value, f"the metric `{name}`"))
            for each in metrics:
                each[name] = sum(logged[name]) / len(logged[name])

        def log_extra(column: str, values: Sequence[object]) -> None:
            for note, value in zip(notes, values, strict=False):
                note.append(f"{column}: {value}")

        for function in self.functions:
            arguments = self._arguments(function, task, rollouts, log_metric=log_metric, log_extra=log_extra)
            if any(name not in arguments for name in function.columns):
                continue
            results = one_each(resolve(function.call(**arguments)), len(rollouts), f"`{function.name}`")
            for index, result in enumerate(results):
                if result is not None:
                    value = as_number(result, f"a reward of `{function.name}`")
                    values[index] = (values[index] or 0.0) + function.weight * value
                    if len(self.functions) > 1:
                        metrics[index][function.name] = value
        return [
            Score(value, metrics=named, note="\n".join(note) or None)
            for value, named, note in zip(values, metrics, notes, strict=True)
        ]

    def _arguments(
        self, function: _Function, task: Task, rollouts: Sequence[Rollout], **loggers: object
    ) -> dict[str, object]:
        chat = not isinstance(task.prompt, str) if self.conversational is None else self.conversational
        columns = {"id": task.id, **task.columns}
        if task.level is not None:
            columns.setdefault("level", task.level)
        arguments: dict[str, object] = {name: [value] * len(rollouts) for name, value in columns.items()}
        arguments.update(
            loggers,
            prompts=[_prompt(task, chat) for _ in rollouts],
            completions=[_chat(rollout.messages) if chat else rollout.reply for rollout in rollouts],
            completion_ids=[_TokenIds(rollout.tokens) for rollout in rollouts],
        )
        if not function.skips_state:
            arguments["trainer_state"] = _TrainerState()
        for name, value in self.settings.items():
            if name in function.names:
                arguments[name] = value
        if function.takes_any:
            return arguments
        return {name: value for name, value in arguments.items() if name in function.names}


def _prompt(task: Task, chat: bool) -> str | list[dict[str, Any]]:
    if isinstance(task.prompt, str):
        return _chat([Message("user", task.prompt)]) if chat else task.prompt
    if chat:
        return _chat(task.prompt)
    return task.prompt[-1].content if task.prompt else ""


def _chat(messages: Sequence[Message]) -> list[dict[str, Any]]:
    return [{**message.extra, "role": message.role, "content": message.content} for message in messages]
