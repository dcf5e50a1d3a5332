"""The classes that authors derive from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from ._failure import Failure
from ._records import Message, Opening, Outcome, Rollout, Score, Split, Task, Turn

Function = TypeVar("Function", bound=Callable[..., object])


class Plugin:
    """What rewards and environments share. The constructor's parameters are the plugin's settings."""

    columns: ClassVar[Sequence[str]] = ()
    """The dataset's columns that the plugin reads, for the engine's messages."""
    needs: ClassVar[Sequence[str]] = ()
    """The grants that it needs, of "files", "models" and "http"."""

    @classmethod
    def needs_for(cls, config: Mapping[str, Any]) -> Sequence[str]:
        """Override this where the grants depend on the settings. `config` holds those that the user gave."""
        return cls.needs

    def task_count(self, split: Split) -> int:
        """Override this and `task` to bring tasks."""
        return 0

    def task(self, split: Split, index: int) -> Task:
        """The task at an index below `task_count`. The same index must give the same task."""
        raise Failure.plugin("this plugin counts tasks, but does not define `task`")

    def demonstrate(self, task: Task, transcript: Sequence[Message], seed: int) -> Message | str | None:
        """Override this to give an expert's next reply, or `None` if it has none for this task.

        `transcript` is all that followed the task's prompt, which for an environment is its opening. Each call gets a
        fresh instance, on which `reset` has not run.
        """
        return None


class Reward(Plugin):
    """A reward with settings or tasks of its own. Each call gets a fresh instance, so keep `__init__` cheap."""

    groupwise: ClassVar[bool] = False
    """`score_group` gets all the rollouts of a group in one call."""
    reusable: ClassVar[bool] = False
    """The engine may keep an instance for many calls. No score may then depend on an earlier call."""

    def score(self, task: Task, rollout: Rollout) -> Score | float | None:
        """Scores one rollout. `None` means that the plugin does not apply to the task."""
        raise Failure.plugin("this reward defines neither `score` nor `score_group`")

    def score_group(self, task: Task, rollouts: Sequence[Rollout]) -> Sequence[Score | float | Failure | None]:
        """Scores rollouts of one task, with a result for each, in order. Without `groupwise` there is one."""
        return [self.score(task, rollout) for rollout in rollouts]


class Environment(Plugin, ABC):
    """A game of several turns. One instance lives for one episode."""

    @abstractmethod
    def reset(self, task: Task, seed: int) -> Opening:
        """Starts the episode. All episodes of a group get the same seed."""

    @abstractmethod
    def step(self, reply: Message, stop_reason: str) -> Turn:
        """Answers one reply of the model."""

    def finish(self, stop_reason: str) -> Outcome:
        """Called once at the end, also when the engine's budget cut the episode short."""
        return Outcome()


def options(
    *, columns: Sequence[str] = (), needs: Sequence[str] = (), groupwise: bool = False, reusable: bool = False
) -> Callable[[Function], Function]:
    """Gives a reward function the attributes of `Reward`. A groupwise one takes and returns a list."""

    def decorate(function: Function) -> Function:
        chosen = {"columns": columns, "needs": needs, "groupwise": groupwise, "reusable": reusable}
        vars(function)["_rollout_options"] = chosen
        return function

    return decorate
