"""The video decoder interface, and its portable implementation: FFmpeg on the CPU."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, cast

import av

from edge.geometry.camera_model import MAX_FRAME_SIDE
from edge.imaging.image_io import Size
from edge.video.packets import Packet, StreamFormat

MICROSECONDS_PER_S = 1_000_000


@dataclass(frozen=True)
class DecodedFrame:
    """One decoded frame.

    Attributes:
        pts_us: Presentation timestamp in microseconds. It is an integer, so it can be compared exactly.
        native_size: Width and height of the frame in the stream.
        pixels: The image, which a hardware decoder may have downscaled.
    """

    pts_us: int
    native_size: Size
    pixels: av.VideoFrame


class Codec(Protocol):
    """Stateful decoder of one stream.

    Attributes:
        reorder_depth: Number of frames that are output only after later packets have been submitted.
        decode_time_s: Total time spent decoding.
        recreate_at_s: Monotonic time after which the owner should replace this codec at the next keyframe.
    """

    reorder_depth: int
    decode_time_s: float
    recreate_at_s: float

    def decode(self, packet: Packet) -> list[DecodedFrame] | None:
        """Return the frames that `packet` completes, or None if it is damaged; a keyframe must then follow."""

    def flush(self) -> None:
        """Discard the decoder's state, before a keyframe that does not follow the previous packet."""

    def close(self) -> None:
        """Release the decoder's resources."""


CodecFactory = Callable[[StreamFormat], Codec]


def to_microseconds(pts_s: float) -> int:
    """Convert a timestamp to the unit of `DecodedFrame.pts_us`."""
    return round(pts_s * MICROSECONDS_PER_S)


class SoftwareCodec:
    """`Codec` that decodes with FFmpeg on the calling thread."""

    def __init__(self, stream_format: StreamFormat) -> None:
        self.reorder_depth = 0
        self.decode_time_s = 0.0
        self.recreate_at_s = math.inf
        self._context = cast(av.VideoCodecContext, av.CodecContext.create(stream_format.codec, "r"))
        self._context.thread_count = 1  # each additional frame thread would delay the output by one frame
        self._context.options = {"max_pixels": str(MAX_FRAME_SIDE**2)}
        self._context.extradata = stream_format.extradata
        if stream_format.raw_format:
            self._context.width, self._context.height, self._context.pix_fmt = stream_format.raw_format

    def decode(self, packet: Packet) -> list[DecodedFrame] | None:
        """Return the frames that `packet` completes, or None if FFmpeg reports an error or a corrupt frame."""
        av_packet = av.Packet(len(packet.data))  # allocating by size adds the input padding that decoders read into
        av_packet.update(packet.data)
        av_packet.pts = to_microseconds(packet.pts_s)
        start_s = time.thread_time()
        try:
            frames = self._context.decode(av_packet)
        except av.FFmpegError:
            return None
        finally:
            self.decode_time_s += time.thread_time() - start_s
        if any(frame.is_corrupt for frame in frames):
            return None
        self.reorder_depth = self._context.reorder_depth
        return [DecodedFrame(frame.pts or 0, (frame.width, frame.height), frame) for frame in frames]

    def flush(self) -> None:
        """Discard the reference frames and any frames awaiting output."""
        self._context.flush_buffers()

    def close(self) -> None:
        """Do nothing: PyAV frees the context when it is garbage collected."""
