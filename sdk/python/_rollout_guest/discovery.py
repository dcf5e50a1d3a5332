"""Finds the plugin in the author's module, and makes a class of it if it is a function."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, cast

from rollout_plugin import Environment, Reward, Rollout, Task
from rollout_plugin._plugin import Plugin

from . import BuildError, expert, trl
from .coroutines import resolve
from .settings import Settings, parameters_of

_GRANTS = ("files", "models", "http")


@dataclass
class Definition:
    plugin: type[Plugin]
    settings: Settings
    trl_style: bool = False
    required_columns: Sequence[str] = ()
    """Those without which a function is not called. The engine refuses data in which no row has one."""
    lacks: Sequence[str] = ()
    """The optional imports inside its functions that cannot work. A call that comes to one fails."""
    warnings: Sequence[str] = ()

    def provides(self, config: dict[str, Any]) -> list[str]:
        provides = []
        if issubclass(self.plugin, Reward):
            provides.append("reward")
            if config.get("groupwise", True) if self.trl_style else self.plugin.groupwise:
                provides.append("groupwise")
            if self.plugin.reusable:
                provides.append("reusable")
        if issubclass(self.plugin, Environment):
            provides.append("environment")
        if self.plugin.task_count is not Plugin.task_count:
            provides.append("tasks")
        if self.plugin.demonstrate is not Plugin.demonstrate:
            provides.append("demonstrations")
        return provides


def discover(module: ModuleType) -> Definition:
    definition = _find(module)
    definition.plugin = expert.attach(definition.plugin, vars(module).get("demonstrate"), definition.settings)
    for attribute in ("columns", "needs"):
        names = getattr(definition.plugin, attribute)
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
            raise BuildError(f"`{attribute}` must be a list of names, not {names!r}")
    for grant in definition.plugin.needs:
        if grant not in _GRANTS:
            raise BuildError(f'`needs` holds {grant!r}, but the grants are "files", "models" and "http"')
    return definition


def _find(module: ModuleType) -> Definition:
    names = vars(module)
    if is_plugin_class(names.get("plugin")):
        return _from_class(names["plugin"])
    classes = list(dict.fromkeys(value for value in names.values() if is_plugin_class(value)))
    classes = [each for each in classes if not any(other is not each and issubclass(other, each) for other in classes)]
    has_function = callable(names.get("reward")) and not is_plugin_class(names["reward"])
    if len(classes) + has_function > 1:
        found = [each.__name__ for each in classes] + ["reward"] * has_function
        raise BuildError(
            f"there are several plugins ({', '.join(found)}), and a component holds one: add `plugin = {found[0]}` "
            "to choose a class. One class may derive from both `Reward` and `Environment`"
        )
    if classes:
        return _from_class(classes[0])
    if has_function:
        return _from_function(names["reward"])
    if "reward_funcs" in names:
        return _from_list(names["reward_funcs"], names.get("reward_weights"))
    return _from_function(_only_trl_function(module))


def is_plugin_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Plugin) and value not in (Plugin, Reward, Environment)


def _only_trl_function(module: ModuleType) -> Callable[..., object]:
    found: dict[str, Callable[..., object]] = {
        name: value
        for name, value in vars(module).items()
        if callable(value) and not isinstance(value, type) and not name.startswith("_") and trl.is_trl_style(value)
    }
    # What the file defines goes before what it imports, and a function that takes TRL's keywords before a helper.
    found = {name: each for name, each in found.items() if not _is_imported(each, module)} or found
    if len(found) > 1 and len(complete := [name for name, each in found.items() if _takes_keywords(each)]) == 1:
        others = found.keys() - complete
        if others <= set(getattr(getattr(found[complete[0]], "__code__", None), "co_names", ())):
            return found[complete[0]]
    if len(found) > 1:
        raise BuildError(
            f"there are several reward functions. Add `reward = {next(iter(found))}` to choose one, "
            f"or `reward_funcs = [{', '.join(found)}]` to add them up"
        )
    if not found:
        raise BuildError(
            "there is no plugin in this file. Define `def reward(task, rollout)`, a function in TRL's style such as "
            "`def reward(completions, **columns)`, or a class that derives from `Reward` or `Environment`"
        )
    return next(iter(found.values()))


def _is_imported(function: object, module: ModuleType) -> bool:
    return (
        inspect.isfunction(function)
        and function.__module__ != module.__name__
        and "<locals>" not in function.__qualname__
    )


def _takes_keywords(function: Callable[..., object]) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in parameters_of(function))


def _from_class(plugin: type[Plugin]) -> Definition:
    if missing := sorted(getattr(plugin, "__abstractmethods__", ())):
        raise BuildError(f"`{plugin.__name__}` must define `{'` and `'.join(missing)}`")
    if issubclass(plugin, Reward) and plugin.score is Reward.score and plugin.score_group is Reward.score_group:
        raise BuildError(f"`{plugin.__name__}` must define `score` or `score_group`")
    if (plugin.task is Plugin.task) != (plugin.task_count is Plugin.task_count):
        raise BuildError(f"`{plugin.__name__}` must define both `task` and `task_count` to bring tasks")
    return Definition(plugin, Settings(parameters_of(plugin)))


def _from_list(functions: object, weights: object) -> Definition:
    # TRL takes one function for a list of it.
    functions = [functions] if callable(functions) else functions
    if not isinstance(functions, list | tuple) or not functions or not all(map(callable, functions)):
        raise BuildError("`reward_funcs` must be a list of functions. For a reward model, use `rollout_plugin.models`")
    weights = [1.0] * len(functions) if weights is None else weights
    if not isinstance(weights, list | tuple) or len(weights) != len(functions):
        raise BuildError("`reward_weights` must be a list with a number for each of `reward_funcs`")
    plugin, settings = trl.adapt(functions, [float(weight) for weight in weights])
    parameters = plugin.columns
    _apply_options(plugin, functions)
    return Definition(plugin, settings, trl_style=True, required_columns=parameters)


def _from_function(function: Callable[..., object]) -> Definition:
    parameters = parameters_of(function)
    if trl.is_trl_style(function) or [each.kind for each in parameters] == [inspect.Parameter.VAR_KEYWORD]:
        return _from_list([function], None)
    if len(parameters) < 2 or any(each.kind > each.POSITIONAL_OR_KEYWORD for each in parameters[:2]):
        raise BuildError("`reward` must take `(task, rollout)`, or in TRL's style `(completions, **columns)`")

    class Adapted(Reward):
        def __init__(self, **settings: object) -> None:
            self.settings = settings

        def score(self, task: Task, rollout: Rollout) -> Any:
            return function(task, rollout, **self.settings)

    class Groupwise(Adapted):
        def score_group(self, task: Task, rollouts: Sequence[Rollout]) -> Any:
            return resolve(function(task, rollouts, **self.settings))

    _apply_options(Adapted, [function])
    return Definition(Groupwise if Adapted.groupwise else Adapted, Settings(parameters[2:]))


def _apply_options(plugin: type[Reward], functions: Sequence[object]) -> None:
    chosen = [cast(dict[str, Any], each) for f in functions if (each := getattr(f, "_rollout_options", None))]
    for options in chosen:
        for name in ("columns", "needs"):
            if isinstance(options[name], str):
                raise BuildError(f"`{name}` must be a list of names, not {options[name]!r}")
            setattr(plugin, name, tuple(dict.fromkeys([*getattr(plugin, name), *options[name]])))
    plugin.groupwise = any(options["groupwise"] for options in chosen)
    plugin.reusable = sum(options["reusable"] for options in chosen) == len(functions)
