"""What runs inside a component, around the author's code. None of it is public.

componentize-py imports `app` once, at build time, and saves the interpreter's memory. Every instance starts from
that snapshot, with no files, and pays for each page that it writes to. So all that can be done at import is.
The engine does the same for a Python file that is given as it is, and its worker processes run the same exports.

| module | job |
|---|---|
| `app`, `snapshot`, `preload`, `archive` | the state that instances start from |
| `loading`, `own_modules`, `native` | importing the author's code, and what stands in its way |
| `statements`, `changes`, `configuring`, `syntax` | which of a file's statements its rewards need |
| `origins`, `libraries`, `neighbours` | what a call does to the values that it is given |
| `training_script`, `weights` | what a script gives its trainer |
| `discovery`, `trl`, `trl_text`, `expert`, `settings` | from the module's names to a plugin |
| `exports`, `wire`, `results`, `tracebacks`, `host` | the contract's calls, in both directions |
| `lacks`, `failed_imports`, `log_files`, `timeouts`, `coroutines`, `randomness` | in place of an operating system |
"""

import sys

# The author's folders are mounted writable during the build.
sys.dont_write_bytecode = True


class BuildError(Exception):
    """A mistake of the author's, to be shown without a traceback."""
