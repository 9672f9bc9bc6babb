"""Hardware decoding through GStreamer, validated against the software decoder, to which it falls back."""

import functools
import logging
import math
import time
from collections.abc import Callable
from pathlib import Path

import av
import cv2
import numpy as np

from edge.config.camera import DecoderName
from edge.imaging.image_io import Size
from edge.imaging.scaling import FrameScaler, resize_image
from edge.video.codecs import CodecFactory, DecodedFrame, SoftwareCodec, to_microseconds
from edge.video.gstreamer import (
    GSTREAMER_CODEC_NAMES,
    JETSON_PIPELINE,
    LIBAV_PIPELINE,
    DecodePipeline,
    PipelineConfig,
    PipelineError,
)
from edge.video.packets import Packet, StreamFormat

logger = logging.getLogger(__name__)

JETSON_RELEASE_FILE = Path("/etc/nv_tegra_release")
ANNEX_B_START_CODES = (b"\0\0\1", b"\0\0\0\1")
PIXEL_FORMATS = ("yuv420p", "yuvj420p")  # limited and full range; a scaler may or may not preserve the stream's range
COMPARISON_SIZE = (16, 12)
MAX_MEAN_ABSOLUTE_DIFFERENCE = 4.0  # in 8-bit levels
MAX_DOWNSCALE_FACTOR = 16  # the limit of NVIDIA's scaler; `FrameScaler` does any remaining reduction
RETRY_DELAY_S = 600.0  # after a running pipeline has failed


def create_codec_factory(
    decoder_name: DecoderName, camera_id: str, compute_decode_size: Callable[[Size], Size]
) -> CodecFactory:
    """Return the factory of one camera's codecs.

    Args:
        decoder_name: The rig's `decoder` setting. "auto" selects the hardware on a Jetson, and software elsewhere.
        camera_id: Used in log messages.
        compute_decode_size: Maps the stream's native size to the size that preprocessing requires.
    """
    if decoder_name == "gstreamer":
        config = LIBAV_PIPELINE
    elif decoder_name == "auto" and JETSON_RELEASE_FILE.exists():
        config = JETSON_PIPELINE
    else:
        return SoftwareCodec

    @functools.lru_cache(maxsize=1)  # suppresses repetition of the same message on every reconnection
    def log_decoder(fallback_reason: str | None) -> None:
        if fallback_reason:
            logger.warning("Camera %s is decoded by FFmpeg on the CPU: %s.", camera_id, fallback_reason)
        else:
            logger.info("Camera %s is decoded and scaled by %s.", camera_id, config.name)

    return functools.partial(PipelineCodec, config, compute_decode_size, log_decoder)


