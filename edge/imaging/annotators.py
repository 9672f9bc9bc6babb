"""Drawing on RGB images: the floor overlay, person boxes, crops and text.

The `annotate_*` functions return a new image. The `draw_*` functions modify their argument.
"""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from edge.config.camera import Crop
from edge.config.regions import Regions
from edge.geometry.boxes import compute_box_areas
from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor
from edge.geometry.person_boxes import project_person_boxes
from edge.imaging.image_io import get_image_size
from edge.imaging.overlay import OverlayLine, generate_overlay

Color = tuple[int, int, int]  # RGB

AREA_COLOR = (255, 220, 0)
TEXT_COLOR = (30, 30, 30)
PERSON_COLORS = ((0, 255, 120), (0, 200, 255), (255, 150, 0), (255, 130, 255), (255, 255, 255))
LINE_STYLES = {  # color and thickness in pixels, by overlay category
    "grid": ((0, 230, 255), 1),
    "area": (AREA_COLOR, 2),
    "obstacle": ((255, 90, 200), 1),
    "figure": ((120, 255, 120), 3),
    "zone": ((88, 166, 255), 2),
    "line": ((255, 138, 216), 3),
}
REGION_CATEGORIES = ("area", "zone", "line")

FLOOR_IMAGE_WIDTH_PX = 1280
IMAGE_WIDTH_PER_CROP_THICKNESS = 400
LINE_LABEL_OFFSET_PX = (6, 16)
SUBPIXEL_BITS = 4
FONT_SCALE = 0.55


def annotate_floor(image: np.ndarray, calibration: Calibration, floor: Floor, regions: Regions) -> np.ndarray:
    """Resize `image` to `FLOOR_IMAGE_WIDTH_PX`, fill the camera's ignore regions, and draw the complete overlay."""
    width, height = get_image_size(image)
    output_size = (FLOOR_IMAGE_WIDTH_PX, round(FLOOR_IMAGE_WIDTH_PX * height / width))
    interpolation = cv2.INTER_AREA if width > FLOOR_IMAGE_WIDTH_PX else cv2.INTER_CUBIC
    annotated = cv2.resize(image, output_size, interpolation=interpolation)
    for ignore_region in calibration.ignore:
        cv2.fillPoly(annotated, [np.multiply(ignore_region, output_size).astype(np.int32)], TEXT_COLOR)
    _draw_overlay(annotated, generate_overlay(calibration, floor, regions))
    return annotated


def annotate_people(
    image: np.ndarray,
    calibration: Calibration,
    floor: Floor,
    regions: Regions,
    positions: np.ndarray,
    person_ids: Sequence[int],
) -> np.ndarray:
    """Draw the floor area, the regions, and a box for each person in view.

    Args:
        positions: (N, 2) floor positions in meters.
        person_ids: N ids, each of which determines its box's label and color.
    """
    annotated = image.copy()
    width, height = get_image_size(image)
    overlay_lines = generate_overlay(calibration, floor, regions)
    _draw_overlay(annotated, (line for line in overlay_lines if line.category in REGION_CATEGORIES))
    boxes = project_person_boxes(calibration.rescale((width, height)), positions)[0]
    for box, person_id in zip(boxes.clip(0, (width, height, width, height)), person_ids, strict=True):
        if compute_box_areas(box) > 0:
            draw_box(annotated, box, PERSON_COLORS[person_id % len(PERSON_COLORS)], str(person_id))
    return annotated


def annotate_crop(image: np.ndarray, crop: Crop) -> np.ndarray:
    """Draw the outline of `crop`: left, top, right and bottom, as fractions of the image size."""
    width, height = get_image_size(image)
    top_left, bottom_right = np.round(np.reshape(crop, (2, 2)) * (width - 1, height - 1)).astype(int).tolist()
    thickness_px = max(width // IMAGE_WIDTH_PER_CROP_THICKNESS, 1)
    return cv2.rectangle(image.copy(), top_left, bottom_right, AREA_COLOR, thickness_px)


def draw_box(image: np.ndarray, box: np.ndarray, color: Color, label: str) -> None:
    """Draw `box` (left, top, right, bottom, in pixels), with `label` in its bottom left corner."""
    left, top, right, bottom = box.round().astype(int).tolist()
    cv2.rectangle(image, (left, top), (right, bottom), color, thickness=2)
    draw_text(image, label, np.array([left + 3, bottom - 5]), color, has_shadow=True)


def draw_text(image: np.ndarray, text: str, origin_px: np.ndarray, color: Color, has_shadow: bool = False) -> None:
    """Draw `text` with its bottom left corner at `origin_px`, optionally over a one-pixel drop shadow."""
    if has_shadow:
        draw_text(image, text, origin_px + 1, TEXT_COLOR)
    origin = origin_px.astype(int).tolist()
    cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, FONT_SCALE, color, thickness=1, lineType=cv2.LINE_AA)


def _draw_overlay(image: np.ndarray, lines: Iterable[OverlayLine]) -> None:
    for line in lines:
        color, thickness_px = LINE_STYLES[line.category]
        points_px = line.points * get_image_size(image) - 0.5  # OpenCV's integer coordinates are pixel centers
        fixed_point = np.round(2**SUBPIXEL_BITS * points_px).astype(np.int32)
        cv2.polylines(image, [fixed_point], False, color, thickness_px, cv2.LINE_AA, shift=SUBPIXEL_BITS)
        draw_text(image, line.label, np.add(points_px[0], LINE_LABEL_OFFSET_PX), color, has_shadow=True)
