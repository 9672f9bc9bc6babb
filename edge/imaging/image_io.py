"""Reading, writing and encoding images. Images are (height, width, 3) RGB uint8 arrays throughout fewview."""

from pathlib import Path

import cv2
import numpy as np

from edge.errors import FewviewError
from edge.utils.files import open_for_writing

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")
DEFAULT_JPEG_QUALITY = 92
# imread flags by downscaling factor. The GRAYSCALE variants set only the size bit, so they combine with any color flag.
REDUCTION_FLAGS = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}

Size = tuple[int, int]  # (width, height)


def get_image_size(image: np.ndarray) -> Size:
    """Return the (width, height) of `image`."""
    return image.shape[1], image.shape[0]


def read_image(path: Path, reduction: int = 1) -> np.ndarray:
    """Read a JPEG or PNG file, downscaled by `reduction` (1, 2, 4 or 8), which makes JPEG decoding faster."""
    content = np.fromfile(path, np.uint8)
    image = cv2.imdecode(content, cv2.IMREAD_COLOR_RGB | REDUCTION_FLAGS[reduction]) if content.size else None
    if image is None:
        raise FewviewError(f"{path}: cannot decode this file as a JPEG or PNG image. Replace it or remove it.")
    return image


def read_image_on_white(path: Path) -> np.ndarray:
    """Read an image, and composite it onto white if it has an alpha channel, as drawings often do."""
    image = read_image(path)
    raw_image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if raw_image is None or raw_image.shape != (*image.shape[:2], 4):
        return image
    alpha = raw_image[..., 3:] / np.iinfo(str(raw_image.dtype)).max
    return (255 - (255 - image) * alpha).astype(np.uint8)


def encode_image(suffix: str, image: np.ndarray, jpeg_quality: int = DEFAULT_JPEG_QUALITY) -> bytes:
    """Encode `image` in the format of `suffix`, one of `IMAGE_SUFFIXES`."""
    parameters = [] if suffix == ".png" else [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality]
    _, content = cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR), parameters)
    return content.tobytes()


def write_image(
    path: Path, image: np.ndarray, jpeg_quality: int = DEFAULT_JPEG_QUALITY, is_private: bool = True
) -> None:
    """Write `image` in the format of the suffix of `path`, creating parent directories.

    Args:
        is_private: If True, a new file is accessible only to its owner. Pass False only for a synthetic image.
    """
    content = encode_image(path.suffix, image, jpeg_quality)
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_for_writing(path, is_private) as file:
        file.write(content)
