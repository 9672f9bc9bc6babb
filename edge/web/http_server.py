"""HTTP base classes, shared by the live page and the calibration page."""

import json
import socket
import socketserver
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

CONTENT_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript",
    ".css": "text/css",
    ".jpg": "image/jpeg",
}
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
SHARED_SCRIPT_PATH = Path(__file__).with_name("static") / "elements.js"


def load_static_files(directory: Path) -> dict[str, bytes]:
    """Return the content of the web files in `directory`, and of the shared script elements.js, by file name."""
    paths = (*directory.iterdir(), SHARED_SCRIPT_PATH)
    return {path.name: path.read_bytes() for path in paths if path.suffix in CONTENT_TYPES}


class HttpServer(ThreadingHTTPServer):
    """A threaded server on an IPv4 or IPv6 `host`. A `port` of 0 selects a free one, stored in `server_port`."""

    request_queue_size = 64

    def __init__(self, host: str, port: int, handler_class: type["RequestHandler"]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), handler_class)

    def server_bind(self) -> None:
        """Bind the socket without the reverse DNS lookup that `HTTPServer` performs."""
        socketserver.TCPServer.server_bind(self)
        self.server_port = self.server_address[1]

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Print the current exception, unless it is a socket error: a browser may disconnect at any time."""
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(request, client_address)


class RequestHandler(BaseHTTPRequestHandler):
    """Sends responses with `SECURITY_HEADERS`."""

    timeout = 10  # Seconds.

    def log_message(self, format: str, *args: Any) -> None:
        """Disable the access log, which polling would flood."""

    def send_file(self, name: str, content: bytes) -> None:
        """Send `content` with the content type of the file name `name`."""
        self.send_bytes(content, CONTENT_TYPES[Path(name).suffix])

    def send_json(self, content: object, status: HTTPStatus = HTTPStatus.OK) -> None:
        """Send `content` serialized as JSON."""
        self.send_bytes(json.dumps(content).encode(), "application/json", status)

    def send_bytes(self, content: bytes, content_type: str, status: HTTPStatus = HTTPStatus.OK) -> None:
        """Send a complete response with the body `content`."""
        headers = SECURITY_HEADERS | {"Content-Type": content_type, "Content-Length": str(len(content))}
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
