"""`reward`, called as TRL's `GRPOTrainer` calls it."""

import array
import datetime
import decimal
import logging
import shutil
from pathlib import Path
from typing import Any

import pytest

from rollout_engine import EngineError, reward


def chat(role: str, content: object) -> list[dict[str, object]]:
    return [{"role": role, "content": content}]


def test_strings_and_chats_are_scored_and_a_row_without_the_column_is_not() -> None:
    score = reward("builtin:answer")
    logged: dict[str, float] = {}
    extras: dict[str, Any] = {"trainer_state": object(), "log_extra": print, "log_metric": logged.__setitem__}
    replies = [r"\boxed{1/2}", "3", "3"]
    answers = ["0.5", "0.5", None]
    assert score(prompts=["Half?"] * 3, completions=replies, answer=answers, **extras) == [1.0, 0.0, None]
    assert logged == {"rewards/answer/failures": 0, "plugins/answer/correct": 0.5, "plugins/answer/answered": 1}
    prompt = chat("user", [{"type": "image", "image": object()}, {"type": "text", "text": "Half?"}])
    chats = [chat("assistant", "0.5"), [{"role": "assistant", "reasoning_content": "0.5"}], chat("assistant", "\ud83d")]
    assert score(prompts=[prompt] * 3, completions=chats, answer=["0.5"] * 3) == [1.0, 0.0, 0.0]
    assert (score.__name__, score(completions=[])) == ("answer", [])


def test_the_model_s_code_runs_in_the_sandbox() -> None:
    programs = ["def f(x): return x + 1", "def f(x): return x", "import os\nos._exit(0)"]
    score = reward("builtin:code", timeout="60s")
    assert score(completions=programs, test_list=[["assert f(1) == 2"]] * 3) == [1.0, 0.0, 0.0]


def test_settings_go_to_the_plugin_s_table_or_else_to_its_config() -> None:
    Path("engine.toml").write_text("this is another run's")
    score = reward("builtin:answer", name="near", weight=2, column='a "b"\n', config={"tolerance": 0.1}, files=None)
    columns: dict[str, Any] = {'a "b"\n': [100]}
    assert (score.__name__, score(completions=["101"], **columns)) == ("near", [2.0])
    reward("builtin:answer", timeout=datetime.timedelta(seconds=1.5), engine_settings={"threads": 1})


@pytest.mark.parametrize(
    ("plugin", "settings", "words"),
    [
        ("builtin:anser", {}, "no built-in plugin `anser`"),
        ("missing.wasm", {}, "cannot read the plugin missing.wasm"),
        ("builtin:answer", {"timeout": 5}, 'such as "2s"'),
        ("builtin:answer", {"colum": "x"}, "colum"),
        ("builtin:answer", {"engine_settings": {"thread": 1}}, "threads"),
    ],
)
def test_a_wrong_setting_is_refused_at_once(plugin: str, settings: dict[str, Any], words: str) -> None:
    with pytest.raises(EngineError, match=words):
        reward(plugin, **settings)


def test_wrong_arguments_are_named() -> None:
    score = reward("builtin:answer")
    with pytest.raises(ValueError, match="`answer` has 1 items, for 2"):
        score(completions=["1", "2"], answer=["1"])
    with pytest.raises(EngineError, match="row 2: `completion` must be a string"):
        score(completions=["1", 2], answer=["1", "1"])
    with pytest.raises(TypeError, match="`config` holds a object"):
        reward("builtin:answer", config={"x": object()})
    with pytest.raises(TypeError, match="folder"):
        reward(".", weight=2)


def test_columns_become_json_or_are_left_out_with_one_warning(caplog: pytest.LogCaptureFixture) -> None:
    score = reward("builtin:answer")
    circle: list[object] = []
    circle.append(circle)
    answers = [decimal.Decimal("0.1"), 10**30 + 1, 10**30 + 1, array.array("i", [3]), datetime.date(2020, 1, 2)]
    replies = ["0.1", str(10**30 + 1), str(10**30), "3", "2020-01-02", "nan"]
    rewards = score(completions=replies, answer=[*answers, float("nan")], image=[object()] * 6, circle=[circle] * 6)
    assert rewards == [1.0, 1.0, 0.0, 1.0, 1.0, None]
    assert [message.split("`")[1] for message in caplog.messages] == ["image", "circle"]


