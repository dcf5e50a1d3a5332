"""Playing a plugin's expert, as an author's unit tests do."""

from dataclasses import dataclass

import pytest

from rollout_plugin import Environment, Failure, Message, Opening, Outcome, Reward, Score, Task, Turn
from rollout_plugin.testing import Demonstration, play_expert, score_expert


@dataclass
class Echo(Reward, Environment):
    """Pays for the word of its opening, said twice. Its expert says the column `word`, or else the opening."""

    scale: float = 1.0
    said: int = 0

    async def score(self, task, rollout):
        return Failure.task("no word") if not rollout.reply else self.scale * len(rollout.reply) + rollout.seed

    def reset(self, task, seed):
        return Opening("oak")

    async def step(self, reply, stop_reason):
        self.said += reply.content == "oak"
        return Turn(reward=0.25, done=True) if self.said == 2 else Turn([Message("user", "Again.")], reward=0.25)

    def finish(self, stop_reason):
        return Outcome(self.scale)

    def demonstrate(self, task, transcript, seed):
        assert self.said == 0, "the expert sees the episode's state"
        return task.columns.get("word", task.prompt)


def saying(word):
    return Task("1", "", columns={"word": word})


def test_a_reward_scores_its_experts_reply():
    assert score_expert(Echo, saying("elm"), 10, scale=2) == Score(16)
    assert score_expert(Echo, saying(Message("assistant", "elm"))) == Score(3)
    assert score_expert(Echo, saying(None)) is None
    with pytest.raises(Failure, match="no word"):
        score_expert(Echo, saying(""))
    with pytest.raises(Failure, match="a string, a Message or None, not 4"):
        score_expert(Echo, saying(4))


def test_an_episode_is_played_from_its_opening_to_its_end():
    messages = [Message("assistant", "oak"), Message("user", "Again."), Message("assistant", "oak")]
    assert play_expert(Echo, Task("1", "not the opening"), scale=2) == Demonstration(messages, 2.5, Outcome(2))


def test_an_expert_may_give_up_but_not_go_on_for_ever():
    assert play_expert(Echo, saying(None)) is None
    with pytest.raises(Failure, match="1000 turns"):
        play_expert(Echo, saying("elm"))
