"""Cropping and resizing of camera frames to a network's input size. All other preprocessing is inside the graphs."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from edge.config.camera import FULL_CROP, Crop
from edge.config.rig import ClassificationRig, DetectionRig
from edge.geometry.camera_model import Calibration
from edge.imaging.image_io import Size, get_image_size
from edge.imaging.scaling import resize_image
from edge.utils.hashing import format_digest_fields

ResizeFunction = Callable[[Size], np.ndarray]  # Returns the full frame at the requested size.
MAX_ASPECT_DISTORTION = 0.03  # A crop whose aspect ratio is this close to the target's is resized without padding.


class Preprocessor:
    """The base preprocessor, which returns the frame at its native size and ignores `target_size`."""

    def describe_mismatch(self, native_size: Size) -> str | None:
        """Return an error message if frames of `native_size` cannot be used, else None."""
        return None

    def compute_decode_size(self, native_size: Size, target_size: Size) -> Size:
        """Return the size at which the decoder must deliver the full frame."""
        return native_size

    def __call__(self, resize: ResizeFunction, native_size: Size, target_size: Size) -> np.ndarray:
        """Return the preprocessed image of the frame that `resize` provides."""
        return resize(self.compute_decode_size(native_size, target_size))


@dataclass(frozen=True)
class ResizePreprocessor(Preprocessor):
    """Resizes the full frame to `target_size`. Frames must have the aspect ratio of `calibration`."""

    calibration: Calibration

    def describe_mismatch(self, native_size: Size) -> str | None:
        return self.calibration.describe_aspect_mismatch(native_size)

    def compute_decode_size(self, native_size: Size, target_size: Size) -> Size:
        return target_size


class ThumbnailPreprocessor(ResizePreprocessor):
    """Downscales the full frame to fit within `target_size`, preserving its aspect ratio."""

    def compute_decode_size(self, native_size: Size, target_size: Size) -> Size:
        scale = min(target_size[0] / native_size[0], target_size[1] / native_size[1], 1)
        return round(scale * native_size[0]), round(scale * native_size[1])


@dataclass(frozen=True)
class CropPreprocessor(Preprocessor):
    """Extracts `crop` and letterboxes it to `target_size`, padding by edge replication."""

    crop: Crop = FULL_CROP

    def compute_crop_size(self, native_size: Size) -> np.ndarray:
        """Return the crop's width and height in pixels of a frame of `native_size`, without rounding."""
        return np.subtract(self.crop[2:], self.crop[:2]) * native_size

    def compute_decode_size(self, native_size: Size, target_size: Size) -> Size:
        downscale_factors = np.minimum(self._compute_scales(native_size, target_size), 1)
        width, height = _round_size(downscale_factors * native_size)
        return int(width), int(height)

    def __call__(self, resize: ResizeFunction, native_size: Size, target_size: Size) -> np.ndarray:
        decode_size = self.compute_decode_size(native_size, target_size)
        frame_size = np.array(decode_size)
        width, height = np.clip(np.round(self.compute_crop_size(decode_size)), 1, frame_size).astype(int)
        left, top = np.minimum(np.round(frame_size * self.crop[:2]), frame_size - (width, height)).astype(int)
        image = resize(decode_size)[top : top + height, left : left + width]

        content_size = _round_size(self._compute_scales(native_size, target_size) * self.compute_crop_size(native_size))
        if (width, height) != tuple(content_size):
            image = cv2.resize(image, tuple(content_size))

        padding = target_size - content_size
        pad_left, pad_top = padding // 2
        pad_right, pad_bottom = padding - padding // 2
        return cv2.copyMakeBorder(image, pad_top, pad_bottom, pad_left, pad_right, cv2.BORDER_REPLICATE)

    def apply(self, image: np.ndarray, target_size: Size) -> np.ndarray:
        """Crop and letterbox the full-frame `image` to `target_size`."""
        return self(lambda size: resize_image(image, size), get_image_size(image), target_size)

    def extract_crop(self, image: np.ndarray, max_side: int) -> np.ndarray:
        """Return the crop of `image` in its own aspect ratio, downscaled so that no side exceeds `max_side`."""
        crop_size = self.compute_crop_size(get_image_size(image))
        scale = min(max_side / crop_size.max(), 1)
        width, height = _round_size(crop_size * scale).tolist()
        return self.apply(image, (width, height))

    def to_digest_text(self) -> str:
        """Return the canonical text for stored digests; see `edge.utils.hashing`."""
        return format_digest_fields("Cropped", crop=self.crop)

    def _compute_scales(self, native_size: Size, target_size: Size) -> np.ndarray:
        """Return the x and y scale factors, which are equal unless they are within `MAX_ASPECT_DISTORTION`."""
        scales = target_size / self.compute_crop_size(native_size)
        return np.where(scales < (1 + MAX_ASPECT_DISTORTION) * scales.min(), scales, scales.min())


def _round_size(size: np.ndarray) -> np.ndarray:
    """Round `size` to integers of at least 1."""
    return np.maximum(np.round(size), 1).astype(int)


def create_preprocessors(rig: DetectionRig | ClassificationRig) -> dict[str, Preprocessor]:
    """Create the preprocessor of every camera of `rig`, by camera ID."""
    if isinstance(rig, DetectionRig):
        return {camera.id: ResizePreprocessor(camera.calibration) for camera in rig.cameras}
    return {camera.id: CropPreprocessor(camera.crop) for camera in rig.cameras}
