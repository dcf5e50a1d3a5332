"""Formats an exception for its author."""

import re
import sys
import traceback

_SDK_FILE = re.compile(r"/(_rollout_guest|rollout_plugin)/|^<frozen importlib|^/python/asyncio/")
# In a component, each folder is mounted under a number, and the standard library under /python.
_MOUNT = re.compile(r'(?<=File ")/((packages/)?\d+/|python/)?' if sys.platform == "wasi" else r"(?!)")


def describe(error: BaseException) -> str:
    """The exception in one line, since a summary may show no more, and then its traceback."""
    report = traceback.TracebackException.from_exception(error, lookup_lines=False)
    pending = [report]
    while pending:
        each = pending.pop()
        each.stack[:] = [frame for frame in each.stack if not _SDK_FILE.search(frame.filename)]
        pending += filter(None, [each.__cause__, each.__context__, *(each.exceptions or ())])
    text = _MOUNT.sub("", "".join(report.format())).rstrip()
    headline = f"{type(error).__name__}: {report}".partition("\n")[0].removesuffix(": ")
    return f"{headline}\n{text}" if report.stack else text
