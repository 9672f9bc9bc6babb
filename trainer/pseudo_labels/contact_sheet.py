"""The contact sheet: a grid of frames with their pseudo-labels drawn, for visual inspection."""

import math
from collections.abc import Sequence

import numpy as np

from edge.config.regions import Regions
from edge.datasets.labels import Labels
from edge.datasets.recording import Recording
from edge.geometry.floor import Floor
from edge.imaging.annotators import annotate_people, draw_box, draw_text
from edge.imaging.image_io import Size
from trainer.pseudo_labels.static_filter import StaticFigure

THUMBNAIL_AREA_PX = 640 * 400
MAX_COLUMN_COUNT = 4
TARGET_THUMBNAIL_COUNT = 32
MIN_FRAME_COUNT = 2
MAX_FRAME_COUNT = 12
STATIC_FIGURE_COLOR = (255, 60, 60)
CAPTION_COLOR = (255, 255, 255)
CAPTION_ORIGIN_PX = (6, 17)
CAPTION_HEIGHT_PX = 24
CAPTION_DIMMING_FACTOR = 3


def render_contact_sheet(
    recording: Recording, floor: Floor, labels: Labels, static_figures: Sequence[StaticFigure]
) -> np.ndarray:
    """Return an RGB grid of every camera's view at frames from throughout `labels`. Each id has one color."""
    camera_count = len(recording.calibrations)
    column_count = _compute_column_count(camera_count)
    size = _compute_thumbnail_size(recording)
    blank = np.zeros((*size[::-1], 3), np.uint8)

    thumbnails = []
    for frame_index in _select_frame_indices(labels, camera_count):
        positions = labels[frame_index].positions
        person_ids = [int(person_id) for person_id in labels[frame_index].ids]
        for camera_id, calibration in recording.calibrations.items():
            image = recording.readers[camera_id].read_frame(frame_index, size)
            image = annotate_people(image, calibration, floor, Regions(), positions, person_ids)
            for figure in static_figures:
                if figure.camera_id == camera_id:
                    draw_box(image, np.multiply(figure.box, size * 2), STATIC_FIGURE_COLOR, "static")
            image[:CAPTION_HEIGHT_PX] //= CAPTION_DIMMING_FACTOR
            caption = f"{camera_id}  frame {frame_index}  {len(person_ids)} in the area, model-labelled"
            draw_text(image, caption, np.array(CAPTION_ORIGIN_PX), CAPTION_COLOR)
            thumbnails.append(image)
        if camera_count > MAX_COLUMN_COUNT:  # each frame starts a new row
            thumbnails += [blank] * (-len(thumbnails) % column_count)
    thumbnails += [blank] * (-len(thumbnails) % column_count)
    row_starts = range(0, len(thumbnails), column_count)
    return np.vstack([np.hstack(thumbnails[start : start + column_count]) for start in row_starts])


def _select_frame_indices(labels: Labels, camera_count: int) -> list[int]:
    """Split the labeled frames into equal chunks, and return the frame with the most people from each."""
    frame_count = min(max(TARGET_THUMBNAIL_COUNT // camera_count, MIN_FRAME_COUNT), MAX_FRAME_COUNT, len(labels))
    chunks = np.array_split(np.array(list(labels)), frame_count)
    return [max(chunk.tolist(), key=lambda frame_index: len(labels[frame_index].ids)) for chunk in chunks]


def _compute_column_count(camera_count: int) -> int:
    if camera_count <= 2:
        return MAX_COLUMN_COUNT
    rows_per_frame = math.ceil(camera_count / MAX_COLUMN_COUNT)
    return math.ceil(camera_count / rows_per_frame)


def _compute_thumbnail_size(recording: Recording) -> Size:
    sizes = [calibration.size for calibration in recording.calibrations.values()]
    aspect_ratio = float(np.median([width / height for width, height in sizes]))
    thumbnail_width = round(math.sqrt(THUMBNAIL_AREA_PX * aspect_ratio))
    return thumbnail_width, round(thumbnail_width / aspect_ratio)
