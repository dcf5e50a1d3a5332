from plugin import GuessMyNumber
from rollout_plugin import Message, Task, Turn
from rollout_plugin.testing import play_expert


def start(secret):
    game = GuessMyNumber()
    game.reset(Task("1", ""), seed=secret - 1)
    return game


def say(game, text):
    return game.step(Message("assistant", text), "stop")


def test_wrong_guesses_get_hints():
    game = start(42)
    hints = [say(game, text).messages[0].content for text in ["10", "Is it 50?", "No idea", "9" * 5000]]
    assert hints == ["Higher.", "Lower.", "Reply with a number.", "Lower."]


def test_the_right_guess_ends_the_episode():
    game = start(42)
    assert not say(game, "41").done
    assert say(game, "42") == Turn(reward=1.0, done=True)
    assert game.finish("stop").metrics == {"guesses": 2}


def test_the_expert_finds_every_secret_in_seven_guesses():
    for seed in range(100):
        played = play_expert(GuessMyNumber, Task("1", ""), seed)
        assert played.reward == 1 and played.outcome.metrics["guesses"] <= 7
