"""Checks a plugin's `config` table against the parameters that take it."""

import inspect
import json
import sys
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Union, get_args, get_origin

from rollout_plugin import Failure


def parameters_of(function: Callable[..., object]) -> list[inspect.Parameter]:
    """The parameters, with quoted annotations evaluated where they can be."""
    scope = vars(sys.modules.get(getattr(function, "__module__", ""), sys))
    parameters = []
    for parameter in _signature(function).parameters.values():
        if isinstance(parameter.annotation, str):
            try:
                parameter = parameter.replace(annotation=eval(parameter.annotation, scope))
            except Exception:
                parameter = parameter.replace(annotation=Any)
        parameters.append(parameter)
    return parameters


def _signature(function: Callable[..., object]) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # An annotation may name what only a type checker imports.
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


class Settings:
    def __init__(self, parameters: Iterable[inspect.Parameter]) -> None:
        parameters = list(parameters)
        named = [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
        self.types = {each.name: each.annotation for each in named}
        self.required = [each.name for each in named if each.default is each.empty]
        self.takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)

    def check(self, config: Mapping[str, Any]) -> None:
        for name, value in config.items():
            if name not in self.types and not self.takes_any:
                known = ", ".join(f"`{known}`" for known in self.types) or "none"
                raise Failure.config(f"unknown setting `{name}`: this plugin's settings are {known}")
            if not _fits(value, self.types.get(name, Any)):
                expected = inspect.formatannotation(self.types[name])
                raise Failure.config(f"setting `{name}`: expected {expected}, found {json.dumps(value)}")
        for name in self.required:
            if name not in config:
                raise Failure.config(f"the setting `{name}` is missing from this plugin's `config`")


def _fits(value: object, annotation: Any) -> bool:
    """Whether a JSON value has a type. Types that JSON does not have are left to the plugin."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (Union, types.UnionType):
        return any(_fits(value, option) for option in arguments)
    if origin is Literal:
        return value in arguments
    if origin is float:
        return type(value) in (int, float)
    if origin in (bool, int, str, types.NoneType):
        return type(value) is origin
    if origin in (list, Sequence):
        return isinstance(value, list) and all(_fits(item, kind) for kind in arguments for item in value)
    if origin in (dict, Mapping):
        return isinstance(value, dict) and all(_fits(item, kind) for kind in arguments[1:] for item in value.values())
    return True
