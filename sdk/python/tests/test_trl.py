"""What a function in TRL's style is given, and may return."""

import sys
from types import ModuleType

import pytest
from support import define

from _rollout_guest.results import PARTIAL
from rollout_plugin import Failure, Message, Rollout, Score, Task

TEXT = Task("1", "Q", columns={"answer": "4", "blank": None})
CHAT = Task("1", [Message("user", "Q")])
GROUP = [Rollout("4", tokens=1), Rollout("five", tokens=3)]
ECHO = "def echo(prompts, completions, log_extra): log_extra('got', list(zip(prompts, completions))); return [0, 0]"


def score(source, task=TEXT, group=GROUP, **config):
    definition = define(source)
    definition.settings.check(config)
    return definition.plugin(**config).score_group(task, group)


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


def test_a_function_gets_its_group_unless_a_setting_says_otherwise():
    for decorator in ("", "@options(reusable=True)\n"):
        definition = define(decorator + "def f(completions): ...")
        assert "groupwise" in definition.provides({})
        assert "groupwise" not in definition.provides({"groupwise": False})


def test_where_the_engine_made_the_chat_from_a_column_the_function_decides():
    wrapped = Task("1", [Message("user", "Solve: 2 + 2")], columns={"question": "2 + 2"})
    text = "def f(completions): return ['4' in c for c in completions]"
    assert values(text, wrapped) == [1, 0]
    assert values("def f(completions): return ['4' in c[0]['content'] for c in completions]", wrapped) == [1, 0]
    given = Task("1", wrapped.prompt, columns={**wrapped.columns, "prompt": [{"role": "user", "content": "2 + 2"}]})
    assert values("def f(completions): return [isinstance(c, list) for c in completions]", given) == [1, 1]


@pytest.mark.parametrize(
    "source",
    [
        "import helpers\ndef f(completions): return [len(helpers.text(c)) for c in completions]",
        "from helpers import text\ndef f(completions): return [len(text(c)) for c in completions]",
        "def make(text): return lambda completions: [len(text(c)) for c in completions]\n"
        "reward = make(lambda c: c[0]['content'])",
        "class F:\n    def text(self, c): return c[0]['content']\n"
        "    def __call__(self, completions): return [len(self.text(c)) for c in completions]\nf = F()",
    ],
)
def test_a_function_may_read_the_content_through_a_helper(source, monkeypatch):
    helpers = ModuleType("helpers")
    exec("def text(completion): return completion[0]['content']", vars(helpers))
    monkeypatch.setitem(sys.modules, "helpers", helpers)
    assert values(source, Task("1", "")) == [1, 4]


def test_a_librarys_use_of_the_word_content_does_not_count(monkeypatch):
    library = ModuleType("library")
    exec(compile("def size(x): return getattr(x, 'content', len(x))", "/packages/library.py", "exec"), vars(library))
    monkeypatch.setitem(sys.modules, "library", library)
    assert values("from library import size\ndef f(completions): return map(size, completions)", Task("1", "")) == [
        1,
        4,
    ]


def test_a_continued_message_is_part_of_the_completion_and_a_templates_opening_is_not():
    group = [Rollout("4", prefill="It is ")] * 2
    begun = Task("1", [*CHAT.prompt, Message("assistant", "It is ")])
    whole = "got: ([{'role': 'user', 'content': 'Q'}], [{'role': 'assistant', 'content': 'It is 4'}])"
    assert score(ECHO, begun, group)[0].note == whole
    assert score(ECHO, begun, group, conversational=False)[0].note == "got: ('Q', 'It is 4')"
    for task in (TEXT, CHAT):
        assert score(ECHO, task, [Rollout("4", prefill="<think>")] * 2) == score(ECHO, task, [Rollout("4")] * 2)


def test_the_prompt_column_is_no_keyword_unless_it_is_named():
    task = Task("1", "Q", columns={"prompt": "Q", "question": "Q"})
    assert values("def f(completions, **k): return ['prompt' in k, 'question' in k]", task) == [0, 1]
    assert values("def f(completions, prompt): return [len(each) for each in prompt]", task) == [1, 1]


def test_each_completion_has_its_own_copy_of_a_column():
    source = "def f(completions, numbers): return [each.pop() for each in numbers]"
    assert values(source, Task("1", "Q", columns={"numbers": [1, 2]})) == [2, 2]


def test_the_columns_that_a_function_cannot_do_without_are_required():
    source = """
def a(completions, answer, hint=None, **kwargs): ...
@options(columns=["note"])
def b(prompts, completions, tests): ...
reward_funcs = [a, b]
"""
    assert define(source).required_columns == ("answer", "tests")


def test_columns_are_lists_by_name_or_in_the_keywords():
    named = (
        "def f(completions, answer, blank): return [c == a and not b for c, a, b in zip(completions, answer, blank)]"
    )
    assert values(named) == [1, 0]
    assert define(named).plugin.columns == ("answer", "blank")
    assert values("def reward(completions, **columns): return [int(a) for a in columns['answer']]") == [4, 4]


def test_a_missing_column_or_none_means_that_it_does_not_apply():
    assert values("def f(completions, solution, **kwargs): return [1, 1]") == [None, None]
    assert values("def f(completions, blank): return [1, 1]") == [None, None]
    assert values("def f(completions, blank=()): return [each is None for each in blank]") == [1, 1]
    assert values("def f(completions): return (None, 2)") == [None, 2]


def test_a_parameter_with_a_default_is_a_setting():
    source = "def f(completions, scale: float = 1.0, **kwargs): return [scale, scale]"
    assert (values(source), values(source, scale=3)) == ([1, 1], [3, 3])


def test_token_ids_have_only_a_length():
    assert values("def f(completion_ids, **kwargs): return [len(ids) for ids in completion_ids]") == [1, 3]
    with pytest.raises(Failure, match="were not counted"):
        score("def f(completion_ids): return map(len, completion_ids)", group=[Rollout("uncounted")])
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


@pytest.mark.parametrize("columns", [{"problem": "2 + 2\n"}, {"a": 7, "b": 9}, {"task": {"text": "2 + 2"}}])
def test_a_templated_prompt_gives_strings_whatever_the_cells_hold(columns):
    task = Task("1", [Message("user", "Solve: 2 + 2")], columns=columns)
    assert values("def f(completions): return ['4' in c for c in completions]", task) == [1, 0]


def test_a_function_that_raises_leaves_the_others_scores_with_the_failure():
    source = """
def number(completions): return [int(c) for c in completions]
def length(completions): return [len(c) for c in completions]
def other(completions): return [None for c in completions]
reward_funcs = [number, length, other]
reward_weights = [1, 0.5, 1]
"""
    with pytest.raises(ValueError) as caught:
        score(source, group=[GROUP[1]] * 2)
    assert getattr(caught.value, PARTIAL) == {"value": 2, "metrics": {"length": 4, "number": None}}
    with pytest.raises(ValueError) as caught:
        score(source)
    assert not hasattr(caught.value, PARTIAL)
