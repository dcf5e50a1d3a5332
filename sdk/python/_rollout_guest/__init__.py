"""What runs inside a component, around the author's code. None of it is public.

componentize-py imports `app` once, at build time, and saves the interpreter's memory. Every instance starts from
that snapshot, with no files, and pays for each page that it writes to. So all that can be done at import is.
"""

import sys

# The author's folders are mounted writable during the build.
sys.dont_write_bytecode = True


class BuildError(Exception):
    """A mistake of the author's, to be shown without a traceback."""
