"""`compute_score`, called as verl's reward managers call it."""

import json
from pathlib import Path
from typing import Any

import pytest

from rollout_engine import EngineError, compute_score, compute_score_batch


def test_the_ground_truth_is_the_answer_whatever_extra_info_says(caplog: pytest.LogCaptureFixture) -> None:
    extra = {"answer": "7", "question": "What is 2 + 2?", "num_turns": None, "completion": "7", "handle": object()}
    row: dict[str, Any] = {"data_source": "gsm8k", "ground_truth": "4", "extra_info": extra}
    assert [compute_score(solution_str=reply, **row) for reply in ("#### 4", "#### 7")] == [1.0, 0.0]
    assert compute_score(solution_str="7", column="extra_info.answer", reward_router_address="x", **row) == 1.0
    assert compute_score(solution_str="4", column="reward_model.ground_truth", **row) == 1.0
    assert compute_score("gsm8k", "4", None) == 0.0 and "does not apply" in caplog.text


def test_code_is_run_on_the_tests_in_the_ground_truth() -> None:
    tests = json.dumps({"inputs": ["2\n"], "outputs": ["4\n"]})
    settings: dict[str, Any] = {"plugin": "builtin:code", "columns": {"input_output": "ground_truth"}, "timeout": "60s"}
    programs = ["print(int(input()) * 2)", "print(input())"]
    assert [compute_score("apps", program, tests, **settings) for program in programs] == [1.0, 0.0]


def test_a_failure_that_comes_alone_ranks_below_a_wrong_answer(probe: Path, caplog: pytest.LogCaptureFixture) -> None:
    for reply in ("panic", "loop", "broken-task", "fail"):
        assert compute_score("x", reply, "4", plugin=probe, timeout="200ms") == pytest.approx(-0.1)
    assert "(timeout)" in caplog.text
    with pytest.raises(EngineError, match="keeps failing"):
        for _ in range(100):
            compute_score("x", "panic", "4", plugin=probe)


def test_a_shuffled_batch_keeps_its_groups_and_its_order(probe: Path) -> None:
    replies = ["value 1", "value 2", "broken-task", "value 3"]
    rewards = compute_score_batch(
        data_sources=["x"] * 4, solution_strs=replies, ground_truths=list("abab"), extra_infos=[None] * 4, plugin=probe
    )
    assert rewards == pytest.approx([-0.3, 2, -0.3, 3])
