"""Write a reward or an environment for rollout-engine in Python.

The smallest plugin is one function named `reward`:

    def reward(task: Task, rollout: Rollout) -> float:
        return float(rollout.reply.strip() == task.column("answer", str))

Derive from `Reward` or `Environment` for more. `rollout_plugin.testing` fakes the host in unit tests, and plays
a plugin's expert.
"""

from . import files, http, models, python
from ._failure import Failure, FailureKind
from ._plugin import Environment, Reward, options
from ._records import Message, Opening, Outcome, Prompt, Rollout, Score, Split, Task, Turn

__all__ = [
    "Environment",
    "Failure",
    "FailureKind",
    "Message",
    "Opening",
    "Outcome",
    "Prompt",
    "Reward",
    "Rollout",
    "Score",
    "Split",
    "Task",
    "Turn",
    "files",
    "http",
    "models",
    "options",
    "python",
]
