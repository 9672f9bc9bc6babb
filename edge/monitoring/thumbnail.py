"""The grayscale thumbnail on which image quality is measured, and its grid of tiles."""

import cv2
import numpy as np

from edge.geometry.camera_model import Calibration
from edge.geometry.floor import Floor
from edge.geometry.visibility import BODY_HEIGHTS_M

TILE_COLUMNS = 16
TILE_ROWS = 12
TILE_SIZE = 4  # thumbnail pixels; a tile row must be four bytes wide
THUMBNAIL_SIZE = (TILE_COLUMNS * TILE_SIZE, TILE_ROWS * TILE_SIZE)
CAPTION_FRACTION = 1 / 6  # of the height, at the top and at the bottom, where a clock or a name may be overlaid

# The edge threshold, in gray levels, is a constant plus multiples of the mean brightness and of the noise level.
EDGE_BASE_THRESHOLD = 0.4
EDGE_BRIGHTNESS_WEIGHT = 0.01
EDGE_NOISE_WEIGHT = 1.5


class Thumbnail:
    """The measurements of one RGB `image` that several checks share.

    Attributes:
        gray: The grayscale image at its original size.
        pixels: The grayscale image at `THUMBNAIL_SIZE`.
        detail: The difference of Gaussians of `pixels`, in gray levels.
        tile_brightness: (TILE_ROWS, TILE_COLUMNS) mean gray levels.
        tile_contrast: (TILE_ROWS, TILE_COLUMNS) mean magnitudes of `detail`.
        edge_mask: (TILE_ROWS, TILE_COLUMNS) bool, the tiles that contain an edge. The threshold adapts to brightness
            and noise, so that a dim scene has edges and amplified noise has none.
    """

    def __init__(self, image: np.ndarray) -> None:
        self.gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        self.pixels = cv2.resize(self.gray, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
        levels = self.pixels.astype(np.float32)
        smoothed = cv2.GaussianBlur(levels, (3, 3), 0)
        self.detail = smoothed - cv2.GaussianBlur(levels, (7, 7), 0)
        edge_strengths = np.abs(self.detail)
        self.tile_brightness = average_tiles(levels)
        self.tile_contrast = average_tiles(edge_strengths)

        residuals = cv2.absdiff(levels, smoothed).ravel()
        median_index = levels.size // 2
        residuals.partition(median_index)
        noise_level = float(residuals[median_index])
        threshold = EDGE_BASE_THRESHOLD + EDGE_BRIGHTNESS_WEIGHT * cv2.mean(levels)[0] + EDGE_NOISE_WEIGHT * noise_level
        # For speed, the four booleans of each tile row are read as one integer.
        tile_rows = (edge_strengths > threshold).view(np.uint32)
        self.edge_mask = tile_rows.reshape(TILE_ROWS, TILE_SIZE, TILE_COLUMNS).any(axis=1)


def crop_captions(rows: np.ndarray) -> np.ndarray:
    """Return an image or an array of tiles without `CAPTION_FRACTION` of its `rows` at the top and at the bottom."""
    caption_row_count = round(CAPTION_FRACTION * len(rows))
    return rows[caption_row_count:-caption_row_count]


def is_between_captions(calibration: Calibration, points: np.ndarray) -> np.ndarray:
    """Return a mask of the (..., 3) world `points` that project to the rows that `crop_captions` keeps."""
    return np.abs(calibration.project_points(points)[..., 1]) < 1 - 2 * CAPTION_FRACTION


def compute_floor_tile_mask(calibration: Calibration, floor: Floor) -> np.ndarray:
    """Return (TILE_ROWS, TILE_COLUMNS) bool: the tiles in which a person on `floor` can appear; all if none."""
    normalized_xy = calibration.project_points(floor.sample_points(BODY_HEIGHTS_M))
    columns, rows = (normalized_xy[calibration.is_in_image(normalized_xy)].T + 1) / 2
    counts, _, _ = np.histogram2d(rows, columns, (TILE_ROWS, TILE_COLUMNS), [(0, 1), (0, 1)])
    # Near the camera, the samples are more than one tile apart.
    mask = cv2.morphologyEx((counts > 0).astype(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8)) > 0
    return mask if mask.any() else ~mask


def average_tiles(levels: np.ndarray) -> np.ndarray:
    """Return (TILE_ROWS, TILE_COLUMNS): the mean of each tile of `levels`, a float image of `THUMBNAIL_SIZE`."""
    return cv2.resize(levels, (TILE_COLUMNS, TILE_ROWS), interpolation=cv2.INTER_AREA)
