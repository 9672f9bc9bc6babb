"""Renders the camera previews of the live page."""

import numpy as np

from edge.config.rig import ClassificationRig, DetectionRig
from edge.imaging.annotators import annotate_people
from edge.imaging.image_io import Size, encode_image
from edge.outputs.messages import DetectionsMessage
from edge.web.dashboard_state import ResultMessage

DETECTION_PREVIEW_WIDTH_PX = 800
CLASSIFICATION_PREVIEW_SIDE_PX = 320
JPEG_QUALITY = 80


def compute_preview_size(rig: DetectionRig | ClassificationRig, camera_id: str) -> Size:
    """Return the (width, height) of a camera's preview. Both are even."""
    if isinstance(rig, ClassificationRig):
        return CLASSIFICATION_PREVIEW_SIDE_PX, CLASSIFICATION_PREVIEW_SIDE_PX
    width, height = rig.calibrations[camera_id].size
    return DETECTION_PREVIEW_WIDTH_PX, 2 * round(DETECTION_PREVIEW_WIDTH_PX * height / width / 2)


def render_preview(
    rig: DetectionRig | ClassificationRig, camera_id: str, image: np.ndarray, message: ResultMessage | None
) -> bytes:
    """Encode `image` as JPEG. For a detection rig, first draw the regions and the people in `message`."""
    if isinstance(rig, DetectionRig):
        detections = message.detections if isinstance(message, DetectionsMessage) else []
        positions = np.reshape([(detection.x, detection.y) for detection in detections], (-1, 2))
        track_ids = [detection.id for detection in detections]
        image = annotate_people(image, rig.calibrations[camera_id], rig.floor, rig.regions, positions, track_ids)
    return encode_image(".jpg", image, JPEG_QUALITY)
