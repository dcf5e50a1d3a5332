import json
import math
import os
import re
from dataclasses import replace
from pathlib import Path

import pytest

from gpu import rates, targets, vocabulary
from gpu.report import Failed, Report, Skipped, check_bounds
from gpu.shapes import REAL_WORK, SHAPES, WORKLOADS

ROOT = Path(__file__).resolve().parents[2]
CARD = {"bytes_per_second": 3e12, "flops_per_second": 8e14}
PHASES = {"generate": 2.56, "score": 9.0, "forward": 0.5, "backward": 1.0, "update": 0.1}
BENCH = {"step_tokens": 64 * 320, "phase_seconds": PHASES}


@pytest.mark.parametrize(("name", "published"), [("0.6b", 596_049_920), ("8b", 8_190_735_360)])
def test_shapes_have_the_real_models_parameters(name, published):
    shape = SHAPES[name]
    vectors = sum(math.prod(size) for layer in range(shape.layers) for size in shape.layer_vectors(layer).values())
    assert shape.weights + vectors + shape.hidden == published


def test_the_shortened_8b_is_the_least_that_a_32_bit_index_cannot_count():
    shape = SHAPES["8b-16-layers"]
    assert replace(shape, layers=shape.layers - 1).weights < 2**32 < shape.weights


# The layers have 6,945,767,424 weights and the head 622,329,856. PEFT counts 43,646,976 in an adapter of rank 16.
# A token has 147,456 bytes in the cache, and the mean step reads 8 * 512 + 64 * 511.5 distinct ones.
@pytest.mark.parametrize(
    ("settings", "layers", "adapter"),
    [
        ({}, 13_891_534_848, 87_293_952),
        ({"lora_r": "32"}, 13_891_534_848, 174_587_904),
        ({"load_in_4bit": "true"}, 3_906_994_176, 87_293_952),
        ({"use_peft": "false"}, 13_891_534_848, 0),
    ],
)
def test_decoding_reads_the_weights_the_adapter_and_the_distinct_tokens(settings, layers, adapter):
    expected = layers + 1_244_659_712 + adapter + 36_832 * 147_456
    assert rates.decoding_bytes(SHAPES["8b"], REAL_WORK, settings) == expected


def test_the_share_of_the_bandwidth_is_that_of_one_token_step():
    found = rates.engine_rates(SHAPES["8b"], WORKLOADS["decode-heavy"], {}, BENCH, CARD)
    assert found["token_step_seconds"] == pytest.approx(0.010)
    # 15.223 GB of weights and 1.279 of cache in 10 ms, of the 30 GB that the card could read.
    assert found["bandwidth_share"] == pytest.approx(0.55007, rel=1e-4)


def test_training_counts_a_shared_prompt_once():
    found = rates.engine_rates(SHAPES["8b"], WORKLOADS["prompt-heavy"], {}, BENCH, CARD)
    assert found["training_tokens_per_second"] == pytest.approx((2048 + 4096) / 1.6)
    # 170.70 TFLOP in the layers and 10.20 in the head, of the 1,280 that the card could make.
    assert found["matrix_rate_share"] == pytest.approx(0.14132, rel=1e-4)


def test_a_step_of_other_work_is_void():
    with pytest.raises(Failed, match="void"):
        rates.engine_rates(SHAPES["8b"], WORKLOADS["prompt-heavy"], {}, BENCH | {"step_tokens": 20_000}, CARD)


def test_targets_are_shown_where_they_apply():
    timed = {"status": "passed", "bandwidth_share": 0.7, "training_tokens_per_second": 14_999}
    jobs = dict.fromkeys(["lora/8b", "lora/0.6b", "speed/8b/prompt-heavy"], timed) | {
        "4bit/8b": timed | {"status": "failed"},
        "trl/8b": {"status": "passed"},
        "trl/8b/decode-heavy": {"status": "passed", "ratio": 4.9},
    }
    assert [(verdict["job"], verdict["least"], verdict["met"]) for verdict in targets.verdicts(jobs)] == [
        ("lora/8b", 0.7, True),
        ("lora/8b", 15_000, False),
        ("speed/8b/prompt-heavy", 15_000, False),
        ("trl/8b/decode-heavy", 5, False),
    ]
    assert re.search(r"MISSED +4.90  trl/8b/decode-heavy\n.*vLLM: at least 1.50; not measured", targets.describe(jobs))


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


def test_a_skip_gives_its_reason_and_is_no_failure(tmp_path):
    report = Report(tmp_path / "report.json", {})
    with report.part("kernels"):
        raise Skipped("there is no ncu")
    assert report.passed() and re.fullmatch("skipped .* kernels: there is no ncu", report.summary())


def test_the_report_replaces_nothing_but_a_plain_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a plain file"):
        Report(tmp_path / "pipe", {})


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_the_vocabulary_fills_the_head_and_has_both_benchmarks_words(shape):
    words = vocabulary.words(shape.vocab)
    assert len(words) == len(set(words)) == shape.vocab
    assert [word for word in words[shape.eos_ids :] if "z" in word] == ["z"]
    for file, start in [("engine/cli/src/commands/bench.rs", r"WORDS: \S+ \d+\]"), ("benches/trl_step.py", "words")]:
        listed = re.search(start + r" = \[(.*?)\]", (ROOT / file).read_text(), re.DOTALL)
        needed = re.findall(r'" ?(\w+)"', listed[1])
        assert len(needed) > 10 and set(needed) <= set(words[shape.eos_ids :])
