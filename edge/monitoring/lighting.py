"""Exposure normalization of dim images, and detection of images that are too dim or that have no color."""

import cv2
import numpy as np

from edge.monitoring.thumbnail import Thumbnail

DIM_REASON = "the image is too dark for the model; add light, or train on a recording in this lighting"
MONOCHROME_REASON = (
    "the image is monochrome (infrared), and the model miscounts without color; "
    "disable the camera's night mode, or train on a recording made in it"
)

BRIGHTNESS_QUANTILE = 0.75  # of the tiles; dark clothes and a partly covered lens do not lower it
MIN_GAIN = 1.35  # an image that needs less is not modified
MAX_GAIN = 6.0  # an image that needs more has lost too much to noise and compression
MAX_RECOVERY_GAIN = 5.0  # hysteresis

CHROMA_SAMPLE_SIZE = (32, 24)
MAX_MONOCHROME_CHROMA = 5  # the largest difference between two channels, after exposure normalization


def measure_brightness(thumbnail: Thumbnail, tile_mask: np.ndarray) -> float:
    """Return the `BRIGHTNESS_QUANTILE` of the gray levels of the tiles in `tile_mask`, and at least 1."""
    levels = np.sort(thumbnail.tile_brightness[tile_mask])
    return max(float(levels[int(BRIGHTNESS_QUANTILE * len(levels))]), 1)


def compute_gain(brightness: float, reference_brightness: float) -> float:
    """Return the factor that restores `reference_brightness`, or 1 if that is below `MIN_GAIN`."""
    gain = reference_brightness / brightness
    return gain if gain >= MIN_GAIN else 1


def apply_gain(image: np.ndarray, gain: float) -> np.ndarray:
    """Return the uint8 `image` multiplied by `gain`, with saturation."""
    return image if gain == 1 else cv2.convertScaleAbs(image, alpha=gain)


def is_monochrome(image: np.ndarray, gain: float) -> bool:
    """Return True if the RGB `image`, multiplied by `gain`, has no color anywhere."""
    red, green, blue = cv2.split(cv2.blur(cv2.resize(image, CHROMA_SAMPLE_SIZE), (3, 3)))
    chroma = max(cv2.norm(red, green, cv2.NORM_INF), cv2.norm(blue, green, cv2.NORM_INF))
    return chroma * gain <= MAX_MONOCHROME_CHROMA
