"""An environment whose tools are those of an MCP server, over streamable HTTP.

Each episode has a session of its own, and ends with a reply that calls no tool. It pays nothing itself: reward plugins
score the last reply.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from rollout_plugin import Environment, Failure, Message, Opening, Outcome, Task, Turn, http

PROTOCOL_VERSION = "2025-11-25"


class McpTools(Environment):
    needs = ("http",)

    def __init__(self, url: str = "http://localhost:8000/mcp", max_output: int = 2000) -> None:
        self.session = Session(url)
        self.max_output = max_output
        self.calls = 0
        self.errors = 0

    def reset(self, task: Task, seed: int) -> Opening:
        self.session.open()
        prompt = [Message("user", task.prompt)] if isinstance(task.prompt, str) else task.prompt
        return Opening(prompt, tools=[as_function(tool) for tool in self.session.tools()])

    def step(self, reply: Message, stop_reason: str) -> Turn:
        answers = [self.answer(call) for call in reply.extra.get("tool_calls") or ()]
        return Turn(answers, done=not answers)

    def finish(self, stop_reason: str) -> Outcome:
        self.session.close()
        return Outcome(metrics={"tool_calls": self.calls, "tool_errors": self.errors})

    def answer(self, call: Mapping[str, Any]) -> Message:
        """A wrong call is the model's mistake, so it is told, and the episode goes on."""
        name = call["function"]["name"]
        try:
            result = self.session.ask("tools/call", name=name, arguments=call["function"].get("arguments") or {})
        except RpcError as error:
            result = {"isError": True, "content": [{"type": "text", "text": error.message}]}
        self.calls += 1
        self.errors += bool(result.get("isError"))
        text = "\n".join(part.get("text", f"[{part['type']}]") for part in result["content"])
        extra = {"name": name, "tool_call_id": call["id"]} if "id" in call else {"name": name}
        return Message("tool", text[: self.max_output], extra=extra)


def as_function(tool: Mapping[str, Any]) -> dict[str, Any]:
    function = {"name": tool["name"], "description": tool.get("description", ""), "parameters": tool["inputSchema"]}
    return {"type": "function", "function": function}


class RpcError(Failure):
    """The server refused a request."""


class Session:
    def __init__(self, url: str) -> None:
        self.url = url
        self.headers = {"accept": "application/json, text/event-stream"}
        self.requests = 0

    def open(self) -> None:
        client = {"name": "mcp-tools", "version": "0.1.0"}
        server = self.ask("initialize", protocolVersion=PROTOCOL_VERSION, capabilities={}, clientInfo=client)
        self.headers["mcp-protocol-version"] = server["protocolVersion"]
        self.post({"method": "notifications/initialized"}).raise_for_status()

    def tools(self) -> Iterator[Mapping[str, Any]]:
        page = self.ask("tools/list")
        yield from page["tools"]
        while page.get("nextCursor"):
            page = self.ask("tools/list", cursor=page["nextCursor"])
            yield from page["tools"]

    def ask(self, method: str, **params: object) -> Any:
        self.requests += 1
        response = self.post({"id": self.requests, "method": method, "params": params}).raise_for_status()
        if session := response.header("mcp-session-id"):
            self.headers["mcp-session-id"] = session
        for message in messages_in(response):
            # Notifications, and the server's own requests, may come first.
            if message.get("id") == self.requests and "method" not in message:
                if "error" in message:
                    raise RpcError("plugin", message["error"]["message"])
                return message["result"]
        raise Failure.unavailable(f"the MCP server did not answer `{method}`")

    def close(self) -> None:
        # A server may refuse this, and then ends the session in its own time.
        if "mcp-session-id" in self.headers:
            http.request("DELETE", self.url, headers=self.headers)

    def post(self, message: Mapping[str, object]) -> http.Response:
        return http.post(self.url, headers=self.headers, json={"jsonrpc": "2.0", **message})


def messages_in(response: http.Response) -> Iterator[Any]:
    """A server answers with one JSON object, or with server-sent events that each hold one."""
    if not (response.header("content-type") or "").startswith("text/event-stream"):
        yield response.json()
        return
    for event in re.sub("\r\n?", "\n", response.text).split("\n\n"):
        data = "\n".join(line.removeprefix("data:") for line in event.split("\n") if line.startswith("data:"))
        if data.strip():
            yield json.loads(data)
