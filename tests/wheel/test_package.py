"""What the wheel installs."""

import os
import re
import subprocess
import sys
from importlib import metadata, resources
from pathlib import Path

import pytest

import rollout_engine
import rollout_plugin

TINY_MODEL = Path(__file__).resolve().parents[1] / "fixtures/tiny-llama"


def test_the_modules_are_the_installed_ones_and_typed() -> None:
    for module in (rollout_engine, rollout_plugin):
        assert Path(str(module.__file__)).is_relative_to(sys.prefix)
        assert resources.files(module).joinpath("py.typed").is_file()


def test_the_tag_names_the_glibc_that_the_binary_needs() -> None:
    needed = max(map(int, re.findall(rb"\0GLIBC_2\.(\d+)", Path(rollout_engine.find_engine()).read_bytes())))
    tag = f"Tag: py3-none-manylinux_2_{needed}_{os.uname().machine}\n"
    assert tag in str(metadata.distribution("rollout-engine").read_text("WHEEL"))


def test_the_command_trains_with_nothing_else_on_the_path(probe: Path) -> None:
    settings = ["plugins.probe.config={letter='a',tasks=9}", "max_completion_length=4", "eval_tasks=0"]
    command = ["engine", "run", f"--model={TINY_MODEL}", f"--plugins={probe}", "--steps=1"]
    command += [f"--set={setting}" for setting in settings]
    subprocess.run(command, env=os.environ | {"PATH": f"{sys.prefix}/bin"}, check=True)
    assert Path("runs/default/adapter/adapter_model.safetensors").exists()
    version = subprocess.check_output([sys.executable, "-m", "rollout_engine", "--version"], text=True)
    assert version == f"engine {metadata.version('rollout-engine')}\n"


def test_a_variable_names_another_binary(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ROLLOUT_ENGINE", "missing")
    with pytest.raises(rollout_engine.EngineError, match="ROLLOUT_ENGINE names missing"):
        rollout_engine.reward("builtin:answer")