def test_a_groupwise_plugin_gets_each_prompt_s_completions(probe: Path) -> None:
    sizes: dict[str, float] = {}
    score = reward(probe, groupwise=True)
    score(list("aaab"), ["value 1"] * 4, [[1, 2]] * 4, log_metric=sizes.__setitem__)
    assert sizes["plugins/probe/group"] == (3 + 3 + 3 + 1) / 4


def test_a_failed_call_ranks_last_and_is_reported(probe: Path, caplog: pytest.LogCaptureFixture) -> None:
    score = reward(probe, timeout="200ms", memory="32MiB")
    logged: dict[str, float] = {}
    replies = ["value 0", "value -4", "loop", "panic", "allocate-mib 64", "value NaN"]
    rewards = score(completions=replies, log_metric=logged.__setitem__)
    assert rewards[:2] == [0.0, -4.0] and all(it is not None and it < -4 for it in rewards[2:])
    assert logged["rewards/probe/failures"] == 4
    assert all(f"({kind})" in caplog.text for kind in ("timeout", "trap", "memory", "invalid"))


def test_failures_end_the_training_as_they_end_a_run(probe: Path) -> None:
    with pytest.raises(EngineError, match="out of luck"):
        reward(probe, on_failure="stop")(completions=["value 1", "fail out of luck"])
    score = reward(probe, max_failed_steps=2)
    assert score(completions=["panic"]) == [pytest.approx(-0.1)]
    with pytest.raises(EngineError, match="keeps failing"):
        score(completions=["panic"])


def test_what_a_plugin_prints_is_logged_quietly(probe: Path, caplog: pytest.LogCaptureFixture) -> None:
    caplog.set_level(logging.DEBUG)
    reward(probe)(completions=["log 1"])
    assert caplog.record_tuples == [("rollout_engine", logging.DEBUG, "[probe] line 0")]


def test_a_changed_file_is_swapped_in_unless_it_is_bad(
    probe: Path, guests: Path, caplog: pytest.LogCaptureFixture
) -> None:
    settings = Path("rewards.toml")
    settings.write_text("swap_wait = '60s'\n")
    score = reward(probe.name, settings_file=settings)
    row: dict[str, Any] = {"completions": ["value 4"], "answer": ["4"]}
    assert score(**row) == [4.0]
    probe.write_text("half a file")
    assert score(**row) == [4.0] and "keeping the old version" in caplog.text
    shutil.copy(guests / "answer.wasm", probe)
    assert score(**row) == [1.0] and "is swapped from version" in caplog.text
    settings.write_text("swap_wait = '60s'\nplugins.probe.weight = 3\n")
    assert score(**row) == [3.0]


def test_a_python_file_is_a_plugin_and_a_column_that_it_needs_must_be_there() -> None:
    source = (
        "def one(completions, **_): return [1] * len(completions)\ndef gold(completions, solution): return solution"
    )
    Path("mine.py").write_text(f"{source}\nreward_funcs = [one, gold]")
    with pytest.raises(EngineError, match="needs the column `solution`"):
        reward("mine.py")(completions=["a"], answer=[2])
    for sandbox in (True, False):
        assert reward("mine.py", sandbox=sandbox)(completions=["a", "b"], solution=[2, None]) == [3, 1]


def test_no_message_of_a_model_s_ends_the_batch() -> None:
    score = reward("builtin:answer")
    nested: object = 1
    for _ in range(70):
        nested = [nested]
        completion = [*chat("tool", 3), {"role": "assistant", "content": "4", "tool_calls": [{"arguments": nested}]}]
        assert score(completions=[completion], answer=["4"]) == [1.0]
