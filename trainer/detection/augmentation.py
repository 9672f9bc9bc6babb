"""Random augmentation of one camera's images. Geometric transforms are also applied to its sampling grid."""

import cv2
import numpy as np

from edge.geometry.floor_grid import OUT_OF_VIEW
from edge.imaging.image_io import encode_image
from trainer.core.color_augmentation import sample_color_matrix

# Ranges and probabilities at strength 1.
LOG_ZOOM_RANGE = (-0.25, 0.25)
LOG_AXIS_SCALE_RANGE = (-0.08, 0.08)
SHIFT_RANGE = (-0.15, 0.15)  # in normalized coordinates, which span -1 to 1
LIGHTING_CHANGE_PROBABILITY = 0.5  # simulates another time of day or another light source
COMPRESSION_PROBABILITY = 0.35  # simulates a low-bitrate stream
CUTOUT_PROBABILITY = 0.3  # per image

# Ranges that do not depend on the strength.
LIGHTING_LOG_EXPOSURE_RANGE = (-1.0, 0.3)
LIGHTING_LOG_CHANNEL_GAIN_RANGE = (-0.3, 0.3)
JPEG_QUALITY_RANGE = (6, 40)
CUTOUT_SIDE_RANGE = (0.05, 0.25)  # as a fraction of the image's side
CALIBRATION_ERROR_SIGMA = 0.004  # in normalized coordinates

NORMALIZED_IMAGE_BOUNDS = (np.full(2, -1.0), np.full(2, 1.0))


def augment_camera(
    images: list[np.ndarray], grid: np.ndarray, strength: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Apply one random flip, zoom, shift, color transform and JPEG quality to all `images`, and cutout to each.

    Args:
        images: One camera's (height, width, 3) uint8 images of a clip.
        grid: That camera's (heights, rows, columns, 2) sampling grid.
        strength: Scales the magnitudes and probabilities.
        rng: The source of randomness.

    Returns:
        The stacked images, and the sampling grid that matches them.
    """
    image_size = np.array(images[0].shape[1::-1])
    scale = np.exp(strength * (rng.uniform(*LOG_ZOOM_RANGE) + rng.uniform(*LOG_AXIS_SCALE_RANGE, 2)))
    scale[0] *= rng.choice([-1, 1])
    shift = strength * rng.uniform(*SHIFT_RANGE, 2)
    shift_px = (shift + 1 - scale) * image_size / 2 + (scale - 1) / 2
    output_from_input = np.column_stack([np.diag(scale), shift_px])
    color_matrix = _sample_color_transform(strength, rng)
    is_compressed = rng.random() < COMPRESSION_PROBABILITY * strength
    jpeg_quality = int(rng.integers(*JPEG_QUALITY_RANGE)) if is_compressed else None

    augmented_images = []
    for image in images:
        augmented = cv2.transform(cv2.warpAffine(image, output_from_input, image_size.tolist()), color_matrix)
        if rng.random() < CUTOUT_PROBABILITY * strength:
            _apply_cutout(augmented, image_size, rng)
        augmented_images.append(_compress_image(augmented, jpeg_quality) if jpeg_quality else augmented)

    calibration_error = rng.normal(0, CALIBRATION_ERROR_SIGMA, 2)
    return np.stack(augmented_images), _transform_grid(grid, scale, shift + calibration_error)


def _sample_color_transform(strength: float, rng: np.random.Generator) -> np.ndarray:
    color_matrix = sample_color_matrix(strength, rng, permute_channels=True)
    if rng.random() < LIGHTING_CHANGE_PROBABILITY * strength:
        log_gains = rng.uniform(*LIGHTING_LOG_EXPOSURE_RANGE) + rng.uniform(*LIGHTING_LOG_CHANNEL_GAIN_RANGE, (3, 1))
        color_matrix[:, :3] *= np.exp(log_gains)
    return color_matrix


def _apply_cutout(image: np.ndarray, image_size: np.ndarray, rng: np.random.Generator) -> None:
    """Fill a random rectangle of `image` with a random color, in place."""
    left, top = (rng.random(2) * image_size).astype(int)
    width, height = (rng.uniform(*CUTOUT_SIDE_RANGE, 2) * image_size).astype(int)
    image[top : top + height, left : left + width] = rng.integers(256, size=3)


def _compress_image(image: np.ndarray, jpeg_quality: int) -> np.ndarray:
    encoded = np.frombuffer(encode_image(".jpg", image, jpeg_quality), np.uint8)
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))


def _transform_grid(grid: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Scale and shift `grid`. Points outside the image before or after the transform become `OUT_OF_VIEW`."""
    normalized_xy = grid.reshape(-1, *grid.shape[-2:])
    transformed_xy = cv2.transform(normalized_xy, np.column_stack([np.diag(scale), shift]))
    in_view_mask = cv2.bitwise_and(
        cv2.inRange(normalized_xy, *NORMALIZED_IMAGE_BOUNDS), cv2.inRange(transformed_xy, *NORMALIZED_IMAGE_BOUNDS)
    )
    return cv2.copyTo(transformed_xy, in_view_mask, np.full_like(transformed_xy, OUT_OF_VIEW)).reshape(grid.shape)
