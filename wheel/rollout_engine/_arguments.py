"""From keyword arguments to the engine's flags. The engine knows the settings, and checks them."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import PurePath

StrPath = str | os.PathLike[str]


def plugin_name(plugin: StrPath) -> str:
    text = os.fspath(plugin)
    return text.removeprefix("builtin:") if text.startswith("builtin:") else PurePath(text).stem


def arguments(
    plugin: StrPath,
    settings_file: StrPath | None,
    engine_settings: Mapping[str, object] | None,
    settings: Mapping[str, object],
) -> list[str]:
    path = os.fspath(plugin)
    settings = {key: value for key, value in settings.items() if value is not None}
    if settings and os.path.isdir(path):
        raise TypeError(f"{path} is a folder of plugins, each with its own settings. Give those in `settings_file`")
    if path.endswith(".py") and settings_file is None and sys.executable:
        # The trainer's packages, also where its environment was never activated.
        settings.setdefault("python", sys.executable)
    # An engine.toml that happens to be in the working folder is another run's.
    flags = [f"--plugins={path}", f"--config={os.fspath(settings_file or os.devnull)}"]
    flags += [f"--set={key}={_toml(value, key)}" for key, value in (engine_settings or {}).items() if value is not None]
    return flags + [f"--set-plugin={plugin_name(plugin)}.{key}={_toml(value, key)}" for key, value in settings.items()]


def _toml(value: object, key: str) -> str:
    match value:
        case bool():
            return str(value).lower()
        case int():
            return str(int(value))
        case float():
            return str(float(value))
        case str():
            return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
        case os.PathLike():
            return _toml(os.fspath(value), key)
        case timedelta():
            return f'"{value // timedelta(microseconds=1)}us"'
        case Mapping():
            pairs = (f"{_toml(str(name), key)} = {_toml(it, key)}" for name, it in value.items() if it is not None)
            return "{" + ", ".join(pairs) + "}"
        case Sequence() if not isinstance(value, bytes):
            return "[" + ", ".join(_toml(item, key) for item in value) + "]"
    raise TypeError(f"the setting `{key}` holds a {type(value).__name__}, which a settings file could not")
