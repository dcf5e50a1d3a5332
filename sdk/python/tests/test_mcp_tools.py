"""The example whose tools are an MCP server's, against a strict stand-in for its server.py."""

import json
import os
import runpy

import pytest
from support import SDK, run, serving

from rollout_plugin import Failure, Message, Task
from rollout_plugin.http import Response
from rollout_plugin.testing import fake_http

EXAMPLE = SDK / "examples/mcp-tools"
McpTools = runpy.run_path(str(EXAMPLE / "plugin.py"))["McpTools"]
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
# Older than the example asks for, so it has to take the server's.
VERSION = "2025-06-18"


class Server:
    def __init__(self, streams):
        self.streams = streams
        self.sessions = []

    def __call__(self, request):
        assert request.headers["accept"] == "application/json, text/event-stream"
        message = request.json() if request.method == "POST" else {"method": "close"}
        if message["method"] == "initialize":
            self.sessions.append("new")
            headers = [("Mcp-Session-Id", str(len(self.sessions) - 1))]
            return self.respond(message, {"result": {"protocolVersion": VERSION}}, headers)
        assert request.headers["mcp-protocol-version"] == VERSION
        session = int(request.headers["mcp-session-id"])
        if "id" not in message:
            self.sessions[session] = {"notifications/initialized": "open", "close": "closed"}[message["method"]]
            return Response(202)
        assert self.sessions[session] == "open"
        return self.respond(message, self.answer(message["method"], message["params"]), [])

    def answer(self, method, params):
        if method == "tools/list":
            last = {"tools": [{"name": "multiply", "description": "Multiplies.", "inputSchema": SCHEMA}]}
            return {"result": last if params.get("cursor") == "next" else {"tools": [], "nextCursor": "next"}}
        if params["name"] != "multiply":
            return {"error": {"code": -32602, "message": "Unknown tool"}}
        if params["arguments"].keys() != {"a", "b"}:
            return {"result": {"isError": True, "content": [{"type": "text", "text": "Wrong arguments"}]}}
        product = params["arguments"]["a"] * params["arguments"]["b"]
        return {"result": {"content": [{"type": "text", "text": str(product)}]}}

    def respond(self, message, answer, headers):
        body = json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer})
        if self.streams:
            progress = json.dumps({"jsonrpc": "2.0", "method": "notifications/progress"})
            body = f"id: 0\r\ndata:\r\n\r\n: ping\r\n\r\ndata: {progress}\r\n\r\nevent: message\r\ndata: {body}\r\n\r\n"
        kind = "text/event-stream" if self.streams else "application/json"
        return Response(200, body.encode(), headers=[*headers, ("Content-Type", kind)])


def calling(name, **arguments):
    call = {"type": "function", "id": "call-1", "function": {"name": name, "arguments": arguments}}
    return Message("assistant", "", extra={"tool_calls": [call]})


@pytest.mark.parametrize("streams", [False, True])
def test_an_episode_offers_the_servers_tools_and_calls_them(streams):
    server = Server(streams)
    episode = McpTools()
    with fake_http(server):
        opening = episode.reset(Task("1", "6 * 7?"), 0)
        right = episode.step(calling("multiply", a=6, b=7), "stop")
        wrong = episode.step(calling("divide"), "stop")
        last = episode.step(Message("assistant", "42"), "stop")
        outcome = episode.finish("stop")
    function = {"name": "multiply", "description": "Multiplies.", "parameters": SCHEMA}
    assert opening.tools == [{"type": "function", "function": function}]
    assert right.messages == [Message("tool", "42", extra={"name": "multiply", "tool_call_id": "call-1"})]
    assert [turn.done for turn in (right, wrong, last)] == [False, False, True]
    assert wrong.messages[0].content == "Unknown tool"
    assert outcome.metrics == {"tool_calls": 2, "tool_errors": 1}
    assert server.sessions == ["closed"]


def test_a_server_that_is_down_is_not_the_models_fault():
    episode = McpTools()
    with fake_http(Server(streams=False)):
        episode.reset(Task("1", "6 * 7?"), 0)
    with fake_http(lambda request: Response(503)), pytest.raises(Failure) as caught:
        episode.step(calling("multiply", a=6, b=7), "stop")
    assert caught.value.kind == "unavailable"


def test_its_cases_pass_in_the_engine(tmp_path):
    server = Server(streams=True)
    with serving(server) as host:
        settings = ["timeout=60s", f"config.url=http://{host}/mcp", f'http=["{host}"]']
        flags = [f"--set=plugins.plugin.{each}" for each in settings]
        result = run(os.environ["ROLLOUT_ENGINE"], "plugin", "test", EXAMPLE / "plugin.py", *flags, cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert server.sessions == ["closed", "closed"]
