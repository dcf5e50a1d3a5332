import json
from argparse import Namespace
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

import ceilings
import chart
import quickstart
import scaling
import versions

SVG = "{http://www.w3.org/2000/svg}"
WHOLE = {"model": "a/b", "quickstart": {"ratio": 20.0, "trl": {"seconds": 1000.0}, "engine": {"seconds": 50.0}}}
STEP = {"ratio": 4.0, "trl": {"step_seconds": 8.0}, "engine": {"step_seconds": 2.0}}
STEPS = {"model": "a/b", "steps": {"decode-heavy": STEP}}


def test_the_chart_leads_with_the_quickstart_and_scales_each_pair_by_itself():
    picture = ElementTree.fromstring(chart.draw([STEPS, WHOLE]))
    titles = [text.text for text in picture.iter(f"{SVG}text") if "as fast" in text.text]
    assert "quickstart" in titles[0] and "20.0 times" in titles[0] and "decode-heavy: 4.0 times" in titles[1]
    _, *bars = picture.iter(f"{SVG}rect")
    assert [float(bar.get("width")) / chart.LONGEST for bar in bars] == pytest.approx([1, 1 / 20, 1, 1 / 4])


@pytest.mark.parametrize(
    ("outputs", "problem"),
    [
        ([WHOLE, STEPS | {"model": "c"}], "several models"),
        ([WHOLE, STEPS | {"avx2": True}], "AVX2"),
        ([STEPS | {"steps": {}}], "none of the results"),
    ],
)
def test_the_chart_refuses_results_that_make_no_picture(outputs, problem):
    with pytest.raises(ValueError, match=problem):
        chart.draw(outputs)


def write_run(folder: Path, samples: list[tuple[str, int, int]], seed: int = 0) -> quickstart.Work:
    """Each sample is the phase, the step and the group of two completions."""
    settings = dict.fromkeys(quickstart.GRPO_SETTINGS + quickstart.OTHER_SETTINGS, 1) | {"seed": seed}
    (folder / "config.toml").write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))
    with (folder / "samples.jsonl").open("w") as file:
        for phase, step, group in samples:
            name = f"{phase} {step} {group}"
            line = {"phase": phase, "step": step, "group": group, "task": {"id": name}, "prompt": name}
            for sample in range(2):
                print(json.dumps(line | {"sample": sample, "completion": "the engine's"}), file=file)
    return quickstart.Work.of_run(folder)


def test_trl_gets_each_task_once_in_the_engines_order(tmp_path):
    steps = [("train", 1, 1), ("train", 1, 0), ("train", 2, 0), ("train", 2, 1)]
    work = write_run(tmp_path, [("eval", 0, 0), ("eval_greedy", 0, 0), *steps, ("eval", 2, 0)])
    assert [task["prompt"] for task in work.training] == ["train 1 0", "train 1 1", "train 2 0", "train 2 1"]
    assert [task["prompt"] for task in work.held_out] == ["eval 0 0"]
    assert not any("completion" in task for task in work.training + work.held_out)


def test_a_saved_result_of_trl_serves_only_the_same_work(tmp_path):
    work = write_run(tmp_path, [("train", 1, 0)])
    saved = {"work": work.fingerprint(), "setting": "float32:4", "avx2": False, "seconds": 7.0}
    saved["machine"] = quickstart.machine()
    (tmp_path / "trl.json").write_text(json.dumps(saved))
    options = {"trl": "float32:4", "avx2": False, "trl_result": tmp_path / "trl.json"}
    assert quickstart.run_trl(work, Namespace(**options)) == saved
    for other_work, change, named in [
        (write_run(tmp_path, [("train", 1, 1)]), {}, "work"),
        (write_run(tmp_path, [("train", 1, 0)], seed=1), {}, "work"),
        (work, {"trl": "float32:8"}, "setting"),
        (work, {"avx2": True}, "avx2"),
    ]:
        with pytest.raises(SystemExit, match=f"another {named}"):
            quickstart.run_trl(other_work, Namespace(**options | change))


def test_two_binaries_take_turns_and_the_median_of_the_paired_ratios_counts(monkeypatch):
    seconds = {"old": [4.0, 30.0, 10.0], "new": [2.0, 10.0, 1.0]}
    calls = []

    def time_once(binary, workload, seed, options):
        calls.append(f"{binary} {seed}")
        return {"seconds": seconds[binary][seed], "phase_seconds": {}, "peak_rss_mib": 100 - seed}

    monkeypatch.setattr(versions, "time_once", time_once)
    result = versions.compare("quickstart", Namespace(baseline="old", engine="new", rounds=3))
    assert calls == ["old 0", "new 0", "new 1", "old 1", "old 2", "new 2"]
    # The ratio of the medians would be 5.
    assert result["ratio"] == 3
    assert result["engine"] == {"seconds": 2.0, "phase_seconds": {}, "peak_rss_mib": 100}


def test_growth_pairs_each_size_with_the_next():
    times = [{1: 1.0, 2: 3.0, 4: 15.0}, {1: 2.0, 2: 6.0, 4: 30.0}]
    rounds = [{size: {"step_seconds": time, "peak_rss_mib": 1} for size, time in row.items()} for row in times]
    assert scaling.growth(rounds, lambda size: size**2)["ratios"] == [
        {"from": 1, "to": 2, "time": 3, "arithmetic": 4},
        {"from": 2, "to": 4, "time": 5, "arithmetic": 4},
    ]


def test_a_groups_arithmetic_is_the_sum_over_its_distinct_prefixes():
    config = SimpleNamespace(**json.loads((scaling.TINY_MODEL / "config.json").read_text()))
    # Of q and o, k and v, and the MLP, in two layers.
    layers, head = 2 * 64 * (2 * 64 + 2 * 32 + 3 * 96), 320 * 64
    assert ceilings.weights(config) == (layers, head)
    prompt = (0,) * 7
    sequences = [prompt + (member,) * 5 for member in (1, 2, 3)]
    prefixes = {sequence[:end] for sequence in sequences for end in range(1, len(sequence))}
    expected = sum(4 * layers + 4 * head * (len(it) >= len(prompt)) + 12 * 2 * 64 * len(it) for it in prefixes)
    assert ceilings.group_flops(config, 3, 7, 5) == expected