class PipelineCodec:
    """`Codec` that uses a GStreamer pipeline if its output for the first keyframe matches the software decoder's.

    Starting a pipeline is slow, so it is attempted only on that keyframe, before any tick can be waiting for this
    camera. If a running pipeline fails, software decoding resumes at the next keyframe.

    Args:
        compute_decode_size: Maps the stream's native size to the size that preprocessing requires.
        report_decoder: Called with None when the pipeline starts, and with the reason on a fallback to software.
    """

    def __init__(
        self,
        config: PipelineConfig,
        compute_decode_size: Callable[[Size], Size],
        report_decoder: Callable[[str | None], None],
        stream_format: StreamFormat,
    ) -> None:
        self.reorder_depth = 0
        self.decode_time_s = 0.0
        self.recreate_at_s = math.inf
        self._config = config
        self._compute_decode_size = compute_decode_size
        self._report_decoder = report_decoder
        self._stream_format = stream_format
        self._software_codec = SoftwareCodec(stream_format)
        self._pipeline: DecodePipeline | None = None
        self._has_attempted_start = False
        self._pending_pts_us: dict[int, int] = {}  # of the packets in the pipeline, by its packet index
        self._last_pts_s = -math.inf

    def decode(self, packet: Packet) -> list[DecodedFrame] | None:
        """Return the frames that `packet` completes, or None if decoding must restart from a keyframe."""
        if self._pipeline:
            frames = self._decode_with_pipeline(self._pipeline, packet)
            if frames is not None or not packet.is_keyframe:
                return frames
            self.flush()
        frames = self._decode_with_software(packet)
        if frames is not None and not self._has_attempted_start:
            self._has_attempted_start = True
            try:
                self._start_pipeline(packet, frames)
                self._report_decoder(None)
            except PipelineError as error:
                self._stop_pipeline(str(error), recreate_at_s=math.inf)
        return frames

    def flush(self) -> None:
        """Flush the software decoder, and ignore the frames that are still in the pipeline."""
        self._software_codec.flush()
        self._pending_pts_us = {}
        self._last_pts_s = -math.inf

    def close(self) -> None:
        """Stop the pipeline, if one is running."""
        self._stop_pipeline(None, recreate_at_s=math.inf)

    def _start_pipeline(self, keyframe: Packet, software_frames: list[DecodedFrame]) -> None:
        """Start a pipeline on `keyframe`, and raise PipelineError unless its output matches `software_frames`."""
        keyframe_data = (self._stream_format.extradata or b"") + keyframe.data
        if self._stream_format.codec not in GSTREAMER_CODEC_NAMES or not keyframe_data.startswith(ANNEX_B_START_CODES):
            raise PipelineError("the stream is not H.264 or H.265 over RTSP")
        if self._software_codec.reorder_depth or not software_frames:
            raise PipelineError("the stream has B-frames, or uses intra refresh instead of keyframes")
        reference = software_frames[-1]
        if reference.pixels.format.name not in PIXEL_FORMATS:
            raise PipelineError(f"the pixel format {reference.pixels.format.name} is not 8-bit 4:2:0")
        self._native_size = reference.native_size
        self._colorspace = reference.pixels.colorspace
        min_size = np.ceil(np.divide(self._native_size, MAX_DOWNSCALE_FACTOR)).astype(int)
        width, height = np.clip(self._compute_decode_size(self._native_size), min_size, self._native_size).tolist()
        output_size = (width + -width % 8, height + height % 2)  # rounded up to multiples of 8 and of 2
        self._pipeline = DecodePipeline(self._config, self._stream_format.codec, output_size)
        planes = self._pipeline.start(keyframe_data)
        difference, self._pixel_format = self._find_pixel_format(planes, reference.pixels, output_size)
        if difference > MAX_MEAN_ABSOLUTE_DIFFERENCE or self._pipeline.native_size != self._native_size:
            raise PipelineError(f"the output of {self._config.name} differs from FFmpeg's")
        self.reorder_depth = self._pipeline.reorder_depth
        self._last_pts_s = keyframe.pts_s

    def _find_pixel_format(self, planes: np.ndarray, reference: av.VideoFrame, size: Size) -> tuple[float, str]:
        """Return the lowest mean absolute difference of `planes` from `reference`, and the format that achieves it."""

        def create_thumbnail(frame: av.VideoFrame) -> np.ndarray:
            return resize_image(FrameScaler()(frame, size), COMPARISON_SIZE)

        expected = create_thumbnail(reference)
        candidates = []
        for pixel_format in PIXEL_FORMATS:
            actual = create_thumbnail(self._wrap_planes(planes, pixel_format))
            candidates.append((float(cv2.absdiff(actual, expected).mean()), pixel_format))
        return min(candidates)

    def _decode_with_software(self, packet: Packet) -> list[DecodedFrame] | None:
        previous_time_s = self._software_codec.decode_time_s
        frames = self._software_codec.decode(packet)
        self.reorder_depth = self._software_codec.reorder_depth
        self.decode_time_s = self.decode_time_s + self._software_codec.decode_time_s - previous_time_s
        return frames

    def _decode_with_pipeline(self, pipeline: DecodePipeline, packet: Packet) -> list[DecodedFrame] | None:
        """Return the decoded frames, or stop the pipeline and return None if it fails or the frame size changes."""
        self._pending_pts_us[pipeline.pushed_count] = to_microseconds(packet.pts_s)
        start_s = time.monotonic()
        is_reordered = packet.pts_s < self._last_pts_s
        self._last_pts_s = packet.pts_s
        try:
            if is_reordered:
                raise PipelineError("the stream has B-frames")
            outputs = pipeline.decode(packet.data, packet.is_keyframe)
        except PipelineError as error:
            self._stop_pipeline(str(error), recreate_at_s=time.monotonic() + RETRY_DELAY_S)
            return None
        self.decode_time_s += time.monotonic() - start_s
        if packet.is_keyframe and pipeline.native_size != self._native_size:
            self._stop_pipeline(None, recreate_at_s=-math.inf)
            return None
        frames = []
        for packet_index, planes in outputs:
            if packet_index in self._pending_pts_us:
                pixels = self._wrap_planes(planes, self._pixel_format)
                frames.append(DecodedFrame(self._pending_pts_us.pop(packet_index), self._native_size, pixels))
        return frames

    def _wrap_planes(self, planes: np.ndarray, pixel_format: str) -> av.VideoFrame:
        frame = av.VideoFrame.from_ndarray(planes, pixel_format)
        frame.colorspace = self._colorspace
        return frame

    def _stop_pipeline(self, fallback_reason: str | None, recreate_at_s: float) -> None:
        if self._pipeline:
            self._pipeline.close()
        self._pipeline = None
        self.recreate_at_s = recreate_at_s
        if fallback_reason:
            self._report_decoder(fallback_reason)
