"""Explains imports that cannot work in WASM."""

import os
import struct
import sys
import traceback
from collections.abc import Sequence
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

# Refused by name, since they may not be installed, and some would fail late or hide the cause if they are.
_NATIVE_PACKAGES = frozenset(
    """accelerate bitsandbytes cv2 datasets faiss jax jaxlib Levenshtein lxml matplotlib numba numpy onnxruntime orjson
    pandas peft PIL polars pyarrow pydantic_core regex safetensors scipy sentence_transformers sentencepiece sklearn
    spacy tensorflow tiktoken tokenizers torch torchaudio torchvision transformers triton trl unsloth vllm""".split()  # noqa: SIM905
)
_ADVICE = (
    "A plugin can use only pure Python. For embeddings, entailment or a judge, call the engine's models "
    "through `rollout_plugin.models`"
)


class NativeImportError(ModuleNotFoundError):
    """Being an `ImportError`, it lets a package fall back on its pure-Python code."""

    def __init__(self, name: str) -> None:
        super().__init__(f"`{name}` needs native code, which cannot run in WASM. {_ADVICE}", name=name)


class KnownNative:
    """The first import finder. The author's own modules may have any name."""

    def __init__(self, own_folders: Sequence[str]) -> None:
        self.refused = _NATIVE_PACKAGES - {Path(name).stem for folder in own_folders for name in os.listdir(folder)}

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self.refused:
            raise NativeImportError(name)
        if name == "sympy.external.gmpy":
            _lend_ctypes()


def _lend_ctypes() -> None:
    """SymPy is pure Python but for `ctypes.sizeof(c_long)`. Other packages must still find no `ctypes`."""

    def sizeof(code: str) -> int:
        sys.modules.pop("ctypes", None)
        return struct.calcsize(code)

    sys.modules["ctypes"] = ModuleType("ctypes")
    vars(sys.modules["ctypes"]).update(c_long="l", sizeof=sizeof)


def ignore_extensions() -> None:
    """The interpreter would try to load this machine's `.abi3.so` files, and fail without naming them."""
    sys.path_hooks[:] = [FileFinder.path_hook((SourceFileLoader, SOURCE_SUFFIXES))]
    sys.path_importer_cache.clear()


def explain(error: BaseException, install: str) -> str | None:
    """What to tell the author, if an import that found nothing is behind this error."""
    cause: BaseException | None = error
    missing = []
    while isinstance(cause, ImportError):
        # `from package import extension` names only the package.
        member = getattr(cause, "name_from", None)
        if cause.name and (member or isinstance(cause, ModuleNotFoundError)):
            name = f"{cause.name}.{member}" if member else cause.name
            if isinstance(cause, NativeImportError) or _is_extension(name):
                return f"{NativeImportError(name)}.{_through(error, name)}"
            missing += [] if member else [name]
        cause = cause.__cause__ or cause.__context__
    if not missing:
        return None
    name = missing[0]
    if name.partition(".")[0] in sys.stdlib_module_names:
        return f"`{name}` is not in the standard library of Python for WASM. {_ADVICE}.{_through(error, name)}"
    return f"`{name}` is not installed. Install its package with `{install}`. {_ADVICE}.{_through(error, name)}"


def _is_extension(name: str) -> bool:
    parent, _, last = name.rpartition(".")
    roots = [Path(folder, *parent.split(".")) for folder in sys.path]
    return any(file.suffix in (".so", ".pyd") for root in roots if root.is_dir() for file in root.glob(f"{last}.*"))


def _through(error: BaseException, name: str) -> str:
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__)]
    packages = dict.fromkeys(module.partition(".")[0] for module in [*modules, name])
    chain = [each for each in packages if each not in (__package__, "importlib", "_frozen_importlib")]
    return f" It is imported by way of {' -> '.join(chain)}." if len(chain) > 2 else ""
