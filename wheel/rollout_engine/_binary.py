"""Finds the `engine` command."""

import os
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from ._errors import EngineError


def find_engine() -> str:
    """The path of the binary: the one that `ROLLOUT_ENGINE` names, or else the one that came with this module."""
    if chosen := os.environ.get("ROLLOUT_ENGINE"):
        if not os.path.isfile(chosen):
            raise EngineError(f"ROLLOUT_ENGINE names {chosen}, which is not a file")
        return os.path.abspath(chosen)
    # `pip install --target` puts it here, and records another place. PATH may have an unrelated `engine`.
    places = [str(Path(__file__).parent.parent / "bin" / "engine")]
    with suppress(metadata.PackageNotFoundError):
        places += [str(file.locate()) for file in metadata.files("rollout-engine") or () if file.name == "engine"]
    for place in places:
        if os.path.isfile(place):
            return os.path.abspath(place)
    raise EngineError(
        "the `engine` command is not installed with this module. Install the wheel, or set ROLLOUT_ENGINE"
    )
