"""The synchronized frames of one tick."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edge.imaging.image_io import Size


@dataclass(frozen=True)
class FrameSet:
    """The frames of several cameras at one timestamp. A frame is decoded only when `get_image` requests it.

    Attributes:
        timestamp_s: The time of the frames.
        camera_ids: The cameras that have a frame at `timestamp_s`.
        get_image: Maps (camera_id, size) to the preprocessed image, or to None if the frame proves unusable.
        get_backlog_s: Maps a camera ID to the duration of video that must be decoded to reach its frame.
    """

    timestamp_s: float
    camera_ids: Sequence[str]
    get_image: Callable[[str, Size], np.ndarray | None]
    get_backlog_s: Callable[[str], float] = lambda camera_id: 0
