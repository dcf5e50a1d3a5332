"""`python -m rollout_engine` is the `engine` command, where that is not on the path."""

import os
import sys

from . import EngineError, find_engine

if __name__ == "__main__":
    try:
        os.execv(find_engine(), ["engine", *sys.argv[1:]])
    except (EngineError, OSError) as error:
        sys.exit(f"error: {error}")
