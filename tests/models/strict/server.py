"""What the strict servers share: HTTP on loopback, the record of violations, and checks that several make."""

import hashlib
import json
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.models.strict.brain import think


class Violation(Exception):
    """A request breaks one of the provider's rules. The text is the provider's 400, or close to it."""


def require(holds, message):
    if not holds:
        raise Violation(message)


def digest(*values):
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def halves(text):
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def text_in(content):
    if isinstance(content, list):
        return "\n".join(part.get("text", "") for part in content)
    return content or ""


def subschemas(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), schema.get("items")]
    for child in [*inner, *schema.get("anyOf", []), *schema.get("allOf", []), *schema.get("oneOf", [])]:
        if isinstance(child, dict):
            yield from subschemas(child)


class StrictServer:
    """A provider has `check`, `read`, `write`, `events`, `error` and `overflow`. Use it in a `with`.

    Args:
        context: The most tokens that a request may have, at four characters each.
        brain: A function from a `Prompt` to a `Say`.
    """

    def __init__(self, context=200_000, brain=think):
        self.context, self.brain = context, brain
        self.requests, self.violations, self.signatures = [], [], []
        self.overflows = self.streams = self._count = 0
        self._lock = threading.Lock()

    def __enter__(self):
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._http.provider = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def new_id(self, prefix):
        self._count += 1
        return f"{prefix}{self._count:06}"

    def sign(self):
        """Opaque, and valid as base64."""
        self.signatures.append(digest(len(self.signatures))[:24])
        return self.signatures[-1]

    def respond(self, path, body):
        """The status, and either a JSON body or an iterator of events."""
        with self._lock:
            self.requests.append(body)
            try:
                self.check(body)
                prompt = self.read(body)
                tokens = (len(prompt.text) + len(json.dumps(body.get("tools", "")))) // 4
                if tokens > self.context:
                    self.overflows += 1
                    return 400, self.overflow(tokens)
                reply = self.write(body, self.brain(prompt), tokens)
            except Violation as violation:
                self.violations.append(str(violation))
                return 400, self.error(str(violation))
            except Exception:  # a request of a shape that no provider takes, or a fault of this server
                self.violations.append(traceback.format_exc())
                return 400, self.error("The request could not be read.")
            if body.get("stream") or "streamGenerateContent" in path:
                self.streams += 1
                return 200, self.events(reply)
            return 200, reply


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, reply = self.server.provider.respond(self.path, body)
        is_whole = isinstance(reply, dict | list)
        data = (json.dumps(reply) if is_whole else "".join(map(as_event, reply))).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if is_whole else "text/event-stream")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def as_event(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
