"""What a function in TRL's style is given, and may return."""

import pytest
from support import define

from rollout_plugin import Failure, Message, Rollout, Score, Task

TEXT = Task("1", "Q", columns={"answer": "4", "blank": None})
CHAT = Task("1", [Message("user", "Q")])
GROUP = [Rollout("4", tokens=1), Rollout("five", tokens=3)]
ECHO = "def echo(prompts, completions, log_extra): log_extra('got', list(zip(prompts, completions))); return [0, 0]"


def score(source, task=TEXT, **config):
    definition = define(source)
    definition.settings.check(config)
    return definition.plugin(**config).score_group(task, GROUP)


def values(source, task=TEXT, **config):
    return [each.value for each in score(source, task, **config)]


def test_the_prompt_decides_between_text_and_chat_unless_a_setting_does():
    text = "got: ('Q', '4')"
    chat = "got: ([{'role': 'user', 'content': 'Q'}], [{'role': 'assistant', 'content': '4'}])"
    assert [score(ECHO, task)[0].note for task in (TEXT, CHAT)] == [text, chat]
    assert score(ECHO, TEXT, conversational=True)[0].note == chat
    assert score(ECHO, CHAT, conversational=False)[0].note == text


def test_without_a_prompt_the_function_decides():
    chat = "def text(c): return c[0]['content']\ndef f(completions): return [len(text(c)) for c in completions]"
    assert values(chat, Task("1", "")) == [1, 4]
    assert values("def f(completions): return [len(c) for c in completions]", Task("1", "")) == [1, 4]
    with pytest.raises(TypeError) as caught:
        score(chat)
    assert "`conversational = true`" in caught.value.__notes__[0]


def test_columns_are_lists_by_name_or_in_the_keywords():
    named = (
        "def f(completions, answer, blank): return [c == a and not b for c, a, b in zip(completions, answer, blank)]"
    )
    assert values(named) == [1, 0]
    assert define(named).plugin.columns == ("answer", "blank")
    assert values("def reward(completions, **columns): return [int(a) for a in columns['answer']]") == [4, 4]


def test_a_missing_column_or_none_means_that_it_does_not_apply():
    assert values("def f(completions, solution, **kwargs): return [1, 1]") == [None, None]
    assert values("def f(completions): return (None, 2)") == [None, 2]


def test_a_parameter_with_a_default_is_a_setting():
    source = "def f(completions, scale: float = 1.0, **kwargs): return [scale, scale]"
    assert (values(source), values(source, scale=3)) == ([1, 1], [3, 3])


def test_token_ids_have_only_a_length():
    assert values("def f(completion_ids, **kwargs): return [len(ids) for ids in completion_ids]") == [1, 3]
    with pytest.raises(TypeError, match="does not get token ids"):
        score("def f(completion_ids): return [len(set(ids)) for ids in completion_ids]")


def test_the_trainers_state_is_refused_unless_the_function_can_do_without():
    with pytest.raises(AttributeError, match="does not get `trainer_state.global_step`"):
        score("def f(completions, **kwargs): return [kwargs['trainer_state'].global_step] * 2")
    assert values("def f(completions, trainer_state=None): return [trainer_state is None] * 2") == [1, 1]


def test_logged_metrics_are_averaged():
    source = "def f(completions, log_metric): log_metric('m', 1); log_metric('m', 2); return [0, 0]"
    assert score(source)[1] == Score(0, metrics={"m": 1.5})


def test_several_functions_are_weighted_and_added():
    source = """
def make(values): return lambda completions: values
reward_funcs = [make([1, None]), make([2, 3])]
reward_weights = [0.5, 2]
"""
    first, second = score(source)
    assert (first.value, list(first.metrics.values()), second.value) == (4.5, [1, 2], 6)


@pytest.mark.parametrize(
    "source",
    [
        "def n(completions): return map(len, completions)\ndef f(completions, **k): return n(completions)",
        "import functools\ndef _f(completions, n): return [1, n]\nf = functools.partial(_f, n=4)",
        "class F:\n    def __call__(self, completions, **k): return [1, 4]\nf = F()",
        "def a(completions): ...\ndef b(completions): return [1, 4]\nreward = b",
        "from asyncio import *\nasync def f(completions): return await gather(sleep(999, 1), sleep(0, 4))",
    ],
)
def test_the_usual_forms_of_a_function_are_found(source):
    assert values(source) == [1, 4]


@pytest.mark.parametrize(
    "result, message", [("1.0", "must return a list"), ("[1]", "1 results for 2"), ("['1', '2']", "must be a number")]
)
def test_a_wrong_result_is_a_failure(result, message):
    with pytest.raises(Failure, match=message):
        score(f"def f(completions): return {result}")
