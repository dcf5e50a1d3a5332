"""Writes the wheel for `scripts/build-wheel`: pack_wheel.py BINARY VERSION FOLDER.

There is nothing to compile, so it needs no build back end. The same inputs give the same bytes.
"""

import base64
import hashlib
import platform
import re
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = [ROOT / "wheel/rollout_engine", ROOT / "sdk/python/rollout_plugin"]
# Those of the libraries that every manylinux system has which a Rust program links.
SYSTEM_LIBRARIES = re.compile(r"(lib(c|m|dl|rt|pthread|util|gcc_s)|ld-linux[-\w]*)\.so\.\d+")
OLDEST_GLIBC = 17

METADATA = """\
Metadata-Version: 2.1
Name: rollout-engine
Version: {version}
Summary: Train a language model with GRPO from sandboxed rewards, or give those rewards to TRL and verl
Requires-Python: >=3.11
Classifier: Operating System :: POSIX :: Linux
Classifier: Typing :: Typed
Description-Content-Type: text/markdown

{readme}"""


def platform_tag(binary: Path) -> str:
    """manylinux, with the glibc that the binary asks for. A build for CUDA or MPI needs more than that promises."""
    command = ["readelf", "--wide", "--dynamic", "--version-info", str(binary)]
    headers = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    libraries = re.findall(r"\(NEEDED\).*\[(.+)\]", headers)
    versions = [int(minor) for minor in re.findall(r"\bGLIBC_2\.(\d+)", headers)]
    # Packed relocations are marked by a name, and not by the version that brought them.
    versions += [36] if "GLIBC_ABI_DT_RELR" in headers else []
    if versions and all(SYSTEM_LIBRARIES.fullmatch(library) for library in libraries):
        return f"manylinux_2_{max(*versions, OLDEST_GLIBC)}_{platform.machine()}"
    return f"linux_{platform.machine()}"


def record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def pack(binary: Path, version: str, folder: Path) -> Path:
    stem = f"rollout_engine-{version}"
    tag = f"py3-none-{platform_tag(binary)}"
    command = f"{stem}.data/scripts/engine"
    record = f"{stem}.dist-info/RECORD"
    files = {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for package in PACKAGES
        for path in sorted(package.rglob("*"))
        if path.suffix in (".py", ".pyi", ".typed")
    }
    files[command] = binary.read_bytes()
    readme = (ROOT / "wheel/README.md").read_text()
    files[f"{stem}.dist-info/METADATA"] = METADATA.format(version=version, readme=readme).encode()
    wheel = f"Wheel-Version: 1.0\nGenerator: build-wheel\nRoot-Is-Purelib: false\nTag: {tag}\n"
    files[f"{stem}.dist-info/WHEEL"] = wheel.encode()
    files[record] = ("".join(record_line(name, content) for name, content in files.items()) + f"{record},,\n").encode()

    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}-{tag}.whl"
    partial = path.with_suffix(".partial")
    with zipfile.ZipFile(partial, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if name == command else 0o100644) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    # pip refuses `*.whl` if that names two versions.
    for earlier in folder.glob("rollout_engine-*.whl"):
        earlier.unlink()
    return partial.replace(path)


if __name__ == "__main__":
    print(pack(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])))
