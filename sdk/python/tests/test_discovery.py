"""Finding the plugin in a module, and checking its settings."""

import pytest
from support import define

from _rollout_guest import BuildError
from rollout_plugin import Failure, Rollout, Task

SCORES = "    def score(self, task, rollout): return 1\n"
PLAYS = "    def reset(self, task, seed): ...\n    def step(self, reply, stop_reason): ...\n"
BRINGS = "    def task_count(self, split): ...\n    def task(self, split, index): ...\n"
SHOWS = "def demonstrate(task, transcript, seed): ...\n"


@pytest.mark.parametrize(
    "source, provides",
    [
        ("def reward(task, rollout): ...", ["reward"]),
        ("@options(groupwise=True, reusable=True)\ndef reward(t, r): ...", ["reward", "groupwise", "reusable"]),
        ("@options(groupwise=True)\ndef mine(completions): ...", ["reward", "groupwise"]),
        (f"class A(Environment):\n{PLAYS}{BRINGS}", ["environment", "tasks"]),
        (f"class A(Reward):\n{SCORES}class B(A, Environment):\n{PLAYS}", ["reward", "environment"]),
        (f"class A(Reward):\n{SCORES}class B(Environment):\n{PLAYS}plugin = B", ["environment"]),
        (f"{SHOWS}def reward(task, rollout): ...", ["reward", "demonstrations"]),
        (f"{SHOWS}def mine(completions, **columns): ...", ["reward", "groupwise", "demonstrations"]),
        (f"{SHOWS}class A(Environment):\n{PLAYS}", ["environment", "demonstrations"]),
        (f"class A(Reward):\n{SCORES}    def demonstrate(self, *given): ...", ["reward", "demonstrations"]),
        (f"class A(Reward):\n{SCORES}    @staticmethod\n    {SHOWS}", ["reward", "demonstrations"]),
    ],
)
def test_a_plugin_provides_what_it_defines(source, provides):
    assert define(source).provides({}) == provides


@pytest.mark.parametrize(
    "source, message",
    [
        ("def score(task, rollout): ...", "there is no plugin"),
        ("def reward(text): ...", r"must take `\(task, rollout\)`"),
        ("def a(completions): ...\ndef b(completions): ...", r"`reward = a` .* `reward_funcs = \[a, b\]`"),
        (f"class A(Reward):\n{SCORES}class B(Reward):\n{SCORES}", "`plugin = A`"),
        ("class A(Environment): ...", "must define `reset` and `step`"),
        ("class A(Reward): ...", "must define `score` or `score_group`"),
        (f"class A(Reward):\n{SCORES}    def task(self, split, index): ...", "both `task` and `task_count`"),
        (f"class A(Reward):\n{SCORES}    needs = 'files'", "must be a list"),
        ("@options(needs=['network'])\ndef reward(task, rollout): ...", "the grants are"),
        ("def reward(completions, environments): ...", "`rollout_plugin.Environment`"),
        ("reward_funcs = ['org/reward-model']", "`rollout_plugin.models`"),
        ("reward_funcs = [lambda completions: []]\nreward_weights = [1, 2]", "a number for each"),
        (SHOWS, "there is no plugin"),
        ("def reward(t, r): ...\ndef demonstrate(task): ...", r"must take `\(task, transcript, seed\)`"),
        (f"class A(Reward):\n{SCORES}    {SHOWS}", r"must take `\(self, task, transcript, seed\)`"),
        ("def reward(t, r, tone=1): ...\ndef demonstrate(t, m, s, tone): ...", "a default for `tone`"),
    ],
)
def test_a_mistake_comes_with_its_fix(source, message):
    with pytest.raises(BuildError, match=message):
        define(source)


def test_a_groupwise_function_gets_the_list_and_its_settings():
    source = "@options(groupwise=True)\ndef reward(task, rollouts, scale=1): return [scale * len(rollouts)] * 2"
    assert define(source).plugin(scale=3).score_group(Task("1", ""), [Rollout("a"), Rollout("b")]) == [6, 6]


def test_a_function_that_demonstrates_gets_the_settings_that_it_names():
    source = (
        "def reward(task, rollout, word, scale=1): return scale * (rollout.reply == word)\n"
        "def demonstrate(task, transcript, seed, word, end='.'): return f'{task.id} {transcript} {seed} {word}{end}'"
    )
    plugin = define(source).plugin(word="oak", scale=3)
    assert plugin.demonstrate(Task("1", ""), [], 7) == "1 [] 7 oak."
    assert plugin.score(Task("1", ""), Rollout("oak")) == 3

    # Only the expert takes `end`.
    definition = define(source)
    definition.settings.check({"word": "oak", "end": "!"})
    plugin = definition.plugin(word="oak", end="!")
    assert plugin.demonstrate(Task("1", ""), [], 7) == "1 [] 7 oak!"
    assert plugin.score(Task("1", ""), Rollout("oak")) == 1


def test_a_method_that_demonstrates_goes_before_the_modules_function():
    source = f"def demonstrate(): return 'a'\nclass A(Reward):\n{SCORES}    def demonstrate(self, *given): return 'b'"
    assert define(source).plugin().demonstrate(Task("1", ""), [], 0) == "b"


SETTINGS = """
import typing
def reward(task, rollout, *, limit: int, scale: float = 1, tags: list[str] | None = None,
           mode: typing.Literal["a", "b"] = "a", later: "Undefined" = None): ...
"""


def test_settings_that_fit_pass():
    assert define(SETTINGS).settings.check({"limit": 1, "scale": 2, "tags": ["x"], "mode": "b", "later": {}}) is None


@pytest.mark.parametrize(
    "config, message",
    [
        ({}, "`limit` is missing"),
        ({"limit": 1, "limt": 1}, "unknown setting `limt`"),
        ({"limit": True}, "`limit`: expected int, found true"),
        ({"limit": 1, "scale": "2"}, "`scale`: expected float"),
        ({"limit": 1, "tags": [1]}, "`tags`"),
        ({"limit": 1, "mode": "c"}, "`mode`"),
    ],
)
def test_other_settings_are_refused(config, message):
    with pytest.raises(Failure, match=message) as caught:
        define(SETTINGS).settings.check(config)
    assert caught.value.kind == "config"
