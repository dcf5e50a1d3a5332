import json
import os
import subprocess
import sys
import textwrap
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import ModuleType

from _rollout_guest.discovery import discover
from rollout_plugin.http import Request

SDK = Path(__file__).resolve().parent.parent
FIXTURES = SDK.parent.parent / "tests/fixtures"
PACKAGES = ".venv/lib/python3.11/site-packages"
TINY_MODEL = FIXTURES / "tiny-llama"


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


class Folder:
    """A user's folder, in which the engine takes `reward.py` as it is."""

    def __init__(self, path):
        self.path = path

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(textwrap.dedent(text))

    def command(self, *arguments, settings=()):
        flags = [f"--set=plugins.reward.{each}" for each in settings]
        return [os.environ["ROLLOUT_ENGINE"], *map(str, arguments), "--plugins=reward.py", *flags]

    def engine(self, *arguments, settings=(), **keywords):
        return run(*self.command(*arguments, settings=settings), cwd=self.path, timeout=300, **keywords)

    def run(self, source, rows=("4",), settings=(), **keywords):
        """A row that is a string is a completion, with a prompt of its own."""
        rows = [{"prompt": str(n), "completion": row} if isinstance(row, str) else row for n, row in enumerate(rows)]
        self.write({"reward.py": source, "rows.jsonl": "".join(json.dumps(row) + "\n" for row in rows)})
        return self.engine("score", "rows.jsonl", settings=settings, **keywords)

    def score(self, *arguments, **keywords):
        result = self.run(*arguments, **keywords)
        assert result.stdout, result.stderr
        return [json.loads(line)["plugins"]["reward"] for line in result.stdout.splitlines()]

    def values(self, *arguments, **keywords):
        """The scores, with the kind of each failure in its place."""
        results = self.score(*arguments, **keywords)
        return [each["error"]["kind"] if each["error"] else each["value"] for each in results]

    def refusal(self, *arguments, **keywords):
        result = self.run(*arguments, **keywords)
        assert (result.returncode, result.stdout) == (2, ""), result.stderr
        return result.stderr

    def train(self, *arguments, tasks=None, settings=()):
        """Two steps of the tiny model, into the folder `out`."""
        tasks = tasks or [{"prompt": f"Say {number}", "answer": str(number)} for number in range(20)]
        self.write({"tasks.jsonl": "".join(json.dumps(task) + "\n" for task in tasks)})
        sizes = ["max_steps=2", "prompts_per_step=2", "num_generations=4", "max_completion_length=8", "eval_tasks=2"]
        flags = [f"--set={each}" for each in (*sizes, f"model={TINY_MODEL}", "output_dir=out")]
        return self.engine("run", "--data=tasks.jsonl", *flags, *arguments, settings=settings)

    def samples(self):
        return [json.loads(line) for line in (self.path / "out/samples.jsonl").read_text().splitlines()]
