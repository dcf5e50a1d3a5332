"""A mock of the HTTP dialect, below the prefix /env. The action's `query` picks what goes wrong."""

import argparse
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int, default=0)
parser.add_argument("--state", choices=["kept", "shared", "none", "hidden"], default="kept")
parser.add_argument("--token")
options = parser.parse_args()

TASKS = [{"task_id": name, "difficulty": level} for name, level in [("a", "easy"), ("b", "hard"), ("c", "expert")]]
sessions: dict[str, dict[str, Any]] = {}
one_waits, others_played = threading.Event(), threading.Semaphore(0)


def pay(script: list[str], turn: int) -> dict[str, Any]:
    """A script has each turn's reward as JSON, and then "done" if its last turn ends the episode."""
    return {"observation": {}, "reward": json.loads(script[turn - 1]), "done": script[turn:] == ["done"]}


def step(session: dict[str, Any], action: dict[str, Any]) -> tuple[int, Any]:
    session["requests"] += 1
    match action.get("query"):
        case None:
            return 422, {"detail": "no query"}
        case "busy" if session["requests"] < 3:
            return 503, {"detail": "busy"}
        case "broken":
            return 400, {"detail": "runtime error"}
        case "forget":
            sessions.clear()
            return 400, {"detail": "no session"}
        case "slow":
            time.sleep(30)
        case "a" if session["requests"] == 1:
            one_waits.set()
            assert others_played.acquire(timeout=30)
        case "b" if session["requests"] == 3:
            assert one_waits.wait(timeout=30)
            others_played.release()
        case "pay":
            return 200, pay(action["script"].split(), session["requests"])
        case "hang up":
            raise ConnectionAbortedError
        case "nan":
            return 200, {"observation": {}, "reward": None, "done": True}
    info = {"requests": session["requests"], "sessions": len(sessions)}
    return 200, {"observation": {"action": action}, "reward": True, "done": action["query"] == "end", "info": info}


class Handler(BaseHTTPRequestHandler):
    def route(self, body: Any) -> tuple[int, Any]:
        if options.token and self.headers["Authorization"] != options.token:
            return 401, {"detail": f"{self.headers['Authorization']} is wrong"}
        key = self.headers["X-Session-Id"] if options.state in ("kept", "hidden") else "default"
        match self.path:
            case "/env/health" if options.state == "hidden":
                return 200, {"status": "ok", "sessions_active": len(sessions)}
            case "/env/state" if options.state == "hidden":
                pass
            case "/env/health":
                return 200, {"status": "ok"}
            case "/env/tasks":
                return 200, {"tasks": TASKS}
            case "/env/reset":
                if options.state != "none":
                    sessions[key] = {"requests": 0}
                return 200, {"observation": {"arguments": body, "hint": None}, "reward": None, "done": False}
            case "/env/state" | "/env/step" if key not in sessions:
                return 400, {"detail": "no session"}
            case "/env/state":
                return 200, sessions[key]
            case "/env/step":
                return step(sessions[key], body["action"])
        return 404, {"detail": "Not Found"}

    def do_GET(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        try:
            status, answer = self.route(body)
        except ConnectionAbortedError:
            return
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass


server = ThreadingHTTPServer(("127.0.0.1", options.port), Handler)
print(server.server_port, flush=True)
server.serve_forever()
