"""H.264 encoding of simulated frames, with the settings of a low-latency IP camera."""

from fractions import Fraction
from typing import cast

import av
import numpy as np

from edge.imaging.image_io import Size
from edge.video.packets import Packet, StreamFormat

TIME_BASE = Fraction(1, 90_000)


class H264Encoder:
    """A single-threaded x264 encoder with no frame delay and one keyframe per second."""

    def __init__(self, size: Size, fps: float) -> None:
        self._codec = cast(av.VideoCodecContext, av.CodecContext.create("libx264", "w"))
        self._codec.width, self._codec.height = size
        self._codec.pix_fmt = "yuv420p"
        self._codec.time_base = TIME_BASE
        self._codec.framerate = Fraction(fps).limit_denominator(1001)
        self._codec.gop_size = round(fps)
        self._codec.thread_count = 1
        self._codec.options = {"preset": "ultrafast", "tune": "zerolatency", "crf": "23"}

    def encode(self, image: np.ndarray, timestamp_s: float) -> Packet:
        """Encode one (height, width, 3) RGB `image` into exactly one packet."""
        frame = av.VideoFrame.from_ndarray(image, "rgb24")
        frame.pts = round(timestamp_s / TIME_BASE)
        frame.time_base = TIME_BASE
        (packet,) = self._codec.encode(frame)
        return Packet(StreamFormat("h264"), bytes(packet), timestamp_s, packet.is_keyframe)
