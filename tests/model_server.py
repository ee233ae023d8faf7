"""An OpenAI-compatible server on a loopback port, whose answers a test scripts."""

import base64
import json
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from threading import Event, Thread

from PIL import Image


def prompt_of(body):
    return body["messages"][0]["content"][1]["text"]


def image_of(body):
    url = body["messages"][0]["content"][0]["image_url"]["url"]
    return Image.open(BytesIO(base64.b64decode(url.partition(",")[2])))


def completion(text, finish="stop"):
    return 200, {"choices": [{"message": {"content": text}, "finish_reason": finish}]}


def of_a_cat(body):
    """It invents a quotation, as small models do."""
    if prompt_of(body).startswith("Translate"):
        return completion("Eine Katze.")
    return completion('A photo of a cat with a tag that reads "Felix".')


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(lambda: (200, {"data": [{"id": name} for name in self.server.models]}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.reply(lambda: self.server.answer(body))

    def reply(self, answer):
        self.server.paths.append(self.path)
        is_allowed = not self.server.key or (
            self.headers["Authorization"] == f"Bearer {self.server.key}"
        )
        status, content, *headers = answer() if is_allowed else (401, {"error": "wrong key"})
        with suppress(ConnectionError):  # The client has stopped waiting.
            self.send_response(status)
            self.send_header("Location", "/elsewhere")  # It counts only with a redirect's status.
            for name, value in dict(*headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def model_server():
    """`answer` takes a request's body, and gives a status, JSON and perhaps headers.

    It may wait for `closing`.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.closing = f"http://127.0.0.1:{server.server_port}", Event()
        server.models, server.key, server.answer = ["only"], None, of_a_cat
        server.paths, server.bodies = [], []
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
