"""A real S3 server on loopback, and a proxy that injects faults."""

import contextlib
import http.client
import http.server
import threading
from typing import NamedTuple

from benchmarks.s3_server import BUCKET, build_s3_environment, create_client


class ObjectStore:
    def __init__(self, port):
        self.port = port
        self.client = create_client(port)
        self.env = build_s3_environment(port)

    def put(self, key, content):
        self.client.put_object(Bucket=BUCKET, Key=key, Body=content)

    def list_keys(self, prefix):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def upload(self, directory, prefix):
        for file in filter(lambda path: path.is_file(), directory.rglob("*")):
            self.put(f"{prefix}/{file.relative_to(directory)}", file.read_bytes())
        return f"s3://{BUCKET}/{prefix}"

    def download(self, prefix, directory):
        for key in self.list_keys(f"{prefix}/"):
            file = directory / key.removeprefix(f"{prefix}/")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(self.get(key))
        return directory

    def get(self, key):
        return self.client.get_object(Bucket=BUCKET, Key=key)["Body"].read()


class Response(NamedTuple):
    status: int
    body: bytes
    headers: tuple = ()


def create_error_response(status, code):
    return Response(status, f"<Error><Code>{code}</Code><Message>Injected fault.</Message></Error>".encode())


class Proxy(http.server.ThreadingHTTPServer):
    """`handler(request, forward)` returns a Response, or None to drop the connection. `forward()` calls the store."""

    request_queue_size = 256

    def __init__(self, store):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.store = store
        self.env = build_s3_environment(self.server_port)
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.handler = lambda request, forward: forward()
        self.requests = []

    def handle_error(self, request, client_address):
        """Ignore connection errors, since tests terminate clients."""


class _RequestHandler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))

        def forward():
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.store.port)) as store:
                store.request(self.command, self.path, body, dict(self.headers))
                response = store.getresponse()
                return Response(response.status, response.read(), response.getheaders())

        self.server.requests.append((self.command, self.path))
        response = self.server.handler(self, forward)
        if response is None:
            self.close_connection = True
            return
        self.send_response_only(response.status)
        for name, value in ({"Content-Length": len(response.body)} | dict(response.headers)).items():
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else response.body)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET
