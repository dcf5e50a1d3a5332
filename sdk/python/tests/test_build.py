"""What the build says about an author's mistakes."""

import json
import os
import shutil
import sys

import pytest
from support import SDK, build, run

# Loads a module as the build does, but in this Python, which takes a hundredth of the time.
LOAD = """
import json, sys
from _rollout_guest import BuildError, loading
sys.path += ["own", "packages"]
try:
    loading.load(loading.Source(**json.loads(sys.argv[1])))
except BuildError as error:
    sys.exit(str(error))
"""
REWARD = "def reward(completions):\n    return used\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def load(folder, source):
    packages = {
        "packages/wrapper.py": "import fast",
        "packages/fast/__init__.py": "from fast._core import run",
        "packages/fast/_core.cpython-39-x86_64-linux-gnu.so": "",
        "packages/tolerant.py": "try:\n    import numpy\nexcept ImportError:\n    pass",
        "packages/sympy/external/gmpy.py": "from ctypes import c_long, sizeof\nassert sizeof(c_long) in (4, 8)",
        "packages/arrays.py": "import numpy",
    }
    write(folder, {"own/plugin.py": source, **packages})
    own = str(folder / "own")
    manifest = {"module": "plugin", "file": f"{own}/plugin.py", "own_folders": [own], "install": "pip install NAME"}
    return run(sys.executable, "-S", "-c", LOAD, json.dumps(manifest), cwd=folder).stderr


@pytest.mark.parametrize(
    "source, expected",
    [
        ("import torch.nn as used", "`torch` needs native code"),
        ("def used():\n    import numpy as np", "`numpy` needs native code"),
        ("def used():\n    try:\n        import torch\n    except Exception:\n        return 0", "`torch` needs"),
        ("import arrays as used", "plugin -> arrays -> numpy"),
        ("import wrapper as used", "`fast._core` needs native code"),
    ],
)
def test_an_import_that_cannot_run_is_named(tmp_path, source, expected):
    error = load(tmp_path, f"{source}\n{REWARD}")
    assert expected in error and "`rollout_plugin.models`" in error and "`sandbox = false`" in error


def test_a_package_that_is_not_installed_comes_with_its_command(tmp_path):
    error = load(tmp_path, f"import unheard_of as used\n{REWARD}")
    assert "`unheard_of` is not installed. Install its package with `pip install NAME`" in error


@pytest.mark.parametrize(
    "source",
    [
        "import torch",
        "import tolerant as used",
        "import sys, sympy.external.gmpy\nused = sympy\nassert 'ctypes' not in sys.modules",
        "def used():\n    try:\n        import torch\n    except ImportError:\n        pass",
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import torch",
        "if __name__ == '__main__':\n    from trl import GRPOTrainer",
        "import re\ndef used():\n    re.match('(', '')",
    ],
)
def test_an_import_that_is_not_needed_is_no_error(tmp_path, source):
    assert load(tmp_path, f"{source}\n{REWARD}") == ""


def test_a_fault_at_import_shows_its_line(tmp_path):
    assert "def reward(:" in load(tmp_path, "def reward(:")
    assert "not as the module is imported" in load(tmp_path, "from rollout_plugin import files\nfiles.read('a')")


def test_a_native_dependency_in_the_projects_environment_fails_the_real_build(tmp_path):
    packages = ".venv/lib/python3.11/site-packages"
    files = {
        "pyproject.toml": '[tool.rollout]\nmodule = "mine.rewards"',
        "src/mine/__init__.py": "",
        "src/mine/rewards.py": "def reward(completions):\n    import fast\n",
        ".venv/pyvenv.cfg": "",
        f"{packages}/fast/__init__.py": "from . import _core",
        f"{packages}/fast/_core.abi3.so": "",
    }
    write(tmp_path, files)
    result = build(tmp_path, tmp_path / "out.wasm")
    assert result.returncode == 2
    assert "`fast._core` needs native code" in result.stderr and "`rollout_plugin.models`" in result.stderr
    assert 'File "mine/rewards.py", line 2' in result.stderr
    assert {str(each.relative_to(tmp_path)) for each in tmp_path.rglob("*") if each.is_file()} == set(files)


@pytest.mark.parametrize(
    "files, expected",
    [({}, "cannot read"), ({"pyproject.toml": "["}, "cannot read"), ({"pyproject.toml": ""}, "no plugin.py")],
)
def test_a_broken_project_is_the_authors_mistake(tmp_path, files, expected):
    write(tmp_path, files)
    result = build(tmp_path, tmp_path / "out.wasm")
    assert result.returncode == 2 and expected in result.stderr


def test_a_missing_toolchain_comes_with_its_command(tmp_path):
    write(tmp_path, {"reward.py": REWARD})
    (tmp_path / "python").symlink_to(os.path.realpath(sys.executable))
    result = run(tmp_path / "python", SDK / "build.py", tmp_path / "reward.py", "out.wasm", env={"PATH": str(tmp_path)})
    assert result.returncode == 2
    assert f"python3 -m venv {tmp_path}/.venv && {tmp_path}/.venv/bin/pip install componentize-py==" in result.stderr


@pytest.mark.parametrize("template", ["reward", "environment"])
def test_a_templates_own_tests_pass_beside_a_copy_of_the_sdk(tmp_path, template):
    project = shutil.copytree(SDK / "templates" / template, tmp_path / "project")
    shutil.copytree(SDK / "rollout_plugin", project / "rollout-sdk/rollout_plugin")
    result = run("pytest", cwd=project, env={"PATH": os.environ["PATH"]})
    assert result.returncode == 0, result.stdout
