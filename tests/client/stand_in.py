"""A scripted HTTP server, for the faults that a real service cannot be made to show on demand."""

import json
import threading
from collections import defaultdict, deque
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

HANG_UP = object()
NOW = "2026-01-01T00:00:00Z"


@dataclass
class Seen:
    route: str
    query: dict
    headers: dict
    body: bytes


@dataclass
class StandIn:
    url: str = ""
    seen: list = field(default_factory=list)
    script: dict = field(default_factory=lambda: defaultdict(deque))

    def answer(self, route, *answers):
        """Answer `METHOD /path` with each in turn, then with the last for good.

        An answer is a body, (status, body), (status, body, headers), HANG_UP, or a function of the request.
        """
        self.script[route] = deque(answers)

    def requests(self, route):
        return [request for request in self.seen if request.route == route]


def job(state="succeeded", id="job_1", **fields):
    empty = dict.fromkeys(["verdict", "headline", "progress", "error", "started_at", "finished_at"])
    return empty | {"id": id, "kind": "fairness", "state": state, "request": {}, "created_at": NOW} | fields


def upload(sha256="0", id="dataset_1"):
    return {"id": id, "name": "table.csv", "size": 1, "sha256": sha256, "created_at": NOW}


def page(*items, next_cursor=None):
    return {"items": items, "next_cursor": next_cursor}


def problem(status, detail="refused", headers=None):
    return status, {"title": "Refused", "status": status, "detail": detail}, headers or {}


def report(artefacts=()):
    return {
        "job_id": "job_1",
        "kind": "fairness",
        "verdict": None,
        "headline": "",
        "checks": [],
        "notes": [],
        "seconds": 0,
        "result": {},
        "artefacts": artefacts,
        "inputs": {},
        "parameters": {},
        "seed": 0,
        "versions": {},
        "device": "cpu",
        "created_at": NOW,
    }


@contextmanager
def serving():
    stand_in = StandIn()

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            address = urlsplit(self.path)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = Seen(
                f"{self.command} {address.path}", dict(parse_qsl(address.query)), dict(self.headers), body
            )
            stand_in.seen.append(request)
            answers = stand_in.script[request.route] or [problem(404)]
            answer = answers.popleft() if len(answers) > 1 else answers[0]
            answer = answer(request) if callable(answer) else answer
            if answer is HANG_UP:
                return
            status, content, headers = (*answer, {})[:3] if isinstance(answer, tuple) else (200, answer, {})
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            for name, value in ({"Content-Length": len(content)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_HEAD = do_POST = do_DELETE = respond  # noqa: N815

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        stand_in.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield stand_in
        finally:
            server.shutdown()
