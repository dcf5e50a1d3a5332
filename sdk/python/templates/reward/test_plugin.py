from plugin import reward
from rollout_plugin import Rollout, Score, Task

TASK = Task("1", "What is the capital of France?", columns={"answer": "Paris"})


def test_a_short_right_reply_scores_best():
    assert reward(TASK, Rollout("It is Paris.")) == Score(1.0, metrics={"words": 3})


def test_a_long_reply_scores_less():
    assert reward(TASK, Rollout("Paris " * 40)).value == 0.5


def test_a_wrong_or_empty_reply_scores_nothing():
    assert reward(TASK, Rollout("Lyon")).value == 0.0
    assert reward(Task("2", "Say anything."), Rollout(" ")).value == 0.0
