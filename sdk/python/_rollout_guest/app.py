"""The module that componentize-py imports. The state that it leaves is the snapshot."""

import gc
import json
import logging
from pathlib import Path

from wit_world.imports import types as wit

import rollout_plugin as sdk

from . import BuildError, archive, host, native, wire
from .discovery import Definition
from .exports import Demonstrations, Environment, Lifecycle, Loaded, Reward, Tasks
from .loading import load
from .settings import Settings

__all__ = ["Demonstrations", "Environment", "Lifecycle", "Reward", "Tasks"]

# build.py puts the manifest here, and looks here for an error.
_STAGE = Path(__file__).parent.parent


def _warm_up() -> None:
    """The interpreter rewrites bytecode over its first runs. Running ours now spares each instance those writes."""

    class StandIn(sdk.Reward):
        def score(self, task: sdk.Task, rollout: sdk.Rollout) -> sdk.Score:
            return sdk.Score(1.0, metrics={"length": len(task.column("answer", str) or rollout.reply)})

    Loaded.definition = Definition(StandIn, Settings([]))
    message = wit.Message("assistant", "reply", wire.EMPTY)
    task = wit.Task("0", wit.Prompt_Chat([message]), None, '{"answer": "reply"}', wire.EMPTY)
    for seed in range(64):
        Lifecycle().init(wire.EMPTY)
        Reward().evaluate(task, [wit.Rollout([message], "", "stop", 1, seed, wire.EMPTY, wire.EMPTY)])
    Loaded.instance = None


def _prepare() -> None:
    manifest = json.loads((_STAGE / "manifest.json").read_bytes())
    logging.root.setLevel(logging.INFO)
    native.ignore_extensions()
    try:
        definition = load(manifest)
    except BuildError as error:
        (_STAGE / "error.txt").write_text(str(error), encoding="utf-8", errors="replace")
        raise
    archive.install(manifest["requirements"])
    host.connect()
    _warm_up()
    Loaded.name, Loaded.version, Loaded.definition = manifest["name"], manifest["version"], definition


_prepare()
# A collection in an instance would write to every object of the snapshot.
gc.collect()
gc.freeze()
