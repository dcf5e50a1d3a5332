"""A server built with the `openenv` package. An episode has two turns, and pays for the share of the letter "z"."""

import argparse
import itertools
import os
import socket
import time
from typing import Any

import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app

parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int, default=0)
parser.add_argument("--capacity", type=int)
parser.add_argument("--ping", type=float, default=20, help="seconds between pings, and to answer one")
parser.add_argument("--crash-at", type=int, help="exit in the middle of this step")
options = parser.parse_args()
steps = itertools.count(1)


class Reply(Action):
    message: str


class Shown(Observation):
    prompt: str
    metrics: dict[str, float] = {}


class Letters(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    turns = 0

    def reset(self, seed: int | None = None, episode_id: str | None = None, **kwargs: Any) -> Shown:
        if kwargs.get("word") == "raise":
            raise ValueError("as asked")
        self.turns = 0
        return Shown(prompt=f"Say {kwargs.get('word', 'it')} {(seed or 0) % 10}")

    def step(self, action: Reply, timeout_s: float | None = None, **kwargs: Any) -> Shown:
        if next(steps) == options.crash_at:
            os._exit(1)
        if action.message == "please raise":
            raise ValueError("as asked")
        if action.message == "please hang":
            time.sleep(60)
        self.turns += 1
        share = action.message.count("z") / max(1, len(action.message))
        return Shown(prompt="Again", reward=share / 2, done=self.turns == 2, metrics={"share": share})

    @property
    def state(self) -> State:
        return State(step_count=self.turns)


app = create_fastapi_app(Letters, Reply, Shown, max_concurrent_envs=options.capacity)
listener = socket.create_server(("127.0.0.1", options.port), backlog=256)
print(listener.getsockname()[1], flush=True)
config = uvicorn.Config(app, log_level="critical", ws_ping_interval=options.ping, ws_ping_timeout=options.ping)
uvicorn.Server(config).run([listener])
