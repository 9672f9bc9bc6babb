"""A GStreamer pipeline that decodes and scales a stream synchronously, one packet per call."""

import ctypes
import functools
import importlib
import weakref
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from edge.imaging.image_io import Size

GSTREAMER_CODEC_NAMES = {"h264": "h264", "hevc": "h265"}  # by FFmpeg's codec name
PTS_STEP_NS = 40_000_000  # a buffer's timestamp is its packet index times this, which identifies its output frame
FIRST_FRAME_TIMEOUT_S = 2.0
FRAME_TIMEOUT_S = 0.5
MAX_REORDER_DEPTH = 3


@dataclass(frozen=True)
class PipelineConfig:
    """The elements of a decoding pipeline.

    Attributes:
        name: Description for log messages.
        decoder: The decoder element, in which `{}` stands for the codec name.
        scaler: The scaler element.
        properties: (name, value) pairs. Each is set on whichever of the two elements has that property.
    """

    name: str
    decoder: str
    scaler: str
    properties: tuple[tuple[str, str], ...]


JETSON_PIPELINE = PipelineConfig(
    name="Jetson's hardware",
    decoder="nvv4l2decoder",
    scaler="nvvidconv",
    properties=(
        ("disable-dpb", "true"),  # otherwise the decoder buffers as many frames as the stream's level allows
        ("low-latency-mode", "true"),  # the equivalent on Jetson Thor
        ("enable-full-frame", "true"),
        ("enable-max-performance", "true"),
        ("interpolation-method", "5"),  # highest quality; the default is nearest neighbor
    ),
)
LIBAV_PIPELINE = PipelineConfig(
    name="GStreamer's software",
    decoder="avdec_{}",
    scaler="videoscale",
    properties=(("max-threads", "1"), ("output-corrupt", "false"), ("add-borders", "false"), ("method", "bilinear2")),
)


class PipelineError(Exception):
    """GStreamer cannot decode a stream. The message is the reason."""


@functools.cache
def _load_bindings() -> tuple[Any, Any]:
    """Import and initialize GStreamer, and return the `Gst` and `GLib` modules."""
    # GStreamer adds libunwind to the global symbol scope. Unless libgcc precedes it there, a C++ library such as
    # OpenVINO can bind to functions of both, and crashes on its next exception.
    with suppress(OSError):
        ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)
    try:
        importlib.import_module("gi").require_version("Gst", "1.0")
    except (ImportError, ValueError):
        raise PipelineError(
            "GStreamer's Python bindings are missing; install python3-gi and gir1.2-gstreamer-1.0"
        ) from None
    gst = importlib.import_module("gi.repository.Gst")
    glib = importlib.import_module("gi.repository.GLib")
    gst.init([])
    return gst, glib


