"""How the GPU bundle drives ncu and compute-sanitizer, and reads what they print."""

import pytest

from gpu import kernels, ncu, sanitizer
from gpu.report import Failed, Skipped

# A program that checks itself, decodes in bursts, and then trains. ncu's raw page has this form in version 2025.3.
NCU = """
import csv, itertools
if "import" in flags:
    sys.exit(print(pathlib.Path(flags["import"]).read_text()))
layer = [("product<a, b>", 30_000, 80), ("attend", 10_000, 40), ("product<a, b>", 90_000, 40)] + [("norm", 500, 1)] * 3
step = [("look_up", 2000, 1), *layer, *layer, ("head", 400_000, 90), ("sample", 8000, 5)]
scaled = [(name, 100 * time, share) for name, time, share in layer]
one_pass = [("look_up", 2000, 1), *scaled * 2, *[("head", 9_000_000, 9)] * 7, *scaled * 4, ("adamw", 4000, 70)]
launches = [(f"check_{index}", 1000, 1) for index in range(900)] + (step * 8 + [("copy", 1000, 1)] * 16) * 128
launches += one_pass * 1024 if TRAINS and "--set=num_iterations=1024" in sys.argv else step * 9999
metrics = sorted(flags["metrics"].split(","))
with open(flags["export"], "w") as file:
    rows = csv.writer(file, quoting=csv.QUOTE_ALL)
    rows.writerow(["ID", "Process ID", "Kernel Name", "Block Size", "Grid Size", "CC", *metrics])
    rows.writerow([""] * 6 + ["ns" if "duration" in metric else "%" for metric in metrics])
    for index, (name, time, share) in enumerate(launches[int(flags["launch-skip"]):][:int(flags["launch-count"])]):
        values = {"gpu__time": f"{time:,}", "gpu__dram": share, "sm__pipe_": share / 2, "sm__throu": share / 4}
        rows.writerow([index, 1, name, "(256, 1, 1)", "(64, 1, 1)", "9.0", *(values[it[:9]] for it in metrics)])
sys.exit("==ERROR== The application returned an error code (9).")
"""


def test_a_decoding_step_and_a_training_pass_are_told_apart(bundle):
    bundle.program("ncu", "TRAINS = True" + NCU)
    kernels.run(bundle.session(), "4bit")
    assert bundle.statuses() == {"kernels/4bit/decoding": "passed", "kernels/4bit/training": "passed"}
    decoding, training = bundle.jobs().values()
    head, product = decoding["kernels"][:2]
    assert (head["kernel"], head["launches"], head["microseconds"]) == ("head", 1, 400)
    assert product == {
        "kernel": "product<a, b>",
        "launches": 4,
        "microseconds": 240,
        "time_share": pytest.approx(240 / decoding["microseconds"]),
        "bandwidth_share": pytest.approx(0.5),
        "tensor_share": pytest.approx(0.25),
        "sm_share": pytest.approx(0.125),
    }
    counts = {row["kernel"]: row["launches"] for row in training["kernels"]}
    assert counts == {"look_up": 1, "product<a, b>": 12, "attend": 6, "norm": 18, "head": 7, "adamw": 1}
    assert {"--clock-control=none", "--set=load_in_4bit=true", "--set=cuda_graph=false"} < set(bundle.calls("ncu")[0])


def test_decoding_does_not_pass_for_training(bundle):
    bundle.program("ncu", "TRAINS = False" + NCU)
    kernels.run(bundle.session(), "bf16")
    assert "within decoding" in bundle.jobs()["kernels/bf16/training"]["error"]


def test_a_loop_within_a_pass_is_no_whole_repeat():
    names = ["forward", "head", "softmax", "head", "softmax", "backward"]
    with pytest.raises(Failed, match="no whole repeat"):
        kernels.one_repeat([{"kernel": name, "grid": "1", "block": "1", "microseconds": 1} for name in names])


@pytest.mark.parametrize(
    ("code", "statuses"),
    [
        ("sys.exit('==ERROR== ERR_NVGPUCTRPERM - The user does not have permission')", ["skipped"]),
        ("sys.exit('==ERROR== Failed to initialize the profiler: LibraryNotLoaded.')", ["skipped"]),
        ("sys.exit('==ERROR== The application returned an error code (1).')", ["failed"] * 2),
        ("print('==WARNING== No kernels were profiled.')", ["failed"] * 2),
        ("pathlib.Path(flags.get('export') or flags['import']).touch()", ["failed"] * 2),
    ],
)
def test_only_a_refusal_of_ncu_is_a_skip(bundle, code, statuses):
    bundle.program("ncu", code)
    kernels.run(bundle.session(), "bf16")
    assert list(bundle.statuses().values()) == statuses


def test_a_metric_that_the_card_lacks_is_named():
    with pytest.raises(Failed, match="no gpu__time_duration.sum for norm"):
        ncu.parse('"ID","Kernel Name","Block Size","Grid Size","gpu__time_duration.sum"\n"0","norm","1","1","n/a"')


@pytest.mark.parametrize(("part", "variant"), [(kernels, "bf16"), (sanitizer, "memcheck")])
def test_a_missing_tool_is_a_skip(bundle, part, variant):
    with pytest.raises(Skipped, match="neither on the path"):
        part.run(bundle.session(), variant)


def says(*lines, status=0):
    return "; ".join([*(f"print({'========= ' + line!r})" for line in lines), f"sys.exit({status})"])


@pytest.mark.parametrize(
    ("tool", "code", "error"),
    [
        ("memcheck", says("Invalid __global__ write", "ERROR SUMMARY: 10 errors", status=1), "10 errors"),
        ("racecheck", says("RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)"), "1 warning"),
        ("synccheck", says("ERROR SUMMARY: 0 errors", status=3), "status 3"),
        ("initcheck", says("COMPUTE-SANITIZER"), "no summary"),
    ],
)
def test_a_finding_fails_its_own_job_alone(bundle, tool, code, error):
    clean = says("ERROR SUMMARY: 0 errors")
    bundle.program("compute-sanitizer", f"if '--set=optim=adamw_8bit' in sys.argv: {code}\n{clean}")
    sanitizer.run(bundle.session(), tool)
    passed = {f"{tool}/{name}": "passed" for name in ["doctor", *sanitizer.STEPS]}
    assert bundle.statuses() == passed | {f"{tool}/full": "failed"}
    assert error in bundle.jobs()[f"{tool}/full"]["error"]
    first = bundle.calls("compute-sanitizer")[0]
    assert f"--tool={tool}" in first
    assert any("exclude" in word for word in first) == (tool in ("racecheck", "synccheck"))


def test_a_device_that_the_sanitizer_refuses_is_a_skip(bundle):
    bundle.program("compute-sanitizer", says("Error: Device not supported.", "ERROR SUMMARY: 2 errors", status=1))
    sanitizer.run(bundle.session(), "memcheck")
    assert bundle.statuses() == {"memcheck/doctor": "skipped"}
