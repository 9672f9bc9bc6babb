"""The HTTP server of the calibration page.

It listens on loopback, and every URL starts with a random token, so that other users and websites cannot access it.
"""

import secrets
import threading
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from edge.calibration.annotations import Annotations
from edge.calibration.session import CalibrationSession
from edge.errors import FewviewError
from edge.imaging.image_io import encode_image, get_image_size
from edge.web.http_server import HttpServer, RequestHandler, load_static_files

STATIC_DIRECTORY = Path(__file__).with_name("static")
HOST = "127.0.0.1"
TOKEN_BYTES = 16
MAX_REQUEST_BYTES = 1_000_000
JPEG_QUALITY = 95


class CalibrationServer(HttpServer):
    """Serves the static files and images, `GET session`, `POST solve` and `POST save`, all relative to `url`."""

    def __init__(
        self, port: int, session: CalibrationSession, images: Mapping[str, np.ndarray], plan_image: np.ndarray | None
    ) -> None:
        super().__init__(HOST, port, _CalibrationRequestHandler)
        self.session = session
        self.session_lock = threading.Lock()
        self.path_prefix = f"/{secrets.token_urlsafe(TOKEN_BYTES)}/"
        self.plan_size = None if plan_image is None else get_image_size(plan_image)
        self.files = load_static_files(STATIC_DIRECTORY)
        for camera_index, image in enumerate(images.values()):
            self.files[f"view{camera_index}.jpg"] = encode_image(".jpg", image, JPEG_QUALITY)
        if plan_image is not None:
            self.files["plan.jpg"] = encode_image(".jpg", plan_image, JPEG_QUALITY)

    @property
    def url(self) -> str:
        """The page's URL, including the token."""
        return f"http://{HOST}:{self.server_port}{self.path_prefix}"

    def describe_session(self) -> dict[str, Any]:
        """Return the page's initial state."""
        return {
            "cameras": [{"id": camera_id, "size": size} for camera_id, size in self.session.image_sizes.items()],
            "lens_names": list(self.session.lenses),
            "plan_size": self.plan_size,
            "annotations": self.session.annotations.model_dump(mode="json"),
        }


class _CalibrationRequestHandler(RequestHandler):
    server: CalibrationServer

    def do_GET(self) -> None:
        route = self._get_route()
        if route == "session":
            self.send_json(self.server.describe_session())
        elif route in self.server.files:
            self.send_file(route, self.server.files[route])
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        route = self._get_route()
        content_length = self.headers.get("Content-Length", "")
        if route not in ("solve", "save") or not content_length.isdecimal() or int(content_length) > MAX_REQUEST_BYTES:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        try:
            annotations = Annotations.model_validate_json(self.rfile.read(int(content_length)))
            with self.server.session_lock:
                if route == "solve":
                    self.send_json(self.server.session.solve(annotations))
                else:
                    self.send_json({"message": self.server.session.save(annotations)})
        except ValidationError as error:
            first_error = error.errors()[0]
            self.send_json({"error": f"{' '.join(map(str, first_error['loc']))}: {first_error['msg']}"})
        except (FewviewError, OSError) as error:
            self.send_json({"error": str(error)})

    def _get_route(self) -> str:
        """Return the request path after the token, or an empty string if the token is wrong."""
        prefix = self.server.path_prefix
        if not secrets.compare_digest(self.path[: len(prefix)].encode(), prefix.encode()):
            return ""
        return self.path[len(prefix) :] or "index.html"