class DecodePipeline:
    """Decodes H.264 or H.265 without B-frames to I420 arrays of shape (height * 3 / 2, width).

    Args:
        codec: FFmpeg's codec name; a key of `GSTREAMER_CODEC_NAMES`.
        output_size: Width and height of the output. The width must be a multiple of 8.

    Attributes:
        pushed_count: Number of packets submitted, and so the index of the next packet.
        reorder_depth: Number of frames that the decoder buffers; measured by `start`.
    """

    def __init__(self, config: PipelineConfig, codec: str, output_size: Size) -> None:
        self.pushed_count = 0
        self.reorder_depth = 0
        self._pulled_count = 0
        self._output_size = output_size
        self._gst, glib = _load_bindings()
        codec_name = GSTREAMER_CODEC_NAMES[codec]
        width, height = output_size
        description = (
            f"appsrc name=source format=time caps=video/x-{codec_name},stream-format=byte-stream,alignment=au"
            f" ! {codec_name}parse name=parser config-interval=-1"
            f" ! {config.decoder.format(codec_name)} name=decoder"
            f" ! {config.scaler} name=scaler"
            f" ! video/x-raw,format=I420,width={width},height={height}"
            " ! appsink name=sink sync=false async=false enable-last-sample=false"
        )
        try:
            self._pipeline = self._gst.parse_launch_full(description, None, self._gst.ParseFlags.FATAL_ERRORS)
        except glib.Error as error:
            raise PipelineError(f"GStreamer cannot build the pipeline: {error.message}") from None
        # Freeing a running pipeline crashes the process, so garbage collection must stop it too.
        self._finalizer = weakref.finalize(self, self._pipeline.set_state, self._gst.State.NULL)
        self._source = self._pipeline.get_by_name("source")
        self._parser = self._pipeline.get_by_name("parser")
        self._sink = self._pipeline.get_by_name("sink")
        for element in map(self._pipeline.get_by_name, ("decoder", "scaler")):
            for name, value in config.properties:
                if element.find_property(name):
                    self._gst.util_set_object_arg(element, name, value)

    @property
    def native_size(self) -> Size:
        """Width and height of the input stream, as reported by the parser."""
        caps = self._parser.get_static_pad("src").get_current_caps()
        structure = caps.get_structure(0)
        return structure.get_int("width")[1], structure.get_int("height")[1]

    def start(self, keyframe: bytes) -> np.ndarray:
        """Start the pipeline, and return the decoded `keyframe`.

        The keyframe is submitted repeatedly until a frame is output, which measures `reorder_depth`.
        """
        self._pipeline.set_state(self._gst.State.PLAYING)
        first_output = None
        while first_output is None:
            if self.pushed_count > MAX_REORDER_DEPTH:
                raise PipelineError(f"the decoder output no frame for {self.pushed_count} keyframes")
            self._push_packet(keyframe, is_keyframe=True)
            first_output = self._pull_frame(FIRST_FRAME_TIMEOUT_S if self.pushed_count == 1 else FRAME_TIMEOUT_S)
        while self._pulled_count < self.pushed_count and self._pull_frame(FRAME_TIMEOUT_S):
            pass
        self.reorder_depth = self.pushed_count - self._pulled_count
        _, planes = first_output
        return planes

    def decode(self, data: bytes, is_keyframe: bool) -> list[tuple[int, np.ndarray]]:
        """Submit one packet, and return a (packet index, I420 array) pair for each frame that is output."""
        self._push_packet(data, is_keyframe)
        outputs = []
        while self.pushed_count - self._pulled_count > self.reorder_depth:
            output = self._pull_frame(FRAME_TIMEOUT_S)
            if output is None:
                raise PipelineError(f"the decoder output no frame within {FRAME_TIMEOUT_S} s")
            outputs.append(output)
        return outputs

    def close(self) -> None:
        """Stop the pipeline. Repeated calls have no effect."""
        self._finalizer()

    def _push_packet(self, data: bytes, is_keyframe: bool) -> None:
        buffer = self._gst.Buffer.new_wrapped(data)
        buffer.pts = buffer.dts = self.pushed_count * PTS_STEP_NS
        if not is_keyframe:
            buffer.set_flags(self._gst.BufferFlags.DELTA_UNIT)
        self._source.emit("push-buffer", buffer)
        self.pushed_count += 1

    def _pull_frame(self, timeout_s: float) -> tuple[int, np.ndarray] | None:
        """Return the next frame's packet index and I420 array, or None after `timeout_s`."""
        sample = self._sink.emit("try-pull-sample", round(timeout_s * 1e9))
        # pop_filtered also discards all other bus messages, which would otherwise accumulate.
        if message := self._pipeline.get_bus().pop_filtered(self._gst.MessageType.ERROR):
            raise PipelineError(message.parse_error()[0].message.rstrip("."))
        if sample is None:
            return None
        buffer = sample.get_buffer()
        width, height = self._output_size
        packet_index = round(buffer.pts / PTS_STEP_NS)
        is_tightly_packed = buffer.get_size() == width * height * 3 // 2
        is_in_order = self._pulled_count <= packet_index < self.pushed_count
        if not is_tightly_packed or not is_in_order:
            raise PipelineError("the decoder's output has an unexpected memory layout or frame order")
        self._pulled_count = packet_index + 1
        return packet_index, np.frombuffer(buffer.extract_dup(0, buffer.get_size()), np.uint8).reshape(-1, width)
