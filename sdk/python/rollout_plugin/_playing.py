"""Plays a plugin's expert through the plugin itself, as the engine does before it trains on a demonstration."""

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ._expert import as_reply
from ._failure import Failure
from ._plugin import Environment, Reward
from ._records import Message, Outcome, Rollout, Score, Task

# An expert that needs more turns than this is taken to be stuck.
_MAX_TURNS = 1000


@dataclass(slots=True)
class Demonstration:
    """An episode that the expert played to its end."""

    messages: list[Message]
    """All that followed the opening."""
    reward: float
    """The return: the turns' rewards and the outcome's."""
    outcome: Outcome


def score_expert(plugin: Callable[..., Reward], task: Task, seed: int = 0, **settings: object) -> Score | None:
    """What a reward's class gives its own expert's reply. `None` if the expert has none for this task."""
    reply = as_reply(_awaited(plugin(**settings).demonstrate(task, [], seed)))
    if reply is None:
        return None
    [result] = _awaited(plugin(**settings).score_group(task, [Rollout([reply], seed=seed)]))
    score = _awaited(result)
    if isinstance(score, Failure):
        raise score
    return score if isinstance(score, Score) else Score(score)


def play_expert(
    plugin: Callable[..., Environment], task: Task, seed: int = 0, **settings: object
) -> Demonstration | None:
    """Plays an episode of an environment's class with its own expert. `None` if at some turn it has no reply."""
    episode = plugin(**settings)
    shown = replace(task, prompt=_awaited(episode.reset(task, seed)).prompt)
    messages: list[Message] = []
    reward = 0.0
    for _ in range(_MAX_TURNS):
        reply = as_reply(_awaited(plugin(**settings).demonstrate(shown, list(messages), seed)))
        if reply is None:
            return None
        turn = _awaited(episode.step(reply, "stop"))
        messages += [reply, *turn.messages]
        reward += turn.reward
        if turn.done:
            outcome = _awaited(episode.finish("stop"))
            return Demonstration(messages, reward + outcome.reward, outcome)
    raise Failure.plugin(f"the expert has not ended the episode after {_MAX_TURNS} turns")


def _awaited(result: Any) -> Any:
    return asyncio.run(result) if inspect.iscoroutine(result) else result
