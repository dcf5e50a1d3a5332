"""The rollout engine's rewards for other trainers, with its sandbox, its limits and hot swap.

`reward` gives a function for TRL's `reward_funcs`, and `compute_score` is one for verl. What the engine has to say,
such as that a plugin failed or was swapped, goes to the logger `rollout_engine`.
"""

from ._binary import find_engine
from ._errors import EngineError
from ._trl import RewardFunction, reward
from ._verl import compute_score, compute_score_batch

__all__ = ["EngineError", "RewardFunction", "compute_score", "compute_score_batch", "find_engine", "reward"]
