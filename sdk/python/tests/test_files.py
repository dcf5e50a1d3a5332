"""A Python file as a plugin, with no build."""

import json
import sys

import pytest
from support import FIXTURES, PACKAGES, run

ONE = "def reward(task, rollout):\n    return 1\n"


def test_it_needs_no_python_and_each_call_starts_afresh(folder):
    source = """
        import difflib, random
        calls = []
        def reward(task, rollout):
            from fractions import Fraction
            calls.append(rollout)
            return Fraction(rollout.reply) + len(calls)
    """
    assert folder.values(source, ["1/2", "1/4", "x"], env={"HOME": str(folder.path.home())}) == [1.5, 1.25, "plugin"]


def test_a_traceback_shows_the_lines_of_the_file_and_its_neighbour(folder):
    folder.write({"maths/divide.py": "def by(number):\n    return 1 / number"})
    [result] = folder.score("\ufefffrom maths import divide\r\ndef reward(task, rollout):\r\n    return divide.by(0)")
    expected = ['File "reward.py", line 3', "return divide.by(0)", 'File "maths/divide.py", line 2', "1 / number"]
    assert all(text in result["error"]["message"] for text in expected), result


def test_the_top_level_reads_only_a_granted_folder(folder):
    folder.write({"words.txt": "cat dog"})
    source = """
        from pathlib import Path
        WORDS = (Path(__file__).parent / "words.txt").read_text().split()
        def reward(task, rollout):
            return rollout.reply in WORDS and open("words.txt").read() == "cat dog"
    """
    assert "`files` grant" in folder.refusal(source)
    assert folder.values(source, ["dog", "cow"], ["files=."]) == [1, 0]


def test_a_package_is_imported_once_and_again_when_it_is_upgraded(folder):
    source = "import grader\ndef reward(task, rollout):\n    return grader.grade()"
    late = "def grade():\n    from . import late\n    return late.VALUE"
    folder.write({".venv/pyvenv.cfg": "", f"{PACKAGES}/grader/__init__.py": late})
    for version in (1, 2):
        folder.write({f"{PACKAGES}/grader/late.py": f"VALUE = {version}", f"{PACKAGES}/grader-{version}.txt": ""})
        assert "importing grader" in folder.run(source).stderr
        edited = folder.run(source + " * 10")
        assert "importing" not in edited.stderr and json.loads(edited.stdout)["reward"] == 10 * version
    folder.write({f"{PACKAGES}/grader/late.py": "VALUE = 3"})
    assert folder.values(source) == [3]


def test_a_link_in_a_virtual_environment_grants_no_other_folder(folder):
    folder.write({".venv/pyvenv.cfg": "", ".venv/lib/python3.11/empty": "", "private/secret.py": "VALUE = 1"})
    (folder.path / PACKAGES).symlink_to(folder.path / "private")
    assert "not installed" in folder.refusal("import secret\nreward = lambda task, rollout: secret.VALUE")


def test_math_verify_agrees_with_cpython_under_the_default_limits(folder):
    source = (FIXTURES / "python/math_verify_reward.py").read_text()
    pairs = [("12", r"\boxed{12}"), (r"4+\sqrt{3}", r"\boxed{\sqrt{3}+4}"), ("12", "13"), ("(x+1)^2", "$x^2+2x+1$")]
    rows = [{"answer": answer, "completion": completion} for answer, completion in pairs]
    scope = {}
    exec(source, scope)
    expected = scope["symbolic_reward"]([row["completion"] for row in rows], [row["answer"] for row in rows])
    assert folder.values(source, rows, [f"python={sys.executable}"]) == expected == [1, 1, 0, 1]


@pytest.mark.parametrize("sandbox", ["true", "false"])
def test_a_top_level_that_hangs_is_ended(folder, sandbox):
    settings = ["load_timeout=3s", f"sandbox={sandbox}"]
    assert "`load_timeout`" in folder.refusal(f"{ONE}while True: pass", settings=settings)


def test_a_file_that_cannot_be_read_is_refused(folder):
    assert "line 1" in folder.refusal("def reward(:")
    assert "limit of 8 MiB" in folder.refusal(ONE + "#" * (8 << 20))
    (folder.path / "reward.py").write_bytes(b"# caf\xe9\n")
    assert "not UTF-8" in folder.engine("score", "rows.jsonl").stderr


def test_a_folder_gives_its_plugins_and_not_their_helpers_tests_or_scripts(folder):
    trl = "def first(completions, **columns):\n    return [1] * len(completions)\n"
    others = {
        "helper": trl,
        "test_a": trl,
        "_draft": trl,
        "try_it": "from b import reward",
        "built": "reward_funcs = 0",
    }
    # `b` lends a function to `a`, and is a plugin all the same.
    a = "from b import one\nfrom helper import (\n    first,\n)\nreward_funcs = [first]"
    files = {"a": a, "b": f"{ONE}def one(): ...", **others}
    folder.write({f"rewards/{name}.py": text for name, text in files.items()} | {"rows.jsonl": '{"completion": "4"}'})
    (folder.path / "rewards/built.wasm").symlink_to(FIXTURES.parent.parent / "engine/core/builtin/answer.wasm")
    result = run(folder.command()[0], "score", "rows.jsonl", "--plugins=rewards", cwd=folder.path)
    assert list(json.loads(result.stdout)["plugins"]) == ["a", "b", "built"], result.stderr


def test_the_plugin_commands_take_it_unbuilt(folder):
    folder.write({"reward.py": ONE, "cases.jsonl": '{"completion": "4", "expect": 1}'})
    engine = folder.command()[0]
    assert "1 passed" in run(engine, "plugin", "test", "reward.py", cwd=folder.path).stdout
    assert "provides  reward" in run(engine, "plugin", "inspect", "reward.py", cwd=folder.path).stdout
    assert not list(folder.path.glob("*.wasm"))
