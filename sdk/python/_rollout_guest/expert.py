"""Finds a plugin's expert: its method `demonstrate`, or else the module's function of that name."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from rollout_plugin import Message, Task
from rollout_plugin._plugin import Plugin

from . import BuildError
from .settings import Settings, parameters_of

_ARGUMENTS = ("task", "transcript", "seed")


def attach(plugin: type[Plugin], function: Any, settings: Settings) -> type[Plugin]:
    """The plugin, with the function as its expert if it has none of its own. `settings` gains the function's."""
    if plugin.demonstrate is not Plugin.demonstrate:
        is_bound = not inspect.isfunction(inspect.getattr_static(plugin, "demonstrate"))
        _further_parameters(plugin.demonstrate, _ARGUMENTS if is_bound else ("self", *_ARGUMENTS))
        return plugin
    if not callable(function):
        return plugin
    wanted = _further_parameters(function, _ARGUMENTS)
    for parameter in wanted:
        if parameter.default is parameter.empty and parameter.name not in settings.required:
            raise BuildError(f"`demonstrate` needs a default for `{parameter.name}`, which is no required setting")
    names = {parameter.name for parameter in wanted}
    own = {each.name: each.annotation for each in wanted if each.name not in settings.types and not settings.takes_any}
    settings.types |= own

    class Demonstrating(plugin):  # type: ignore[valid-type, misc]
        def __init__(self, **given: object) -> None:
            super().__init__(**{name: value for name, value in given.items() if name not in own})
            self._expert_settings = {name: given[name] for name in names & given.keys()}

        def demonstrate(self, task: Task, transcript: Sequence[Message], seed: int) -> Any:
            return function(task, transcript, seed, **self._expert_settings)

    return Demonstrating


def _further_parameters(function: Callable[..., object], arguments: Sequence[str]) -> list[inspect.Parameter]:
    """The named parameters after those that take the arguments."""
    try:
        taken = inspect.Signature(parameters_of(function)).bind_partial(*arguments)
    except TypeError:
        raise BuildError(f"`demonstrate` must take `({', '.join(arguments)})`") from None
    further = [each for each in taken.signature.parameters.values() if each.name not in taken.arguments]
    return [each for each in further if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
