"""`python3 build.py OUT` reads stack.wasm there, and writes {interpreter,loader}.{wasm.gz,sha256} and worker.txt."""

import gzip
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CRATE = Path(__file__).resolve().parent


def run(command: list[str], folder: Path, **variables: str) -> None:
    if subprocess.run(command, cwd=folder, env={**os.environ, **variables}, stdout=sys.stderr).returncode != 0:
        sys.exit(1)


def componentize_py(work: Path, *arguments: str) -> None:
    command = [sys.executable, "-c", "import componentize_py; componentize_py.script()", "--quiet", *arguments]
    run(command, work, PYTHONPATH=str(work / "tools"), VIRTUAL_ENV=str(work / "empty"))


def stage(folder: Path, *packages: str) -> None:
    """A copy, since a snapshot leaves bytecode beside the sources."""
    for package in packages:
        shutil.copytree(CRATE / package, folder / Path(package).name, ignore=shutil.ignore_patterns("__pycache__"))


def build_component(work: Path, name: str, wit: str, world: str) -> None:
    output = work / f"{name}.wasm"
    options = ["--python-path", name, "--output", str(output), f"_{name}.app"]
    componentize_py(work, "--wit-path", wit, "--world", world, "componentize", *options)
    component = output.read_bytes()
    (work.parent / f"{name}.wasm.gz").write_bytes(gzip.compress(component, compresslevel=6))
    (work.parent / f"{name}.sha256").write_text(hashlib.sha256(component).hexdigest())


def build_interpreter(work: Path) -> None:
    stage(work / "interpreter", "guest/_interpreter")
    shutil.copyfile(work.parent / "stack.wasm", work / "interpreter/_stack.cpython-314-wasm32-wasi.so")
    build_component(work, "interpreter", str(CRATE / "interpreter.wit"), "interpreter")


def build_loader(work: Path) -> None:
    stage(work / "loader", "guest/_loader", "sdk/_rollout_guest", "sdk/rollout_plugin")
    shutil.copytree(CRATE / "sdk/wit", work / "wit")
    shutil.copyfile(CRATE / "loader.wit", work / "wit/loader.wit")
    build_component(work, "loader", "wit", "python-file")


def build_worker(work: Path) -> None:
    """One line: a Python string, which holds a program."""
    componentize_py(work, "--wit-path", str(CRATE / "sdk/wit"), "--world", "plugin", "bindings", "worker")
    folder = work / "worker"
    stage(folder, "guest/_worker", "sdk/_rollout_guest", "sdk/rollout_plugin")
    files = [folder / "componentize_py_types.py", *folder.glob("[_rw]*/**/*.py")]
    sources = {file.relative_to(folder).as_posix(): file.read_text(encoding="utf-8") for file in sorted(files)}
    program = f"{sources.pop('_worker/bootstrap.py')}\nstart({sources!r})"
    (work.parent / "worker.txt").write_text(f"{program!a}\n")


def main() -> None:
    with tempfile.TemporaryDirectory(dir=Path(sys.argv[1]).resolve()) as folder:
        work = Path(folder)
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:"]
        run([*install, "--target", "tools", "--requirement", str(CRATE / "requirements.txt")], work, PIP_USER="0")
        # Without an environment of its own, componentize-py adds the packages of whichever Python it finds.
        (work / "empty/lib/site-packages").mkdir(parents=True)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda build: build(work), [build_interpreter, build_loader, build_worker]))


if __name__ == "__main__":
    main()
