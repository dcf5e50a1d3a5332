"""Explains imports that cannot work in WASM."""

import struct
import sys
import traceback
from collections.abc import Iterator
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

from . import lacks

# Refused by name, since they may not be installed, and some would fail late or hide the cause if they are.
NATIVE_PACKAGES = frozenset(
    """accelerate bitsandbytes cv2 datasets faiss jax jaxlib Levenshtein lxml matplotlib numba numpy onnxruntime orjson
    pandas peft PIL polars pyarrow pydantic_core regex safetensors scipy sentence_transformers sentencepiece sklearn
    spacy tensorflow tiktoken tokenizers torch torchaudio torchvision transformers triton trl unsloth vllm
    wandb""".split()  # noqa: SIM905
)
ADVICE = (
    f"The sandbox runs only pure Python. {lacks.WAY_OUT}. For embeddings, entailment or a judge, call the engine's "
    "models through `rollout_plugin.models`"
)


class NativeImportError(ModuleNotFoundError):
    """Being an `ImportError`, it lets a package fall back on its pure-Python code."""

    def __init__(self, name: str) -> None:
        super().__init__(f"`{name}` needs native code, which cannot run in WASM", name=name)


class KnownNative:
    """The import finder after that of the author's own modules, which may have any name."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in NATIVE_PACKAGES:
            lacks.note_import(name)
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


def explain(error: BaseException, install: str, sandboxed: bool) -> str | None:
    """What to tell the author, if an import that found nothing is behind this error."""
    for name, cause in _missing(error):
        if sandboxed and (isinstance(cause, NativeImportError) or _is_extension(name)):
            return f"{NativeImportError(name)}.{_through(error, name)}"
    name = next((name for name, cause in _missing(error) if isinstance(cause, ModuleNotFoundError)), "")
    if name.partition(".")[0] in sys.stdlib_module_names:
        return f"`{name}` is not in the standard library of this Python.{_through(error, name)}"
    return f"`{name}` is not installed. Install its package with `{install}`.{_through(error, name)}" if name else None


def is_native(error: BaseException) -> bool:
    """Whether the error is of an import that would work outside the sandbox."""
    return any(
        isinstance(cause, NativeImportError) or _is_extension(name) or name in sys.stdlib_module_names
        for name, cause in _missing(error)
    )


def _missing(error: BaseException | None) -> Iterator[tuple[str, ImportError]]:
    while isinstance(error, ImportError):
        # `from package import extension` names only the package.
        member = getattr(error, "name_from", None)
        if error.name and (member or isinstance(error, ModuleNotFoundError)):
            yield (f"{error.name}.{member}" if member else error.name), error
        error = error.__cause__ or error.__context__


def _is_extension(name: str) -> bool:
    parent, _, last = name.rpartition(".")
    roots = [Path(folder, *parent.split(".")) for folder in sys.path]
    return any(file.suffix in (".so", ".pyd") for root in roots if root.is_dir() for file in root.glob(f"{last}.*"))


def _through(error: BaseException, name: str) -> str:
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__)]
    packages = dict.fromkeys(module.partition(".")[0] for module in [*modules, name])
    chain = [each for each in packages if each not in (__package__, "importlib", "_frozen_importlib")]
    return f" It is imported by way of {' -> '.join(chain)}." if len(chain) > 2 else ""
