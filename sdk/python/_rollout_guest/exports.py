"""The component's exports. componentize-py looks these classes up by name."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from componentize_py_types import Err, Ok
from wit_world.imports import types as wit

import rollout_plugin as sdk
from rollout_plugin._expert import as_reply
from rollout_plugin._plugin import Plugin

from . import lacks, wire
from .coroutines import resolve
from .discovery import Definition
from .randomness import reseed
from .results import as_text, expect, one_each

P = ParamSpec("P")
T = TypeVar("T")


class Loaded:
    name: str
    version: str
    definition: Definition
    instance: Plugin | None = None


def _exported(function: Callable[P, T]) -> Callable[P, T]:
    """Any exception but `Err` would leave the component as a trap with no message."""

    def guarded(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            result = function(*arguments, **keywords)
            if not lacks.reached:
                return result
        except BaseException as error:
            failure = wire.write_failure(error)
        if lacks.reached:
            failure = wire.write_failure(sdk.Failure("denied", f"{lacks.reached[0]}. {lacks.WAY_OUT}"))
            lacks.reached.clear()
        raise Err(failure)

    return guarded


def _instance(kind: type[Any], name: str) -> Any:
    if Loaded.instance is None:
        raise sdk.Failure.plugin("the host did not call `init`")
    if kind not in type(Loaded.instance).__mro__:
        raise sdk.Failure.config(f"this plugin provides no {name}")
    return Loaded.instance


class Lifecycle:
    @_exported
    def describe(self, config: str) -> wit.Info:
        definition, settings = Loaded.definition, wire.read_json(config)
        definition.settings.check(settings)
        needs = [as_text(need, "a need") for need in definition.plugin.needs_for(settings)]
        columns = list(definition.plugin.columns)
        lists = {name: getattr(definition, name) for name in ("required_columns", "lacks", "warnings")}
        extra = wire.write_json(lists, "the description")
        return wit.Info(Loaded.name, Loaded.version, definition.provides(settings), needs, columns, extra)

    @_exported
    def init(self, config: str) -> None:
        # `describe` has checked the settings, once for all instances.
        Loaded.instance = Loaded.definition.plugin(**wire.read_json(config))


class Reward:
    @_exported
    def evaluate(self, task: wit.Task, rollouts: list[wit.Rollout]) -> list[Ok[wit.Score] | Err[wit.Failure]]:
        plugin: sdk.Reward = _instance(sdk.Reward, "reward")
        given, group = wire.read_task(task), [wire.read_rollout(rollout) for rollout in rollouts]
        together = None
        if group and type(plugin).score_group is not sdk.Reward.score_group:
            reseed(group[0].seed)
            together = one_each(resolve(plugin.score_group(given, group)), len(rollouts), "a groupwise reward")
        results: list[Ok[wit.Score] | Err[wit.Failure]] = []
        for index, rollout in enumerate(rollouts):
            try:
                if together is None:
                    reseed(rollout.seed)
                score = resolve(plugin.score(given, group[index])) if together is None else together[index]
                results.append(Ok(wire.write_score(score)))
            except BaseException as error:
                results.append(Err(wire.write_failure(error)))
        return results


class Environment:
    @_exported
    def reset(self, task: wit.Task, seed: int) -> wit.Opening:
        reseed(seed)
        return wire.write_opening(resolve(_instance(sdk.Environment, "environment").reset(wire.read_task(task), seed)))

    @_exported
    def step(self, reply: wit.Message, stop_reason: str) -> wit.Turn:
        turn = _instance(sdk.Environment, "environment").step(wire.read_message(reply), stop_reason)
        return wire.write_turn(resolve(turn))

    @_exported
    def finish(self, stop_reason: str) -> wit.Outcome:
        return wire.write_outcome(resolve(_instance(sdk.Environment, "environment").finish(stop_reason)))


class Tasks:
    @_exported
    def count(self, split: str) -> int:
        count = expect(_with_tasks().task_count(_split(split)), int, "the result of `task_count`")
        if not 0 <= count < 1 << 64:
            raise sdk.Failure.plugin(f"`task_count` returned {count}, which is not a count of 64 bits")
        return int(count)

    @_exported
    def get(self, split: str, index: int) -> wit.Task:
        reseed(index << 1 | (split == "eval"))
        return wire.write_task(_with_tasks().task(_split(split), index))


class Demonstrations:
    @_exported
    def demonstrate(self, task: wit.Task, transcript: list[wit.Message], seed: int) -> wit.Message | None:
        plugin: Plugin = _instance(Plugin, "demonstrations")
        messages = [wire.read_message(message) for message in transcript]
        reseed(seed)
        reply = as_reply(resolve(plugin.demonstrate(wire.read_task(task), messages, seed)))
        return None if reply is None else wire.write_messages([reply])[0]


def _with_tasks() -> Plugin:
    if Loaded.definition.plugin.task_count is Plugin.task_count:
        raise sdk.Failure.config("this plugin provides no tasks")
    return cast(Plugin, _instance(Plugin, "tasks"))


def _split(name: str) -> sdk.Split:
    if name not in ("train", "eval"):
        raise sdk.Failure.config(f"there is no split `{name}`: use `train` or `eval`")
    return cast(sdk.Split, name)
