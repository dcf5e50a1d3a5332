"""The module that componentize-py imports. The state that it leaves is the snapshot."""

import io
import json
import sys
from pathlib import Path

from . import BuildError, archive, snapshot
from .exports import Demonstrations, Environment, Lifecycle, Loaded, Reward, Tasks
from .loading import Source, load
from .own_modules import OwnModules

__all__ = ["Demonstrations", "Environment", "Lifecycle", "Reward", "Tasks"]

# build.py puts the manifest here, and looks here for an error.
_STAGE = Path(__file__).parent.parent


def _build() -> None:
    manifest = json.loads((_STAGE / "manifest.json").read_bytes())
    snapshot.prepare()
    try:
        definition = load(Source(**manifest["source"]))
    except BuildError as error:
        # Not by `open`, which now writes to the log.
        with io.FileIO(_STAGE / "error.txt", "w") as file:
            file.write(str(error).encode(errors="replace"))
        raise
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, OwnModules)]
    archive.install().add_imported()
    snapshot.connect()
    Loaded.name, Loaded.version, Loaded.definition = manifest["name"], manifest["version"], definition


_build()
snapshot.freeze()
