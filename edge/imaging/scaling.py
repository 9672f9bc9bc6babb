"""Resizing of images and of decoded video frames, with area interpolation."""

from typing import TYPE_CHECKING

import cv2
import numpy as np

from edge.imaging.image_io import Size

if TYPE_CHECKING:
    import av
    import av.video.plane

YUV420_FORMATS = ("yuv420p", "yuvj420p")


def resize_image(image: np.ndarray, size: Size) -> np.ndarray:
    """Resize `image` to `size`."""
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


class FrameScaler:
    """Converts one stream's decoded frames to resized RGB images, reusing FFmpeg's scaler contexts between calls."""

    def __init__(self) -> None:
        from av.video.reformatter import VideoReformatter

        self._resizer = VideoReformatter()
        self._color_converter = VideoReformatter()

    def __call__(self, frame: "av.VideoFrame", size: Size) -> np.ndarray:
        """Return `frame` as an RGB image of `size`."""
        if _can_downscale_by_two(frame, size):
            frame = _downscale_by_two(frame)
        # Resizing in YUV and then converting the small frame takes half as long as doing both in one call.
        resized_frame = self._resizer.reformat(frame, *size, interpolation="AREA", threads=1)
        return self._color_converter.reformat(resized_frame, format="rgb24", threads=1).to_ndarray()


def _can_downscale_by_two(frame: "av.VideoFrame", target_size: Size) -> bool:
    """Return True if all planes of `frame` halve exactly, and the result is at least `target_size`."""
    return frame.format.name in YUV420_FORMATS and all(
        side % 4 == 0 and side >= 2 * target_side
        for side, target_side in zip((frame.width, frame.height), target_size, strict=True)
    )


def _downscale_by_two(frame: "av.VideoFrame") -> "av.VideoFrame":
    """Halve the width and height of `frame` with OpenCV, which takes a quarter of FFmpeg's time."""
    output_frame = type(frame)(frame.width // 2, frame.height // 2, frame.format.name)
    output_frame.colorspace = frame.colorspace
    output_frame.color_range = frame.color_range
    for input_plane, output_plane in zip(frame.planes, output_frame.planes, strict=True):
        output_pixels = _get_plane_view(output_plane)
        cv2.resize(_get_plane_view(input_plane), output_pixels.shape[::-1], output_pixels, interpolation=cv2.INTER_AREA)
    return output_frame


def _get_plane_view(plane: "av.video.plane.VideoPlane") -> np.ndarray:
    """Return a (height, width) view of the memory of `plane`, without its row padding."""
    return np.asarray(plane).reshape(-1, plane.line_size)[:, : plane.width]
