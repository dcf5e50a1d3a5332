"""Calls reward functions as TRL's `GRPOTrainer` does."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import NoReturn

from rollout_plugin import Failure, Reward, Rollout, Score, Task

from . import BuildError, trl_text
from .coroutines import resolve
from .results import PARTIAL, as_number, one_each
from .settings import Settings, parameters_of

TRL_PARAMETERS = ("completions", "completion_ids", "prompts")
_SUPPLIED = {"prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric"}
# TRL keeps these columns out of the keywords.
_WITHHELD = {"prompt", "completion"}
_OWN_SETTINGS = ("conversational", "groupwise")


class _TokenIds:
    """A completion's `completion_ids`, of which a plugin knows only the length."""

    def __init__(self, rollout: Rollout) -> None:
        self.rollout = rollout

    def __len__(self) -> int:
        if self.rollout.tokens == 0 and self.rollout.reply:
            raise Failure.task("the tokens of this completion were not counted: score a run's samples.jsonl instead")
        return self.rollout.tokens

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
        self.reads_content = trl_text.reads_content(function)
        if "environments" in self.columns:
            raise BuildError(
                f"`{self.name}` takes TRL's `environments`, which a plugin does not get: write the environment as "
                "a `rollout_plugin.Environment`, and read what its `finish` says in `rollout.state`"
            )

    def applies_to(self, columns: Mapping[str, object]) -> bool:
        """A table has nulls where a row lacks a column, so a row with nothing else is not one for this function."""
        if any(name not in columns for name in self.columns):
            return False
        return not self.columns or any(columns[name] is not None for name in self.columns)

    def takes(self, name: str) -> bool:
        return name in self.names or (self.takes_any and name not in _WITHHELD)

    def run(self, arguments: dict[str, object], chat: bool) -> object:
        try:
            return resolve(self.call(**arguments))
        except (TypeError, AttributeError) as error:
            if chat != self.reads_content:
                given, other = ("lists of messages", "strings") if chat else ("strings", "lists of messages")
                setting = f"conversational = {str(not chat).lower()}"
                error.add_note(f"The completions were {given}. For {other}, set `{setting}` in the plugin's `config`.")
            raise


def is_trl_style(function: Callable[..., object]) -> bool:
    try:
        return any(each.name in TRL_PARAMETERS for each in parameters_of(function))
    except (TypeError, ValueError):
        return False


def adapt(callables: Sequence[Callable[..., object]], weights: Sequence[float]) -> tuple[type[Reward], Settings]:
    """A reward that is the weighted sum of these functions, and its settings."""
    functions = [_Function(function, weight) for function, weight in zip(callables, weights, strict=True)]
    names = [function.name for function in functions]
    for position, function in enumerate(functions, 1):
        if names.count(function.name) > 1:
            function.name += f"_{position}"

    class Adapted(_TrlReward):
        columns = tuple(dict.fromkeys(name for function in functions for name in function.columns))

    Adapted.functions = functions
    own = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=bool) for name in _OWN_SETTINGS
    ]
    return Adapted, Settings([*(each for function in functions for each in function.optional), *own])


class _TrlReward(Reward):
    functions: list[_Function]

    def __init__(self, conversational: bool | None = None, groupwise: bool = True, **settings: object) -> None:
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

        columns = dict(task.columns) if task.level is None else {"level": task.level, **task.columns}
        errors: dict[str, Exception] = {}
        for function in self.functions:
            if not function.applies_to(columns):
                continue
            chat = self.conversational
            if chat is None:
                chat = trl_text.is_chat(task, function.reads_content)
            given = {name: value for name, value in columns.items() if function.takes(name)}
            # A function may change a completion's value, as when it crosses off the numbers that the reply used.
            arguments: dict[str, object] = {name: [deepcopy(value) for _ in rollouts] for name, value in given.items()}
            arguments |= self._supplied(function, task, rollouts, chat, log_metric=log_metric, log_extra=log_extra)
            try:
                results = one_each(function.run(arguments, chat), len(rollouts), f"`{function.name}`")
                rewards = [it if it is None else as_number(it, f"a reward of `{function.name}`") for it in results]
            except Exception as error:
                errors[function.name] = error
                continue
            for index, value in enumerate(rewards):
                if value is not None:
                    values[index] = (values[index] or 0.0) + function.weight * value
                    if len(self.functions) > 1:
                        metrics[index][function.name] = value
        if errors:
            first = next(iter(errors.values()))
            # The engine tries each completion of a failed group in a group of copies, whose scores are all its own.
            if len(self.functions) > 1 and all(each == rollouts[0] for each in rollouts):
                setattr(first, PARTIAL, {"value": values[0], "metrics": metrics[0] | dict.fromkeys(errors)})
            raise first
        return [
            Score(value, metrics=named, note="\n".join(note) or None)
            for value, named, note in zip(values, metrics, notes, strict=True)
        ]

    def _supplied(
        self, function: _Function, task: Task, rollouts: Sequence[Rollout], chat: bool, **loggers: object
    ) -> dict[str, object]:
        arguments: dict[str, object] = dict(
            loggers,
            prompts=[trl_text.prompt(task, rollout, chat) for rollout in rollouts],
            completions=[trl_text.completion(task, rollout, chat) for rollout in rollouts],
            completion_ids=[_TokenIds(rollout) for rollout in rollouts],
        )
        if not function.skips_state:
            arguments["trainer_state"] = _TrainerState()
        for name, value in self.settings.items():
            if name in function.names:
                arguments[name] = value
        return {name: value for name, value in arguments.items() if function.takes(name)}
