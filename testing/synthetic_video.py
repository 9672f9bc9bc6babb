"""Deterministic encoded video of moving random textures, in which every frame is distinct."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import av
import cv2
import numpy as np

from edge.imaging.image_io import Size
from edge.video.packets import Packet, StreamFormat
from testing.clips import Clip

FPS = 25

STREAM_FRAME_COUNT = 120
STREAM_GOP_SIZE = 25
STREAM_ENCODERS = {  # decoder name, encoder name and encoder options, by variant
    "h264": ("h264", "libx264", {"x264-params": "bframes=0:scenecut=0"}),
    "h264-b-frames": ("h264", "libx264", {"x264-params": "bframes=2:b-adapt=0:scenecut=0"}),
    "hevc": ("hevc", "libx265", {"x265-params": "log-level=none:bframes=0:scenecut=0:open-gop=0"}),
}

CLIP_SIZE = (160, 96)
X264_B_FRAME_PARAMS = "bframes=3:b-adapt=0:scenecut=0"


class EncodedStream(NamedTuple):
    """Packets in decoding order, and the YUV frames that a sequential decoder outputs for them."""

    packets: list[Packet]
    reference_frames: list[np.ndarray]


@functools.cache
def encode_stream(variant: str) -> EncodedStream:
    """Encode `STREAM_FRAME_COUNT` frames of 64x64 pixels as `variant`, a key of `STREAM_ENCODERS`."""
    decoder_name, encoder_name, options = STREAM_ENCODERS[variant]
    encoder: Any = av.CodecContext.create(encoder_name, "w")
    encoder.width = encoder.height = 64
    encoder.pix_fmt = "yuv420p"
    encoder.framerate = FPS
    encoder.gop_size = STREAM_GOP_SIZE
    encoder.options = dict(options)
    texture = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8).repeat(4, 0).repeat(4, 1)
    av_packets = []
    for frame_index in range(STREAM_FRAME_COUNT):
        frame = av.VideoFrame.from_ndarray(np.roll(texture, frame_index, axis=1), "rgb24")
        frame.pts = frame_index
        av_packets += encoder.encode(frame)
    av_packets += encoder.encode(None)

    decoder: Any = av.CodecContext.create(decoder_name, "r")
    reference_frames = [frame.to_ndarray() for packet in [*av_packets, None] for frame in decoder.decode(packet)]
    stream_format = StreamFormat(decoder_name)
    packets = [Packet(stream_format, bytes(packet), packet.pts / FPS, packet.is_keyframe) for packet in av_packets]
    return EncodedStream(packets, reference_frames)


@functools.cache
def create_noise_clip(
    codec: str = "libx264",
    keyframe_interval: int = 10,
    frame_count: int = 100,
    size: Size = CLIP_SIZE,
    x264_params: str = "bframes=0:scenecut=0",
    declared_fps: int = FPS,
) -> Clip:
    """Encode a clip in which all pixels change, so that a frame spans several RTP packets and any loss is visible."""
    options_by_codec = {
        "libx264": {"x264-params": x264_params, "preset": "veryfast"},
        "libx265": {"x265-params": "log-level=none:pools=none:bframes=0:scenecut=0", "preset": "ultrafast"},
    }
    images = _generate_noise_images(frame_count, size)
    return Clip(images, keyframe_interval, codec, options_by_codec.get(codec), declared_fps)


def _generate_noise_images(frame_count: int, size: Size) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    texture = cv2.resize(rng.integers(256, size=(24, 40, 3), dtype=np.uint8), size).astype(int)
    for frame_index in range(frame_count):
        noise = cv2.resize(rng.normal(0, 12, (48, 80)), size)[..., None]
        yield np.clip(np.roll(texture, frame_index, axis=1) + noise, 0, 255).astype(np.uint8)
