"""Image transformations that imitate sensor noise, on-screen text and camera rotation."""

import cv2
import numpy as np


def add_noise(image: np.ndarray, std_levels: float) -> np.ndarray:
    """Return `image` as floats, with the same seeded Gaussian noise added to each channel."""
    noise = np.random.default_rng(0).normal(0, std_levels, (*image.shape[:2], 1))
    return np.clip(image + noise, 0, 255)


def draw_clock(image: np.ndarray) -> np.ndarray:
    """Return a uint8 copy of `image` with a timestamp overlaid at the top left."""
    return cv2.putText(image.astype(np.uint8), "2027-01-03 12:00", (4, 12), cv2.FONT_HERSHEY_PLAIN, 0.6, (255,) * 3)


def rotate_camera(image: np.ndarray, pan_deg: float = 0, tilt_deg: float = 0, roll_deg: float = 0) -> np.ndarray:
    """Return the image of a rotated camera that has a horizontal field of view of 64 degrees."""
    height, width = image.shape[:2]
    intrinsics = np.array([[0.8 * width, 0, width / 2], [0, 0.8 * width, height / 2], [0, 0, 1]])
    rotation, _ = cv2.Rodrigues(np.radians([tilt_deg, pan_deg, roll_deg]))
    rotated_from_original = intrinsics @ rotation @ np.linalg.inv(intrinsics)
    return cv2.warpPerspective(image, rotated_from_original, (width, height), borderMode=cv2.BORDER_REFLECT)


def remove_color(image: np.ndarray) -> np.ndarray:
    """Return the uint8 RGB `image` as a camera in night mode delivers it: with three equal channels."""
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def draw_no_signal_card(image: np.ndarray) -> np.ndarray:
    """Return a recorder's "NO SIGNAL" card with the shape of the uint8 `image`."""
    height, width = image.shape[:2]
    card = np.full_like(image, (20, 30, 160))
    return cv2.putText(
        card, "NO SIGNAL", (width // 6, height // 2), cv2.FONT_HERSHEY_SIMPLEX, width / 260, (255,) * 3, 2
    )
