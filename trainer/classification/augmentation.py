"""Image augmentation for classification, and synthetic views without an object."""

import cv2
import numpy as np

from edge.imaging.image_io import get_image_size
from trainer.core.color_augmentation import sample_color_matrix

# Magnitudes and probabilities at strength 1.
MAX_LOG_ZOOM = 0.2
MAX_SHIFT_FRACTION = 0.06
MAX_ROTATION_DEGREES = 6
COLOR_STRENGTH = 0.45
BLUR_PROBABILITY = 0.15
NOISE_PROBABILITY = 0.15

BLUR_SIGMA_RANGE_PX = (0.3, 0.9)
NOISE_SIGMA_RANGE = (1, 6)
FLIP_PROBABILITY = 0.5

OBSTRUCTED_CAMERA_PROBABILITY = 0.3
OBSTRUCTED_BRIGHTNESS_RANGE = (-40, 295)  # exceeds 0 to 255, so that some images are saturated
OBSTRUCTED_COLOR_SIGMA = 20
OBSTRUCTED_CELL_SIGMA = 15
MAX_OBSTRUCTED_GRID_SIDE = 5
CORNER_FRACTION_RANGE = (0.06, 0.18)
CORNER_RESIZE_PROBABILITY = 0.5


def sample_augmentation_hint(strength: float, allow_flip: bool, rng: np.random.Generator) -> np.ndarray:
    """Sample the augmentation that all views of an object share.

    Returns:
        Two values: the logarithm of the zoom in units of `MAX_LOG_ZOOM`, and 1 for a horizontal flip or else 0.
    """
    zoom = strength * rng.uniform(-1, 1)
    is_flipped = allow_flip and rng.random() < FLIP_PROBABILITY
    return np.array([zoom, is_flipped], np.float32)


def augment_view(
    image: np.ndarray, augmentation_hint: np.ndarray, strength: float, rng: np.random.Generator
) -> np.ndarray:
    """Apply the zoom and flip of `augmentation_hint`, and a random rotation, shift, blur, noise and color transform."""
    zoom, is_flipped = augmentation_hint
    size = np.array(get_image_size(image))
    center = ((size - 1) / 2).tolist()
    rotation_degrees = strength * rng.uniform(-MAX_ROTATION_DEGREES, MAX_ROTATION_DEGREES)
    output_from_input = cv2.getRotationMatrix2D(center, rotation_degrees, float(np.exp(MAX_LOG_ZOOM * zoom)))
    output_from_input[:, 2] += strength * rng.uniform(-MAX_SHIFT_FRACTION, MAX_SHIFT_FRACTION, 2) * size
    image = cv2.warpAffine(
        image, output_from_input, size.tolist(), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    if rng.random() < BLUR_PROBABILITY * strength:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(*BLUR_SIGMA_RANGE_PX))
    if rng.random() < NOISE_PROBABILITY * strength:
        noise = rng.normal(0, rng.uniform(*NOISE_SIGMA_RANGE), image.shape)
        image = np.clip(image + noise, 0, 255).astype(np.uint8)
    image = cv2.transform(image, sample_color_matrix(COLOR_STRENGTH * strength, rng, permute_channels=False))
    return cv2.flip(image, 1) if is_flipped else image


def synthesize_empty_view(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return an image of the same size without the object: the background alone, or an obstructed camera."""
    if rng.random() < OBSTRUCTED_CAMERA_PROBABILITY:
        return _synthesize_obstructed_view(image, rng)
    return _extend_background(image, rng)


def _synthesize_obstructed_view(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return smooth color noise, as from a covered or overexposed camera."""
    grid_side = int(rng.integers(1, MAX_OBSTRUCTED_GRID_SIDE + 1))
    base_color = rng.uniform(*OBSTRUCTED_BRIGHTNESS_RANGE) + rng.normal(0, OBSTRUCTED_COLOR_SIGMA, 3)
    cell_colors = base_color + rng.normal(0, OBSTRUCTED_CELL_SIGMA, (grid_side, grid_side, 1))
    return cv2.resize(cell_colors.clip(0, 255).astype(np.uint8), get_image_size(image))


def _extend_background(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fill the image with one of its corners, by resizing or by mirror padding."""
    width, height = get_image_size(image)
    corner_height = max(round(height * rng.uniform(*CORNER_FRACTION_RANGE)), 1)
    corner_width = max(round(width * rng.uniform(*CORNER_FRACTION_RANGE)), 1)
    row_step = rng.choice([-1, 1])
    column_step = rng.choice([-1, 1])
    corner = image[::row_step, ::column_step][:corner_height, :corner_width]
    if rng.random() < CORNER_RESIZE_PROBABILITY:
        return cv2.resize(corner, (width, height))
    return np.pad(corner, ((0, height - corner_height), (0, width - corner_width), (0, 0)), "symmetric")
