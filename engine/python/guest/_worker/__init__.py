"""Runs a plugin in the user's own Python, outside the sandbox, behind the SDK's own exports.

| module | job |
|---|---|
| `bootstrap` | imports all the rest from memory, so that nothing has to be installed |
| `guard` | the parent of each worker, which ends it once the engine hangs up |
| `connection` | lines of JSON to and from the engine, and what the worker printed |
| `imports` | the WIT imports, as requests to the engine |
| `app` | the engine's requests |
"""
