"""Builds a Python plugin into a component: `python3 build.py SOURCE OUT`.

SOURCE is a folder with a pyproject.toml, or one .py file. The exit status is 2 for a mistake in it.
"""

import sys

if sys.version_info < (3, 11):  # noqa: UP036
    print("error: building a plugin needs Python 3.11 or later as `python3`", file=sys.stderr)
    sys.exit(2)

import json
import os
import re
import shlex
import shutil
import site
import subprocess
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

SDK = Path(__file__).resolve().parent
TOOLCHAIN = "componentize-py==0.25.1"


class Mistake(Exception):
    """Something for the author to put right."""


@dataclass
class Source:
    name: str
    version: str
    folders: list[Path]
    module: str
    file: Path


def read_project(folder: Path) -> Source:
    path = folder / "pyproject.toml"
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise Mistake(f"cannot read {path}: {error}") from None
    project = settings.get("project", {})
    module = str(settings.get("tool", {}).get("rollout", {}).get("module", "plugin"))
    folders = [each for each in (folder, folder / "src") if each.is_dir()]
    stem = module.replace(".", "/")
    for file in (each / name for each in folders for name in (f"{stem}.py", f"{stem}/__init__.py")):
        if file.is_file():
            name, version = project.get("name", folder.name), project.get("version", "0.0.0")
            return Source(str(name), str(version), folders, module, file)
    raise Mistake(
        f'there is no {stem}.py: name the plugin\'s module in pyproject.toml, as [tool.rollout] module = "NAME"'
    )


def stage_file(file: Path, folder: Path) -> Source:
    """Copies a file and the neighbours that it imports, since its folder may hold anything."""
    folder.mkdir()
    pending = [Path(shutil.copyfile(file, folder / file.name))]
    while pending:
        lines = re.findall(r"\b(?:from|import)\s.*", pending.pop().read_text(encoding="utf-8", errors="replace"))
        for name in set(re.findall(r"\w+", " ".join(lines))) - {"rollout_plugin"}:
            if (file.parent / name / "__init__.py").is_file() and not (folder / name).exists():
                pending += Path(shutil.copytree(file.parent / name, folder / name)).rglob("*.py")
            elif (file.parent / f"{name}.py").is_file() and not (folder / f"{name}.py").exists():
                pending.append(Path(shutil.copyfile(file.parent / f"{name}.py", folder / f"{name}.py")))
    return Source(file.stem, "0.0.0", [folder], file.stem.replace(".", "_"), folder / file.name)


def find_environment(home: Path) -> Path | None:
    """The project's virtual environment, or else the active one."""
    candidates = [home / ".venv", home / "venv", *map(Path, filter(None, [os.environ.get("VIRTUAL_ENV")]))]
    return next((each.absolute() for each in candidates if (each / "pyvenv.cfg").is_file()), None)


def package_folders(environment: Path | None) -> list[Path]:
    if environment:
        return [*environment.glob("lib/*/site-packages"), *environment.glob("Lib/site-packages")]
    folders = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()
    return [Path(folder) for folder in folders if os.path.isdir(folder)]


def install_command(home: Path, environment: Path | None, package: str) -> str:
    if environment:
        return shlex.join([str(environment / "bin/python"), "-m", "pip", "install", package])
    folder = shlex.quote(str(home / ".venv"))
    return f"python3 -m venv {folder} && {folder}/bin/pip install {package}"


def find_toolchain(home: Path, environment: Path | None) -> str:
    folders = [environment / "bin", environment / "Scripts"] if environment else []
    path = os.pathsep.join([*map(str, folders), *os.get_exec_path(), os.path.dirname(sys.executable)])
    if tool := shutil.which("componentize-py", path=path):
        return os.path.abspath(tool)
    raise Mistake(
        f"componentize-py is not installed. Install it with:\n  {install_command(home, environment, TOOLCHAIN)}"
    )


def build(path: Path, out: Path, temporary: Path) -> int:
    if path.is_dir():
        home, source = path, read_project(path)
    elif path.is_file() and path.suffix == ".py":
        home, source = path.parent, stage_file(path, temporary / "source")
    else:
        raise Mistake("expected a .py file, or a folder with a pyproject.toml")
    environment = find_environment(home)
    toolchain = find_toolchain(home, environment)
    packages = package_folders(environment)

    stage = temporary / "stage"
    for package in ("rollout_plugin", "_rollout_guest"):
        shutil.copytree(SDK / package, stage / package, ignore=shutil.ignore_patterns("__pycache__"))
    # The guest sees each folder under its position in this list, so no path of this machine reaches the component.
    mounts = [stage, *source.folders, *packages]
    own = {f"/{mounts.index(folder)}": folder for folder in source.folders}
    mount = [name for name, folder in own.items() if source.file.is_relative_to(folder)][-1]
    manifest = {
        "name": source.name,
        "version": source.version,
        "source": {
            "module": source.module,
            "file": f"{mount}/{source.file.relative_to(own[mount]).as_posix()}",
            "own_folders": list(own),
            "install": "<install>",
        },
    }
    (stage / "manifest.json").write_text(json.dumps(manifest))

    # Without an environment of its own, componentize-py adds the packages of whichever Python it finds.
    (temporary / "empty/lib/site-packages").mkdir(parents=True)
    variables = {**os.environ, "VIRTUAL_ENV": str(temporary / "empty"), "RUST_BACKTRACE": "0"}
    command = [toolchain, "--quiet", "--wit-path", str(SDK / "wit"), "--world", "plugin", "componentize"]
    command += [f"--python-path={folder}" for folder in mounts]
    command += ["--output", str(temporary / "plugin.wasm"), "_rollout_guest.app"]
    result = subprocess.run(command, env=variables, cwd=temporary, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if (stage / "error.txt").exists():
        install = install_command(home, environment, "NAME")
        raise Mistake((stage / "error.txt").read_text(encoding="utf-8").replace("<install>", install))
    if result.returncode != 0:
        print(result.stdout.decode(errors="replace"), file=sys.stderr)
        print(f"error: {toolchain} failed. This SDK is tested with {TOOLCHAIN}", file=sys.stderr)
        return 1
    shutil.copyfile(temporary / "plugin.wasm", out)
    return 0


def main() -> int:
    if len(sys.argv) != 3:
        print("usage: python3 build.py SOURCE OUT", file=sys.stderr)
        return 2
    try:
        with tempfile.TemporaryDirectory(prefix="rollout-build-") as temporary:
            return build(Path(os.path.abspath(sys.argv[1])), Path(sys.argv[2]), Path(temporary))
    except Mistake as mistake:
        print(f"error: {sys.argv[1]}: {mistake}", file=sys.stderr)
        return 2
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
