"""How the module tells its user of trouble."""

import logging

log = logging.getLogger("rollout_engine")


class EngineError(RuntimeError):
    """The engine cannot start or go on, a row cannot be read, or a plugin's failures would end a run."""
