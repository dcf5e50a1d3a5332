import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import ModuleType

from _rollout_guest.discovery import discover
from rollout_plugin.http import Request

SDK = Path(__file__).resolve().parent.parent


def define(source):
    """The plugin that the build would find in this source."""
    module = ModuleType("authored")
    exec("from rollout_plugin import *\n" + source, vars(module))
    return discover(module)


def run(*command, **keywords):
    return subprocess.run([str(each) for each in command], capture_output=True, text=True, **keywords)


def build(source, out, **keywords):
    return run(sys.executable, SDK / "build.py", source, out, **keywords)


@contextmanager
def serving(respond, tls=None):
    """Gives the host of a server on loopback, which answers as `fake_http` would. For `None` it hangs up."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            headers = {name.lower(): value for name, value in self.headers.items()}
            body = self.rfile.read(int(headers.get("content-length", 0)))
            if response := respond(Request(self.command, self.path, headers=headers, body=body)):
                self.send_response(response.status)
                for header in [*response.headers, ("Content-Length", len(response.body))]:
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(response.body)

        do_POST = do_DELETE = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Component:
    def __init__(self, source, folder):
        self.folder = folder
        self.file = folder / "built.wasm"
        result = build(source, self.file)
        assert (result.returncode, result.stderr) == (0, "")

    def engine(self, *arguments):
        return run(os.environ["ROLLOUT_ENGINE"], *arguments, cwd=self.folder)

    def write(self, name, rows):
        (self.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return name

    def run(self, rows, *settings):
        # The timeout is wall-clock time, and the machine may be busy.
        flags = [f"--set=plugins.built.{each}" for each in ("timeout=60s", *settings)]
        return self.engine("score", self.write("rows.jsonl", rows), "--plugins", self.file, *flags)

    def score(self, rows, *settings):
        result = self.run(rows, *settings)
        assert result.returncode == 0, result.stderr
        return [json.loads(line)["plugins"]["built"] for line in result.stdout.splitlines()]
