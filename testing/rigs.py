"""The contents of the small rig files that the tests use."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import yaml

from edge.imaging.image_io import read_image

IMAGE_SIZE = (256, 160)
CAMERA_URL_PREFIX = "${CAMERAS:-rtsp://127.0.0.1:1}"


def create_calibration(
    position: Sequence[float], target: Sequence[float], focal_px: float = 170, **overrides: Any
) -> dict[str, Any]:
    """Return the rig file's calibration of a camera at `position` whose optical axis passes through `target`."""
    direction = np.subtract(target, position)
    forward = direction / np.linalg.norm(direction)
    right = np.cross(forward, (0, 0, 1))
    right /= np.linalg.norm(right)
    camera_from_world = np.stack([right, np.cross(forward, right), forward])
    return {
        "size": list(IMAGE_SIZE),
        "matrix": [[focal_px, 0, 127.5], [0, focal_px, 79.5], [0, 0, 1]],
        "rvec": cv2.Rodrigues(camera_from_world)[0].ravel().tolist(),
        "tvec": (-camera_from_world @ position).tolist(),
    } | overrides


def create_detection_rig() -> dict[str, Any]:
    """Return a rig of three cameras around a 5 x 4 m floor: undistorted, with barrel distortion, and fisheye."""
    target = (2.5, 2, 0.3)
    calibrations = {
        "C1": create_calibration((-2, -1.5, 3), target),
        "C2": create_calibration((7, -1.5, 3.2), target, distortion=[-0.2, 0.03, 0, 0, 0]),
        "C3": create_calibration((2.5, 7, 3), target, model="fisheye", distortion=[0.02, 0, 0, 0]),
    }
    return {
        "version": 1,
        "name": "room",
        "views": 2,
        "floor": {"area": [[0, 0], [5, 0], [5, 4], [0, 4]]},
        "cameras": [_create_camera(camera_id, calibration=value) for camera_id, value in calibrations.items()],
        "mqtt": _create_mqtt_section(),
    }


def create_classification_rig(**overrides: Any) -> dict[str, Any]:
    """Return a ring of four cameras. The last is cropped to the right half of its image."""
    cameras = [*map(_create_camera, ("C1", "C2", "C3")), _create_camera("C4", crop=[0.5, 0, 1, 1])]
    content = {"name": "bench", "task": "classification", "views": 2, "cameras": cameras}
    return content | {"mqtt": _create_mqtt_section()} | overrides


def write_rig(path: Path, content: dict[str, Any]) -> str:
    """Write a rig file, and return its path as `--rig` takes it."""
    path.write_text(yaml.safe_dump(content, sort_keys=False, default_flow_style=None, width=200))
    return str(path)


def write_video(image_directory: Path, video_path: Path, fps: int) -> None:
    """Encode the images of `image_directory`, which have `IMAGE_SIZE`, as H.264 in name order."""
    with av.open(str(video_path), "w") as container:
        stream = container.add_stream("libx264", rate=fps)
        stream.codec_context.width, stream.codec_context.height = IMAGE_SIZE
        for path in sorted(image_directory.iterdir()):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(read_image(path), "rgb24")))
        container.mux(stream.encode())


def _create_camera(camera_id: str, **keys: Any) -> dict[str, Any]:
    return {"id": camera_id, "url": f"{CAMERA_URL_PREFIX}/{camera_id}"} | keys


def _create_mqtt_section() -> dict[str, str]:
    return {"host": "127.0.0.1", "port": "${MQTT_PORT:-1}"}
