"""These tests run in a virtual environment that has the wheel: see scripts/test-wheel."""

import shutil
from pathlib import Path

import pytest

GUESTS = Path(__file__).resolve().parents[2] / "target/guests"


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def guests() -> Path:
    assert (GUESTS / "probe.wasm").exists(), "run scripts/build-guests"
    return GUESTS


@pytest.fixture
def probe(guests: Path, tmp_path: Path) -> Path:
    """A copy of the plugin that obeys the completion, as in `value 3`, `panic` or `loop`."""
    return Path(shutil.copy(guests / "probe.wasm", tmp_path))
