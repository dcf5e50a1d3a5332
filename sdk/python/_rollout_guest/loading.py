"""Imports the author's module at build time."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from . import BuildError, native, randomness, tracebacks
from .discovery import Definition, discover
from .preload import preload


def load(manifest: dict[str, Any]) -> Definition:
    """Raises `BuildError` for whatever the author's code does wrong."""
    sys.meta_path.insert(0, native.KnownNative(manifest["own_folders"]))
    try:
        with randomness.tracking_generators():
            module = _import(manifest["module"], manifest["file"])
            preload(manifest["own_folders"])
        return discover(module)
    except BuildError:
        raise
    except BaseException as error:
        report = tracebacks.describe(error)
        if explanation := native.explain(error, manifest["install"]):
            report = explanation + "\n" + report.partition("\n")[2]
        raise BuildError(report) from None


def _import(name: str, file: str) -> ModuleType:
    if "." in name:
        return importlib.import_module(name)
    # By its path, so that a file may be called `statistics.py` or `my-reward.py`.
    if name in sys.modules or name in sys.stdlib_module_names:
        name = f"plugin_{name}"
    spec = importlib.util.spec_from_file_location(name, Path(file))
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
