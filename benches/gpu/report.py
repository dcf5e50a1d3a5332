"""Collects figures and failures. They are saved as they come, so that a run that is cut off loses none."""

import contextlib
import json
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from subprocess import SubprocessError
from typing import Any

Figures = dict[str, Any]


class Failed(Exception):
    """A check did not hold."""


class Report:
    def __init__(self, path: Path, setup: Figures) -> None:
        self.path, self.setup = path, setup
        self.jobs: dict[str, Figures] = {}
        self.save()

    @contextlib.contextmanager
    def part(self, name: str) -> Iterator[None]:
        """An error outside a part's jobs ends that part alone."""
        print(f"== {name}")
        started = time.perf_counter()
        try:
            yield
        except Exception as error:
            self.jobs[name] = failure(error) | {"seconds": time.perf_counter() - started}
            self.save()

    @contextlib.contextmanager
    def job(self, name: str) -> Iterator[Figures]:
        """Gives a place for figures. An error ends this job alone, and keeps what it had found."""
        print(f"-- {name}")
        figures: Figures = {"status": "running"}
        self.jobs[name] = figures
        self.save()
        started = time.perf_counter()
        try:
            yield figures
            figures["status"] = "passed"
        except Exception as error:
            figures |= failure(error)
        figures["seconds"] = time.perf_counter() - started
        self.save()

    def passed(self) -> bool:
        return all(figures["status"] == "passed" for figures in self.jobs.values())

    def summary(self) -> str:
        return "\n".join(f"{job['status']:<7}{job['seconds']:6.1f} s  {name}" for name, job in self.jobs.items())

    def save(self) -> None:
        # JSON has no NaN, and a broken kernel gives many.
        content = json.loads(json.dumps({"setup": self.setup, "jobs": self.jobs}), parse_constant=lambda _: None)
        self.path.write_text(json.dumps({"format_version": 1} | content, indent=2) + "\n")


def failure(error: Exception) -> Figures:
    if not isinstance(error, Failed | SubprocessError):
        traceback.print_exception(error)
    print(f"FAILED: {error}")
    return {"status": "failed", "error": str(error)}


def check_bounds(errors: dict[str, float], bounds: dict[str, float]) -> None:
    # Written so that NaN is out of bounds.
    beyond = [name for name in bounds if not errors[name] <= bounds[name]]
    for name in bounds:
        print(f"{name:<24}{errors[name]:10.2e}, at most {bounds[name]:.2e}")
    if beyond:
        raise Failed(f"out of bounds: {', '.join(beyond)}")
