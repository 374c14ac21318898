"""A receiver of webhooks on loopback."""

import base64
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

SECRET = "whsec_" + base64.b64encode(b"a key that only tests have, ever").decode()


@dataclass
class Received:
    path: str
    headers: dict[str, str]
    raw: bytes

    @property
    def id(self):
        return self.headers["webhook-id"]

    @property
    def body(self):
        return json.loads(self.raw)

    def verified(self, secret=SECRET):
        return Webhook(secret).verify(self.raw, self.headers)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        status, headers = self.server.replies.pop(0) if self.server.replies else (200, {})
        self.server.got.append(Received(self.path, dict(self.headers), raw))
        self.server.answers.wait()
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """Gives its `replies` in turn, each a status and headers, and then 200. It hangs while `answers` is clear."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hooks"
        self.got, self.replies, self.answers = [], [], threading.Event()
        self.answers.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answers.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A sender that has given up on a try has closed its connection."""
