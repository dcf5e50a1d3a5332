import json
import math
import re
from pathlib import Path

import pytest

from gpu import rates, vocabulary
from gpu.report import Failed, Report, check_bounds
from gpu.shapes import SHAPES

ROOT = Path(__file__).resolve().parents[2]
CARD = {"bytes_per_second": 3e12, "flops_per_second": 8e14}
PHASES = {"generate": 2.56, "score": 9.0, "forward": 0.5, "backward": 1.0, "update": 0.1}
BENCH = {"step_tokens": 64 * 320, "phase_seconds": PHASES}


@pytest.mark.parametrize(("name", "published"), [("0.6b", 596_049_920), ("8b", 8_190_735_360)])
def test_shapes_have_the_real_models_parameters(name, published):
    shape = SHAPES[name]
    norms = shape.layers * sum(shape.layer_norms().values()) + shape.hidden
    assert shape.body_weights + shape.head_weights * (1 if shape.tied_head else 2) + norms == published


def test_decoding_reads_the_layers_and_the_head_once_a_token():
    found = rates.engine_rates(SHAPES["8b"], "decode-heavy", BENCH, CARD, 2)
    assert found["token_step_seconds"] == pytest.approx(0.010)
    # 15.136 GB in 10 ms, of the 30 GB that the card could read.
    assert found["bandwidth_share"] == pytest.approx(0.50454, rel=1e-4)


def test_training_counts_a_shared_prompt_once():
    found = rates.engine_rates(SHAPES["8b"], "prompt-heavy", BENCH, CARD, 2)
    assert found["training_tokens_per_second"] == pytest.approx((2048 + 4096) / 1.6)
    # 170.70 TFLOP in the layers and 10.20 in the head, of the 1,280 that the card could make.
    assert found["matrix_rate_share"] == pytest.approx(0.14132, rel=1e-4)


def test_a_step_of_other_work_is_void():
    with pytest.raises(Failed, match="void"):
        rates.engine_rates(SHAPES["8b"], "prompt-heavy", BENCH | {"step_tokens": 20_000}, CARD, 2)


def test_targets_are_shown_where_they_apply():
    def verdicts(shape, workload):
        found = rates.engine_rates(SHAPES[shape], workload, BENCH, CARD, 2)
        return re.findall(r"\[target (.*)\]", rates.describe_rates(shape, workload, found))

    assert verdicts("8b", "decode-heavy") == ["50%: met", "10,000: met"]
    assert verdicts("8b", "prompt-heavy") == ["10,000: MISSED"]
    assert verdicts("0.6b", "decode-heavy") == []
    assert rates.describe_ratio(4.9, on_gpu=True).endswith("[target 5: MISSED]")


@pytest.mark.parametrize("error", [0.0011, math.nan, math.inf])
def test_an_error_beyond_its_bound_fails(error):
    with pytest.raises(Failed, match="bounds: second$"):
        check_bounds({"first": 0.001, "second": error}, {"first": 0.001, "second": 0.001})


def test_a_failure_keeps_its_figures_and_stops_nothing_else(tmp_path):
    report = Report(tmp_path / "report.json", {})
    with report.part("first"):
        with report.job("first/broken") as figures:
            figures["error_size"] = math.nan
            raise Failed("too far")
        with report.job("first/sound"):
            pass
    with report.part("second"):
        raise ImportError("no torch")

    jobs = json.loads(report.path.read_text())["jobs"]
    assert [job["status"] for job in jobs.values()] == ["failed", "passed", "failed"]
    assert jobs["first/broken"]["error_size"] is None and jobs["second"]["error"] == "no torch"
    assert not report.passed()


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_the_vocabulary_fills_the_head_and_has_both_benchmarks_words(shape):
    words = vocabulary.words(shape.vocab)
    assert len(words) == len(set(words)) == shape.vocab
    assert [word for word in words[shape.eos_ids :] if "z" in word] == ["z"]
    for file, start in [("engine/cli/src/commands/bench.rs", r"WORDS: \S+ \d+\]"), ("benches/trl_step.py", "words")]:
        listed = re.search(start + r" = \[(.*?)\]", (ROOT / file).read_text(), re.DOTALL)
        needed = re.findall(r'" ?(\w+)"', listed[1])
        assert len(needed) > 10 and set(needed) <= set(words[shape.eos_ids :])
