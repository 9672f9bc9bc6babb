"""Serves the live page, /metrics and /health.

Static files are public; everything else is access-controlled. With `web.token`, a request must carry the token.
Without one, the server listens on loopback and requires a loopback name in the Host header, which prevents DNS
rebinding. Cross-site requests are always rejected.
"""

import functools
import logging
import re
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder

from edge.config.integrations import WebConfig, is_loopback
from edge.config.rig import ClassificationRig, DetectionRig
from edge.errors import FewviewError
from edge.web.dashboard_state import DashboardState
from edge.web.floor_map import describe_scene
from edge.web.http_server import HttpServer, RequestHandler, load_static_files
from edge.web.metrics import MetricsCollector
from edge.web.preview import compute_preview_size, render_preview

logger = logging.getLogger(__name__)

DEFAULT_PORT = 8643
STATIC_DIRECTORY = Path(__file__).with_name("static")
SHUTDOWN_POLL_INTERVAL_S = 0.25
PREVIEW_PATH_PATTERN = re.compile(r"view(?P<camera_index>[0-9]{1,2})\.jpg")


@contextmanager
def serve_dashboard(rig: DetectionRig | ClassificationRig, config: WebConfig) -> Iterator[DashboardState]:
    """Run the server on a background thread, and yield the state that the tick loop must update."""
    with _create_server(rig, config) as server:
        thread = threading.Thread(
            target=server.serve_forever, args=(SHUTDOWN_POLL_INTERVAL_S,), name="live page", daemon=True
        )
        thread.start()
        url_host = f"[{config.host}]" if ":" in config.host else config.host
        logger.info("The live page is at http://%s:%d/", url_host, server.server_port)
        try:
            yield server.state
        finally:
            server.shutdown()


def _create_server(rig: DetectionRig | ClassificationRig, config: WebConfig) -> "_DashboardServer":
    """Bind to `config.port` or, if that is None, to `DEFAULT_PORT` with a fallback to any free port."""
    candidate_ports = (DEFAULT_PORT, 0) if config.port is None else (config.port,)
    for port in candidate_ports:
        try:
            return _DashboardServer(rig, config, port)
        except OSError as error:
            reason = error.strerror
    raise FewviewError(
        f"The live page cannot listen on {config.host}, port {port}: {reason}. Change `web` in the rig file."
    )


class _DashboardServer(HttpServer):
    def __init__(self, rig: DetectionRig | ClassificationRig, config: WebConfig, port: int) -> None:
        super().__init__(config.host, port, _DashboardHandler)
        self.rig = rig
        self.token = config.token
        self.state = DashboardState(rig.camera_ids)
        self.static_files = load_static_files(STATIC_DIRECTORY)
        self.run_id = secrets.token_hex(4)  # An open page reloads when this changes, since the rig may have changed.
        self.registry = CollectorRegistry()
        self.registry.register(MetricsCollector(self.state))
        ProcessCollector(registry=self.registry)

    @functools.cached_property
    def scene(self) -> dict[str, Any]:
        return describe_scene(self.rig)


class _DashboardHandler(RequestHandler):
    server: _DashboardServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        server = self.server
        path = self.path.partition("?")[0].removeprefix("/") or "index.html"
        if path in server.static_files:
            self.send_file(path, server.static_files[path])
        elif error_status := self._check_access():
            self.send_json({"error": error_status.phrase}, error_status)
        elif path == "scene":
            self.send_json(server.scene)
        elif path == "state":
            self.send_json(server.state.create_snapshot() | {"run_id": server.run_id})
        elif path == "health":
            self._send_health()
        elif path == "metrics":
            encode_metrics, content_type = choose_encoder(self.headers.get("Accept", ""))
            self.send_bytes(encode_metrics(server.registry), content_type)
        elif camera_id := self._parse_preview_path(path):
            self._send_preview(camera_id)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _check_access(self) -> HTTPStatus | None:
        """Return the status with which to reject the request, or None if it is allowed."""
        if self.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            return HTTPStatus.FORBIDDEN
        if self.server.token is not None:
            actual = self.headers.get("Authorization", "")
            expected = f"Bearer {self.server.token.get_secret_value()}"
            return None if secrets.compare_digest(actual.encode(), expected.encode()) else HTTPStatus.UNAUTHORIZED
        host = re.sub(r":\d+$", "", self.headers.get("Host", "")).strip("[]")
        return None if is_loopback(host) else HTTPStatus.FORBIDDEN

    def _parse_preview_path(self, path: str) -> str | None:
        """Return the id of the camera whose preview is at `path`, or None."""
        match = PREVIEW_PATH_PATTERN.fullmatch(path)
        if match is None:
            return None
        camera_ids = self.server.rig.camera_ids
        camera_index = int(match["camera_index"])
        return camera_ids[camera_index] if camera_index < len(camera_ids) else None

    def _send_health(self) -> None:
        status = self.server.state.status
        is_healthy = status in ("online", "degraded")
        self.send_json({"status": status}, HTTPStatus.OK if is_healthy else HTTPStatus.SERVICE_UNAVAILABLE)

    def _send_preview(self, camera_id: str) -> None:
        rig = self.server.rig
        image, message = self.server.state.request_image(camera_id, compute_preview_size(rig, camera_id))
        if image is None:
            self.send_bytes(b"", "image/jpeg", HTTPStatus.NO_CONTENT)
        else:
            self.send_bytes(render_preview(rig, camera_id, image, message), "image/jpeg")
