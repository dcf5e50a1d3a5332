"""Brings the interpreter to the state that every instance starts from."""

import gc
import logging

from wit_world.imports import types as wit

import rollout_plugin as sdk

from . import failed_imports, host, lacks, log_files, native, timeouts, wire
from .discovery import Definition
from .exports import Lifecycle, Loaded, Reward
from .settings import Settings


def prepare() -> None:
    """Before the author's code, which may keep references to what this replaces."""
    logging.root.setLevel(logging.INFO)
    native.ignore_extensions()
    timeouts.install()
    lacks.install()
    failed_imports.install()
    log_files.install()


def connect() -> None:
    host.connect()
    _warm_up()


def freeze() -> None:
    """A collection in an instance would write to every object of the snapshot."""
    lacks.reached.clear()
    gc.collect()
    gc.freeze()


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
